"""Built-in texts, for a transformer that is given none: made-up questions, each with an answer."""

from collections.abc import Iterator
from pathlib import Path

from ndserve.cli.run.batches import Batch
from ndserve.runtime.engine import Engine
from ndserve.tasks.rerank import find_relevance
from ndserve.tasks.texts import pair_with_query, read_texts


class SampleTexts:
    unit, total, row_bytes = "rows", 0, 0

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        """Yield one row at a time. A reranker gets a right and a wrong answer to each question."""
        lines = Path(__file__).with_suffix(".tsv").read_text("utf-8").splitlines()
        rows, engine = [line.split("\t") for line in lines], self._engine
        for index, (question, answer) in enumerate(rows):
            if find_relevance(engine.card):
                documents = answer, rows[index - 1][1]
                yield from (Batch(pair_with_query(engine, question, [x]), 0) for x in documents)
            else:
                yield from (Batch(read_texts(engine, [x]), 0) for x in (answer, question))
