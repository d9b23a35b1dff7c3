"""Runs a model on inputs saved in files, and compares its outputs with saved ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, ModelError, NdserveError, quoted
from ndserve.core.signatures import ARRAY_START, is_picture, read_head
from ndserve.core.source import Array
from ndserve.core.text import TextRow
from ndserve.formats.array_files import read_named
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.text_files import is_text_file, read_text_rows
from ndserve.runtime.engine import Engine
from ndserve.tasks.predict import Predict

_RELATIVE_TOLERANCE = 1e-4
_SMALLEST_SCALE = 1e-3


def check_sample(engine: Engine, files: ModelFiles, atol: float | None) -> None:
    """Refuse a model that does not give the sample outputs of its folder."""
    if not (files.sample_inputs or files.sample_outputs):
        return
    outputs = list(engine.card.outputs)
    try:
        if not files.sample_inputs:
            raise InputError("there is a sample_output and no sample_input")
        sample = read_input_files(engine.card, [str(path) for path in files.sample_inputs])
        # The library's answer to a text is its vector, so an array with no name is that.
        vectors = engine.card.added_outputs if isinstance(sample, list) else ()
        saved = [str(path) for path in files.sample_outputs]
        expected = read_named(saved, [*vectors, *outputs], "output")
        result = Predict(engine, [*(vectors or outputs), *expected]).run(sample)
    except (NdserveError, OSError) as error:
        raise ModelError(f"the sample does not run: {error}") from None
    for name, want in expected.items():
        matches, report = compare(result[name], want, atol)
        if not matches:
            raise ModelError(f"the sample's output {quoted(name)} on {engine.device}: {report}")


def read_input_files(card: Card, arguments: Sequence[str]) -> dict[str, Any] | list[TextRow]:
    """Read one request's inputs: texts, or arrays and the bytes of at most one picture."""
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


def compare(got: Array, want: Array, atol: float | None) -> tuple[bool, str]:
    # DL4J and its users add and drop axes of size 1 freely.
    if want.dtype.kind not in "biuf" or got.squeeze().shape != want.squeeze().shape:
        expected = f"{want.dtype} {list(want.shape)}"
        return False, f"MISMATCH: got shape {list(got.shape)}, expected {expected}"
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
