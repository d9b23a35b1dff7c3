"""Runs a command of `ndserve` in this process."""

import pytest

from ndserve.cli.main import main


def run_command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    assert not ended.value.code
