"""Runs a model on inputs saved in files, and compares its outputs with saved ones."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, ModelError, NdserveError, quoted
from ndserve.core.results import FILTERED, TRUNCATED
from ndserve.core.signatures import ARRAY_START, is_picture, read_head
from ndserve.core.source import Array
from ndserve.core.table import Rows
from ndserve.core.text import TextRow
from ndserve.formats.array_files import read_named
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.record_files import find_text_column, read_records
from ndserve.formats.text_files import (
    JSON_SUFFIXES,
    TEXT_SUFFIXES,
    Lines,
    is_text_file,
    read_text_rows,
)
from ndserve.runtime.engine import Engine
from ndserve.tasks.predict import Predict

_RELATIVE_TOLERANCE = 1e-4
_SMALLEST_SCALE = 1e-3

# The reader of CSV lies in `wire`, which this package does not import.
ReadCsv = Callable[[Path, Card], Rows | Array]


def check_sample(
    engine: Engine, files: ModelFiles, atol: float | None, read_csv: ReadCsv | None = None
) -> None:
    """Refuse a model that does not give the sample outputs of its folder."""
    if not (files.sample_inputs or files.sample_outputs):
        return
    outputs = list(engine.card.outputs)
    try:
        if not files.sample_inputs:
            raise InputError("there is a sample_output and no sample_input")
        sample: Any
        if read_csv and _is_csv(files.sample_inputs):
            sample = read_csv(files.sample_inputs[0], engine.card)
        else:
            sample = read_input_files(engine.card, [str(path) for path in files.sample_inputs])
        # The library's answer to a text is its vector, so an array with no name is that.
        vectors = engine.card.added_outputs if isinstance(sample, list) else ()
        saved = [str(path) for path in files.sample_outputs]
        expected = read_saved_outputs(saved, [*vectors, *outputs])
        result = Predict(engine, [*(vectors or outputs), *expected]).run(sample)
    except (NdserveError, OSError) as error:
        raise ModelError(f"the sample does not run: {error}") from None
    kept = {x: np.delete(y, result.filtered, 0) for x, y in result.items() if result.filtered}
    for name, (matches, report) in compare_outputs(result, kept or result, expected, atol).items():
        if not matches:
            raise ModelError(f"the sample's output {quoted(name)} on {engine.device}: {report}")


def _is_csv(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and is_text_file(paths[0], (".csv", ".tsv"))


def read_input_files(card: Card, arguments: Sequence[str]) -> dict[str, Any] | list[TextRow] | Rows:
    """Read one request's inputs: texts, records, or arrays and the bytes of at most one picture."""
    suffixes = TEXT_SUFFIXES if find_text_column(card.table) else JSON_SUFFIXES
    if card.table and len(arguments) == 1 and is_text_file(path := Path(arguments[0]), suffixes):
        return read_records(Lines(path), card.table)
    may_be_texts = card.main_input.kind != "file" and (card.text or "texts" in card.refusals)
    if may_be_texts and any(is_text_file(Path(x)) for x in arguments):
        if len(arguments) > 1:
            raise InputError(f"got {len(arguments)} files; a file of texts must come alone")
        return read_text_rows(Path(arguments[0]))
    files, arrays = split_arguments(card, arguments)
    if len(files) > 1:
        raise InputError(f"got {len(arguments)} files; expected at most one picture among them")
    if files:
        return {card.main_spec.name: files[0].read_bytes(), **arrays}
    return read_named(arguments, list(card.inputs), "input")


def split_arguments(card: Card, arguments: Sequence[str]) -> tuple[list[Path], dict[str, Array]]:
    """Give the main input's files and folders, if it has any, and the other inputs' arrays."""
    main = card.main_spec.name
    paths = {x: Path(x if Path(x).exists() else x.removeprefix(f"{main}=")) for x in arguments}
    found = (x for x in arguments if paths[x].is_dir() or is_for_file_step(paths[x], card))
    if not (others := [name for name in card.inputs if name != main]):
        # Among pictures, any other file is a damaged picture.
        return [paths[x] for x in arguments] if any(found) else [], {}
    if not (files := list(found)):
        return [], {}
    taken = set(files)
    rest = [x for x in arguments if x not in taken]
    return [paths[x] for x in files], read_named(rest, others, "input")


def is_for_file_step(path: Path, card: Card) -> bool:
    """A picture is, and so is any file but one of arrays if a plug-in's step reads files."""
    if card.main_input.kind == "file" and path.is_file():
        return not (ARRAY_START.match(read_head(path)) or path.suffix.lower() == ".npz")
    return path.is_file() and is_picture(read_head(path))


def read_saved_outputs(paths: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    saved = read_named(paths, names, "output")
    # An earlier run's .npz also holds file names, kept columns and which rows were cut or filtered.
    others = {
        key for key, x in saved.items() if x.dtype.kind == "U" or key in (TRUNCATED, FILTERED)
    }
    expected = {key: x for key, x in saved.items() if key in names or key not in others}
    if saved and not expected:
        raise InputError("the files of expected outputs hold text and no output")
    return expected


def compare_outputs(
    whole: Mapping[str, Array],
    kept: Mapping[str, Array],
    expected: Mapping[str, Array],
    atol: float | None,
) -> dict[str, tuple[bool, str]]:
    """`kept` lacks the rows that a filter dropped. DL4J saves none, while an earlier run does."""
    return {
        name: _compare((kept if kept[name].size == want.size else whole)[name], want, atol)
        for name, want in expected.items()
    }


def _compare(got: Array, want: Array, atol: float | None) -> tuple[bool, str]:
    is_text = got.dtype == object
    # DL4J and its users add and drop axes of size 1 freely.
    fits = got.squeeze().shape == want.squeeze().shape
    if not fits or want.dtype.kind not in ("SU" if is_text else "biuf"):
        found = f"{'strings of ' * is_text}shape {list(got.shape)}"
        return False, f"MISMATCH: got {found}, expected {want.dtype} {list(want.shape)}"
    if is_text:
        return _compare_strings(got, want.reshape(got.shape))
    got, want = got.astype(np.float64), want.astype(np.float64).reshape(got.shape)
    if atol is None:
        atol = _RELATIVE_TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=_SMALLEST_SCALE)
    with np.errstate(invalid="ignore"):
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        errors = np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))
    worst = errors.max(initial=0)
    if worst <= atol:
        return True, f"matches; the largest difference is {worst:.3g}, within {atol:.3g}"
    at = np.unravel_index(errors.argmax(), errors.shape)
    return False, (
        f"MISMATCH: {np.sum(errors > atol)} of {errors.size} values are off by over {atol:.3g}; "
        f"the worst, at {list(map(int, at))}, is {got[at]:.7g} and should be {want[at]:.7g}"
    )


def _compare_strings(got: Array, want: Array) -> tuple[bool, str]:
    want = np.char.decode(want, "utf-8", "replace") if want.dtype.kind == "S" else want
    if not len(wrong := np.argwhere(got != want.astype(object))):
        return True, "matches; every string is the same"
    at = tuple(wrong[0].tolist())
    return False, (
        f"MISMATCH: {len(wrong)} of {got.size} strings differ; the first, at {list(at)}, is "
        f"{quoted(got[at])} and should be {quoted(str(want[at]))}"
    )
