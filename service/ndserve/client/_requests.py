"""What each method of the client sends, and how it reads the answer. Nothing here does I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
import numpy as np

from ndserve.core.errors import InputError, NotFound, listed, quoted, unknown
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import (
    Classification,
    Detection,
    Embeddings,
    Explanation,
    Prediction,
    Relevance,
    Results,
)
from ndserve.core.source import (
    Array,
    StringRows,
    list_documents,
    list_strings,
    refuse_row,
)
from ndserve.core.table import STRING, Rows, find_rows, make_cells, to_plain_cell
from ndserve.core.text import check_text

T = TypeVar("T")
Version = str | int | None
_Classes = Results[list[Classification]]
_Cut = TypeVar("_Cut", bound=Prediction | Embeddings | Results[Any])

MSGPACK = "application/msgpack"
# The server tells a picture's format by its content.
_PICTURE = "image/*"
_LARGEST_COUNT = 2**31


@dataclass(frozen=True)
class ApiRequest(Generic[T]):
    """A request to send, and `read`, which turns its decoded answer into the result."""

    path: str
    read: Callable[[Any], T]
    query: Mapping[str, Any] = field(default_factory=dict)
    # A request with no body is a GET.
    body: bytes | None = None
    content_type: str = MSGPACK
    may_retry: bool = True


def build_ready() -> ApiRequest[bool]:
    return ApiRequest("v2/health/ready", lambda answer: bool(answer["ready"]), may_retry=False)


def build_models() -> ApiRequest[list[dict[str, Any]]]:
    return ApiRequest("models", lambda answer: list(answer["models"]))


def build_metadata(name: str, version: Version) -> ApiRequest[dict[str, Any]]:
    return ApiRequest(_make_path(name), dict, {"version": version})


def build_predict(
    name: str,
    inputs: Any,
    outputs: Sequence[str] | None,
    state: Mapping[str, Any] | None,
    version: Version,
) -> ApiRequest[Prediction]:
    names = [outputs] if isinstance(outputs, str) else list(outputs or ())

    def read(answer: Any) -> Prediction:
        tensors = answer["outputs"]
        prediction = Prediction({key: _decode_array(tensors[key]) for key in names or tensors})
        if "state" in answer:
            prediction.state = {
                key: value if isinstance(value, str) else _decode_array(value)
                for key, value in answer["state"].items()
            }
        return _note_rows(prediction, answer)

    path, query = f"{_make_path(name)}/predict", {"version": version}
    return ApiRequest(path, read, query, *_encode_body(inputs, names, state))


def build_classify(
    name: str, inputs: Any, top: int, output: str | None, version: Version
) -> ApiRequest[_Classes]:
    def read(answer: Any) -> _Classes:
        ranked = answer["top"]
        if output is None and len(ranked) != 1:
            raise InputError(f"the outputs with classes are {listed(ranked)}; pass one as output=")
        if output is not None and output not in ranked:
            raise InputError(unknown("output", output, ranked))
        return _note_rows(_decode_classes(ranked[output or next(iter(ranked))]), answer)

    path, query = f"{_make_path(name)}/predict", {"top": top, "version": version}
    return ApiRequest(path, read, query, *_encode_body(inputs, [output] if output else []))


def build_embed(
    name: str, inputs: Any, prompt: str | None, dimensions: int | None, version: Version
) -> ApiRequest[Embeddings]:
    def read(answer: Any) -> Embeddings:
        return _note_rows(_decode_array(answer["embeddings"]).view(Embeddings), answer)

    query = {"prompt": _encode_prompt(prompt), "dimensions": dimensions, "version": version}
    # Lone bytes are a text here, and would otherwise go as a picture.
    body = _encode_body([inputs] if isinstance(inputs, bytes | bytearray) else inputs)
    return ApiRequest(f"{_make_path(name)}/embed", read, query, *body)


def build_rerank(
    name: str, query: Any, documents: Any, top_n: Any, prompt: str | None, version: Version
) -> ApiRequest[Results[Relevance]]:
    def read(answer: Any) -> Results[Relevance]:
        found = Results(Relevance(x["index"], x["relevance_score"]) for x in answer["results"])
        return _note_rows(found, answer)

    if not (top_n is None or (isinstance(top_n, int | np.integer) and 0 < top_n <= _LARGEST_COUNT)):
        raise InputError(f"top_n is {quoted(top_n)}; expected a positive whole number")
    rows = enumerate(list_documents(documents))
    body = {
        "query": check_text("the query", query),
        "documents": [check_text(f"row {index} of the documents", x) for index, x in rows],
        "top_n": None if top_n is None else int(top_n),
    }
    path, options = _make_path(name), {"prompt": _encode_prompt(prompt), "version": version}
    return ApiRequest(f"{path}/rerank", read, options, msgspec.msgpack.encode(body))


def build_detect(
    name: str, inputs: Any, threshold: float | None, iou: float | None, version: Version
) -> ApiRequest[list[list[Detection]]]:
    def read(answer: Any) -> list[list[Detection]]:
        return [[_decode_box(found) for found in image] for image in answer["detections"]]

    query = {"threshold": threshold, "iou": iou, "version": version}
    return ApiRequest(f"{_make_path(name)}/detect", read, query, *_encode_body(inputs))


def build_explain(
    name: str, inputs: Any, options: ExplainOptions, version: Version
) -> ApiRequest[Explanation]:
    def read(answer: Any) -> Explanation:
        found = Explanation(_decode_arrays(answer["attributions"]))
        found.method, found.score = answer["method"], answer["score"]
        found.targets = answer["targets"]
        found.layer, found.completeness = answer.get("layer"), answer.get("completeness")
        found.shares = _decode_arrays(answer.get("shares", {}))
        return found

    query, more = vars(options) | {"version": version}, {}
    if not isinstance(options.baseline, int | float | np.number | None):
        more["baseline"] = _encode_arrays("baseline", query.pop("baseline"))
    path = f"{_make_path(name)}/explain"
    return ApiRequest(path, read, query, *_encode_body(inputs, (), None, **more))


def build_backward(
    name: str,
    inputs: Any,
    epsilons: Any,
    wrt: Sequence[str] | None,
    batch_statistics: bool,
    version: Version,
) -> ApiRequest[dict[str, Array]]:
    body = _encode_body(
        inputs,
        epsilons=_encode_arrays("epsilon", epsilons),
        wrt=None if wrt is None else [wrt] if isinstance(wrt, str) else [str(x) for x in wrt],
        batch_statistics=bool(batch_statistics),
    )
    path, query = f"{_make_path(name)}/backward", {"version": version}
    return ApiRequest(path, lambda answer: _decode_arrays(answer["gradients"]), query, *body)


def _make_path(name: str) -> str:
    # However they are quoted, these names would lead to another route.
    if name in ("", ".", "..") or "/" in name:
        raise NotFound(f"no model can be named {quoted(name)}")
    return f"models/{quote(name, safe='')}"


def _encode_body(
    inputs: Any, outputs: Sequence[str] = (), state: Mapping[str, Any] | None = None, **more: Any
) -> tuple[bytes, str]:
    if isinstance(inputs, bytes | bytearray) and not (outputs or more) and state is None:
        return bytes(inputs), _PICTURE
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    if rows := find_rows(inputs):
        body = _encode_rows(inputs, rows)
    elif isinstance(inputs, Mapping):
        body = {"inputs": {str(k): _encode_named(f"input {k!r}", x) for k, x in inputs.items()}}
    else:
        body = {"inputs": _encode_input("the input", inputs)}
    body |= more
    if outputs:
        body["outputs"] = [str(name) for name in outputs]
    if state is not None:
        body["state"] = {
            key: value if isinstance(value, str) else _encode_array(f"state {key!r}", value)
            for key, value in state.items()
        }
    return msgspec.msgpack.encode(body), MSGPACK


def _encode_named(what: str, value: Any) -> Any:
    """What is no array and no list of strings may be a table's column, as only the server knows."""
    try:
        return _encode_input(what, value)
    except InputError:
        cells = make_cells(value)
        if any(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
            raise
        return list(map(_encode_cell, cells))


def _encode_input(what: str, value: Any) -> Any:
    if strings := list_strings(what, value):
        width = strings.width if isinstance(strings, StringRows) else 1
        items = [
            x if isinstance(x, bytes) else check_text(f"row {index // width} of {what}", x)
            for index, x in enumerate(strings)
        ]
        return items if width == 1 else list(zip(*[iter(items)] * width, strict=True))
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping | None):
        raise refuse_row(what, 0, quoted(value[0], 40))
    return _encode_array(what, value)


