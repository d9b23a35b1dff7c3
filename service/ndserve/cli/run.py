"""`ndserve run`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ndserve.array_files import read_arrays, read_named, write_arrays
from ndserve.cli.inspect import printable
from ndserve.cli.options import apply_model_options
from ndserve.errors import NdserveError
from ndserve.loading import load
from ndserve.runtime.model import Model
from ndserve.samples import compare, read_inputs
from ndserve.source import Array


def main(options: Namespace) -> int:
    settings = apply_model_options(options)
    model = load(options.model, device=options.device, settings=settings)
    metadata = model.metadata
    inputs = read_inputs(options.inputs, [spec["name"] for spec in metadata["inputs"]])
    names = options.layer or [spec["name"] for spec in metadata["outputs"]]
    expected = read_named(options.expect or (), names, "output")
    wanted = [*names, *expected]
    state = _read_state(options.state)
    result = model.predict(inputs, outputs=wanted, state=state)
    if result.state is not None:
        write_arrays(options.state, result.state)
    if options.output:
        write_arrays(options.output, result)
        print(f"wrote {options.output}")
    if not expected:
        if not options.output:
            print("\n".join(_shown(model, inputs, result, boxes=not options.layer)))
        return 0

    verdicts = {name: compare(result[name], want, options.atol) for name, want in expected.items()}
    for name, (_, report) in verdicts.items():
        print(f"{printable(name)}: {report}")
    if all(matches for matches, _ in verdicts.values()):
        return 0
    if any(metadata["scaling"].values()):
        raw = load(options.model, device=options.device, settings=settings | {"normalize": False})
        if raw.metadata["scaling"] != metadata["scaling"]:
            again = raw.predict(inputs, outputs=wanted, state=state)
            if all(compare(again[name], want, options.atol)[0] for name, want in expected.items()):
                print(
                    "They match with normalize = false: these outputs were saved without the "
                    "normalizer, as DL4J's output() gives them. Pass --set normalize=false."
                )
            else:
                print("Switching the normalizer off does not help.")
    return 1


def _read_state(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.exists():
        return None if path is None else {}
    arrays = read_arrays(path)
    if "version" not in arrays:
        raise NdserveError(f"{path} is not a state that `ndserve run --state` saved")
    return arrays | {"version": str(arrays["version"])}


def _shown(model: Model, inputs: Any, result: Mapping[str, Array], *, boxes: bool) -> Iterator[str]:
    if boxes and model.metadata["yolo"]:
        for number, found in enumerate(model.detect(inputs)):
            yield f"image {number}: {len(found)} box(es)"
            for box in found:
                corners = [round(value) for value in box.box]
                yield f"  {printable(box.label)}  confidence {box.confidence:.2f}  {corners}"
        return
    for name, array in result.items():
        yield f"{printable(name)}  {array.dtype}  {list(array.shape)}"
        yield np.array2string(array, precision=6, suppress_small=True, threshold=200)
