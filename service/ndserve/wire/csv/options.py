"""What a user can say of a table, and how a refusal tells them to say it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ndserve.core.card import Shape


@dataclass(frozen=True)
class TableOptions:
    """None is what the user left open."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    header: bool | None = None
    # Each entry is a name, a number from 1, a range of numbers, or several with commas.
    columns: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    shape: Shape | None = None
    # In a table that is one sequence, the steps run "down" the lines or "across" the columns.
    steps: str | None = None


@dataclass(frozen=True)
class Hints:
    """The advice that ends a refusal. A command has flags for what a request has to change."""

    state_header: str
    confirm_header: str
    skip_title: str
    # These have the field `mark`, which is the decimal mark that the cell suggests.
    state_decimal: str
    state_delimiter: str
    leave_out: str
    state_shape: str
    # This has the field `sizes`.
    confirm_shape: str
    send_arrays: str
