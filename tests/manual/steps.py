"""Finds what a page tells its reader to do. docs/architecture.md has the rules for writing one."""

import re
from dataclasses import dataclass, replace

_FENCE_OR_COMMAND = re.compile(
    r"^```(?P<info>[^\n]*)\n(?P<block>.*?)^```$"
    r"|^ {4,}(?P<command>(?:ndserve|curl|mkdir|cp|mv|cat|head) (?:\\\n|[^\n])*)",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Step:
    """`kind` is command, run, library or file. `shown` is what the page says that it prints."""

    kind: str
    text: str
    path: str | None = None
    needs_hub: bool = False
    shown: str | None = None
    fails: bool = False


def find_steps(text):
    steps = []
    for found in _FENCE_OR_COMMAND.finditer(text):
        if command := found["command"]:
            line = re.sub(r" +# .*", "", command.replace("\\\n", ""))
            steps.append(Step("command", line, needs_hub="hf://" in line))
            continue
        _, mark, *more = *found["info"].split(" "), ""
        if mark in ("answer", "error"):
            assert steps[-1].shown is None, f"no step before this answer: {found['block']}"
            steps[-1] = replace(steps[-1], shown=found["block"], fails=mark == "error")
        elif mark in ("run", "library"):
            steps.append(Step(mark, found["block"], needs_hub="hub" in more))
        elif mark.startswith("file="):
            steps.append(Step("file", found["block"], path=mark.removeprefix("file=")))
        else:
            assert not mark, f"unknown mark: {found['info']}"
    return steps