def _encode_rows(sent: Any, rows: Rows) -> dict[str, Any]:
    """A DataFrame keeps the order of its columns, for a model that has no names."""
    if not rows.is_ordered:
        records = [{key: _encode_cell(x) for key, x in record.items()} for record in sent]
        return {"inputs": records}
    columns = [rows.get_cells(index) for index in range(len(rows.names))]
    dtypes = {getattr(column, "dtype", None) for column in columns}
    if len(dtypes) == 1 and isinstance(columns[0], np.ndarray):
        return {"columns": rows.names, "inputs": _encode_array("the input", np.stack(columns, 1))}
    lists = (x.tolist() if isinstance(x, np.ndarray) else map(_encode_cell, x) for x in columns)
    return {"columns": rows.names, "inputs": list(zip(*lists, strict=True))}


def _encode_cell(cell: Any) -> Any:
    """The model may not read a column at all, so no cell is refused here for its type."""
    cell = to_plain_cell(cell)
    if isinstance(cell, str):
        return check_text("a cell", cell)
    if isinstance(cell, int) and not -(2**63) <= cell < 2**64:
        return str(cell)
    return cell if isinstance(cell, bytes | int | float | None) else [quoted(cell, 40)]


def _encode_prompt(name: Any) -> str | None:
    return None if name is None else check_text("prompt", name)


