import doctest
import inspect
import re
from dataclasses import fields

from ndserve import Limits


def test_every_limit_is_described_and_the_example_runs():
    text = inspect.cleandoc(Limits.__doc__)
    section = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    (\w+): \S", section, re.MULTILINE) == [x.name for x in fields(Limits)]
    examples = doctest.DocTestParser().get_doctest(text, {}, "Limits", None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False).run(examples)
    assert tried and not failed
