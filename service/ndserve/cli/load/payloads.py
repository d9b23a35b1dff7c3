"""The body of a load test's request, and how texts become one for the task that a model is for."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ndserve.core.errors import InputError, quoted
from ndserve.core.source import list_strings
from ndserve.core.text import TextRow
from ndserve.formats.text_files import is_text_file, read_text_rows
from ndserve.wire.codecs import JSON, MOST_STRINGS, Codec
from ndserve.wire.synthetic import SAMPLE_QUERY, SAMPLE_TEXTS, synthesize_texts
from ndserve.wire.texts import is_json_container


class Payload(NamedTuple):
    body: bytes
    content_type: str
    description: str
    task: str = "predict"


class TextOptions(NamedTuple):
    # The model can do these tasks, and the user may have chosen one.
    tasks: Sequence[str]
    task: str | None
    texts: int | None
    query: str | None
    # A model with word vectors knows these words.
    words: Sequence[str] = ()


def make_text_payload(asked: TextOptions, files: Sequence[str], codec: Codec) -> Payload | None:
    """Give None if the files hold arrays, or a body to send as it is."""
    if (asked.texts or 0) > MOST_STRINGS:
        raise InputError(f"--texts is {asked.texts}; no server takes more than {MOST_STRINGS}")
    query, origin = asked.query, ""
    if not files:
        texts = synthesize_texts(asked.texts or SAMPLE_TEXTS, asked.words)
        rows: list[TextRow] = [(x,) for x in texts]
        query = SAMPLE_QUERY if query is None and "rerank" in asked.tasks else query
    elif len(files) == 1 and _holds_rows(path := Path(files[0])):
        # One more than any server takes gets that server's own refusal.
        rows = read_text_rows(path, asked.texts or MOST_STRINGS + 1)
        rows = list(islice(cycle(rows), asked.texts or len(rows)))
        origin = f" from {quoted(path.name)}"
    else:
        return None
    if query is not None:
        if len(rows[0]) > 1:
            raise InputError(f"{files[0]} holds pairs already, so drop --query")
        if query != query.encode(errors="replace").decode():
            raise InputError("--query is not UTF-8 text")
        rows = [(query, *row) for row in rows]
    has_query = len(rows[0]) > 1 and len({row[0] for row in rows}) == 1
    task = asked.task or _choose_task(asked.tasks, has_query=has_query)
    body: dict[str, Any] = {"inputs": rows if len(rows[0]) > 1 else [row[0] for row in rows]}
    if task == "rerank":
        if not has_query:
            raise InputError("rerank needs one query for all of its texts; pass --query")
        body = {"query": rows[0][0], "documents": [row[1] for row in rows]}
    lengths = [len(row[-1]) for row in rows]
    sizes = f"{min(lengths):,} to {max(lengths):,} characters"
    return Payload(
        codec.dumps(body), codec.media_type, f"{len(rows)} text(s){origin} of {sizes}", task
    )


def find_task(tasks: Sequence[str], payload: Payload) -> str:
    """Find the task for a body that is sent as it is. Arrays go to predict."""
    codec = msgspec.json if payload.content_type == JSON.media_type else msgspec.msgpack
    try:
        body = codec.decode(payload.body)
        if isinstance(body, dict) and "documents" in body:
            return "rerank"
        # Only predict takes the other keys, such as `outputs`.
        inputs = body["inputs"] if isinstance(body, dict) and list(body) == ["inputs"] else body
        has_texts = bool(list_strings("the input", inputs))
    except (ValueError, RecursionError, InputError):
        return "predict"
    return _choose_task(tasks, has_query=False) if has_texts else "predict"


def _choose_task(tasks: Sequence[str], *, has_query: bool) -> str:
    order = ("embed", "rerank", "classify") if has_query else ("embed", "classify")
    return next((task for task in order if task in tasks), "predict")


def _holds_rows(path: Path) -> bool:
    if is_text_file(path, (".csv", ".tsv")):
        raise InputError(f"{path} is a table; give a .txt with a text on each line, or a .jsonl")
    if is_text_file(path, (".txt",)):
        return not is_json_container(path.read_bytes())
    return is_text_file(path, (".jsonl", ".ndjson"))