def _encode_arrays(kind: str, arrays: Any) -> dict[str, Any]:
    """Encode one array, or several by name."""
    if isinstance(arrays, Mapping):
        return {str(key): _encode_array(f"{kind} {key!r}", x) for key, x in arrays.items()}
    return _encode_array(f"the {kind}", arrays)


def _encode_array(what: str, value: Any) -> dict[str, Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} is ragged; expected an array") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputError(
            f"{what} has dtype {array.dtype}; expected real numbers, or the bytes of a picture"
        )
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def _decode_arrays(tensors: Mapping[str, Any]) -> dict[str, Array]:
    return {name: _decode_array(tensor) for name, tensor in tensors.items()}


def _decode_array(tensor: Mapping[str, Any]) -> Array:
    """The result is a copy, so that it is writable as a local model's outputs are."""
    if tensor["dtype"] == STRING:
        return np.array(tensor["data"], object).reshape(tensor["shape"])
    dtype = np.dtype(tensor["dtype"])
    flat = np.frombuffer(tensor["data"], dtype.newbyteorder("<"))
    return flat.reshape(tensor["shape"]).astype(dtype)


def _decode_classes(rows: Sequence[Sequence[Mapping[str, Any]]]) -> _Classes:
    return Results(
        [Classification(x["label"], x["class"], x["score"]) for x in row] for row in rows
    )


def _note_rows(result: _Cut, answer: Mapping[str, Any]) -> _Cut:
    result.truncated = answer.get("truncated", [])
    if not isinstance(result, Embeddings):
        result.filtered = answer.get("filtered", [])
    return result


def _decode_box(found: Mapping[str, Any]) -> Detection:
    scores = found["confidence"], found["probability"]
    return Detection(found["label"], found["class"], *scores, tuple(found["box"]))
