"""The manual's gradients, against what NumPy works out."""

from tests.manual.blank import work_out_blank
from tests.support.checks import close
from tests.support.manual import blocks
from tests.support.paths import ROOT


def test_the_gradients_snippet_gets_the_right_gradients(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks("explanations.md", "python", "Gradients")), names := {})
    got, (_, want) = names["gradients"], work_out_blank()
    # All the places in a pool tie, and the sum over them does not depend on which one wins.
    sums = {"input": got["input"].sum(), "conv2": got["conv2"][0].sum(axis=(1, 2))}
    for name, gradient in (got | sums).items():
        close(gradient, want[name])
