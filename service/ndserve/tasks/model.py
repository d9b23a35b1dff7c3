"""A loaded model, as a Python program uses it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ndserve.core.errors import InputError, quoted
from ndserve.core.explain_options import INTEGRATED_GRADIENTS, ExplainOptions
from ndserve.core.results import (
    Classification,
    Detection,
    Embeddings,
    Explanation,
    Prediction,
    Relevance,
    Results,
)
from ndserve.core.source import Array, list_documents
from ndserve.runtime.engine import Engine
from ndserve.tasks.backward import Backpropagate
from ndserve.tasks.classify import Classify
from ndserve.tasks.detect import Detect
from ndserve.tasks.embed import Embed
from ndserve.tasks.explain.task import Explain
from ndserve.tasks.metadata import describe_model
from ndserve.tasks.predict import Predict
from ndserve.tasks.rerank import Rerank
from ndserve.tasks.texts import pair_with_query


class Model:
    """A model that runs in this process. `ndserve.load` makes one, and threads may share it.

    Every method takes the same `inputs`: an array with the batch axis first, the bytes of a
    picture, a list of pictures, or a dict of those by input name. One sample may come without its
    batch axis. A model of text takes a text, a list of texts, or a list of pairs. A model of
    tables takes a list of dicts, or a DataFrame.

    Example:
        >>> model = ndserve.load("models/digits")
        >>> model.metadata["inputs"][0]["shape"]
        [-1, 784]
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def metadata(self) -> dict[str, Any]:
        """What `GET /models/{name}` answers: inputs, outputs, layers, device, scaling and more."""
        return describe_model(self._engine)

    def predict(
        self,
        inputs: Any,
        *,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Prediction:
        """Run the model.

        Args:
            inputs: Arrays of shape `[N, ...]`, pictures, texts or rows.
            outputs: The names of the outputs or layers to give. By default, all outputs.
            state: `{}` starts a sequence, and the last result's `state` continues it.

        Returns:
            A dict of arrays by name, each of shape `[N, ...]`.

        Example:
            >>> ndserve.load("models/digits").predict(np.zeros((2, 784)))["output"].shape
            (2, 10)
        """
        if not (state is None or isinstance(state, Mapping)):
            raise InputError(f"state is {quoted(state)}; expected {{}} or the last result's state")
        return Predict(self._engine, _read_names("outputs", outputs), state).run(inputs)

    def classify(
        self, inputs: Any, *, top: int = 5, output: str | None = None
    ) -> Results[list[Classification]]:
        """Name each row's most probable classes.

        Args:
            inputs: Pictures, texts, pairs of texts, rows, or arrays of shape `[N, ...]`.
            top: The most classes to give for a row.
            output: The output to rank, where several hold classes.

        Returns:
            For each row, its classes with the best first. Each `score` is a probability. The list's
            `truncated` has the rows whose texts were cut.

        Example:
            >>> [ranked] = ndserve.load("models/digits").classify(np.zeros((1, 784)), top=3)
            >>> len(ranked), ranked[0].score >= ranked[1].score
            (3, True)
        """
        return Classify(self._engine, top, output).run(inputs)

    def detect(
        self, inputs: Any, *, threshold: float | None = None, iou: float | None = None
    ) -> list[list[Detection]]:
        """Find a detector's boxes.

        Args:
            inputs: Pictures, or images as an array such as `[N, 3, H, W]`.
            threshold: The least confidence of a box. By default, that of the model's library.
            iou: A box is dropped if it overlaps a better one of its class by more than this.
                0 keeps every box. By default, that of the model's library.

        Returns:
            For each image, its boxes with the best first.

        Example:
            >>> ndserve.load("models/shapes").detect(np.zeros((1, 3, 96, 96)))
            [[]]
        """
        return Detect(self._engine, threshold, iou).run(inputs)

    def embed(
        self, inputs: Any, *, prompt: str | None = None, dimensions: int | None = None
    ) -> Embeddings:
        """Give a vector for each text, as sentence-transformers does.

        Args:
            inputs: A text, or a list of texts.
            prompt: The name of one of the model's prompts, or `""` for none. By default, the
                model's own default.
            dimensions: How many of each vector's first values to keep. A vector of length 1 is
                scaled to that again.

        Returns:
            A float32 array of shape `[N, D]`. Its `truncated` has the rows that were cut.

        Example:
            >>> model = ndserve.load("all-MiniLM-L6-v2")  # doctest: +SKIP
            >>> model.embed(["Hello.", "Goodbye."]).shape  # doctest: +SKIP
            (2, 384)
        """
        return Embed(self._engine, dimensions).run(inputs, prompt)

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        prompt: str | None = None,
    ) -> Results[Relevance]:
        """Order documents by how well each answers a query, with a cross-encoder.

        Args:
            query: The text that the documents are to answer.
            documents: A list of texts.
            top_n: The most documents to give. By default, all.
            prompt: The name of a prompt to go before the query, as in `embed`.

        Returns:
            The documents' indices and scores, with the best first. The list's `truncated` has the
            documents whose pairs were cut.

        Example:
            >>> model = ndserve.load("ms-marco-MiniLM-L6-v2")  # doctest: +SKIP
            >>> model.rerank("capital of France", ["Rome", "Paris"])[0].index  # doctest: +SKIP
            1
        """
        task = Rerank(self._engine, top_n)
        return task.run(pair_with_query(self._engine, query, list_documents(documents), prompt))

    def backward(
        self,
        inputs: Any,
        epsilons: Any,
        *,
        wrt: Sequence[str] | None = None,
        batch_statistics: bool = False,
    ) -> dict[str, Array]:
        """Compute the gradients of `sum(epsilon * output)`.

        Args:
            inputs: Arrays of shape `[N, ...]`, or a picture.
            epsilons: An array in the output's shape, or a dict of arrays by output or layer.
            wrt: The names of inputs, layers and parameters such as `"dense/W"`. By default, the
                inputs.
            batch_statistics: Whether batch normalization uses the batch's own mean and variance.

        Returns:
            A dict of gradients by name, each in the shape of what it is the gradient of.

        Example:
            >>> model = ndserve.load("models/digits")
            >>> model.backward(np.zeros((2, 784)), np.ones((2, 10)))["input"].shape
            (2, 784)
        """
        names = _read_names("wrt", wrt)
        return Backpropagate(self._engine, epsilons, names, bool(batch_statistics)).run(inputs)

    def explain(
        self,
        inputs: Any,
        *,
        method: str = INTEGRATED_GRADIENTS,
        target: str | int | Sequence[int] | None = None,
        output: str | None = None,
        layer: str | None = None,
        baseline: Any = None,
        steps: int | None = None,
        threshold: float | None = None,
        iou: float | None = None,
    ) -> Explanation:
        """Tell what each input value did for a target.

        Args:
            inputs: Arrays of shape `[N, ...]`, or a picture.
            method: `"integrated_gradients"`, `"saliency"` or `"grad_cam"`.
            target: A label, an index in `output`, or `"box:K"`. By default, each row's best.
            output: The output or layer that the target is in.
            layer: The layer that Grad-CAM uses. By default, the last convolution.
            baseline: The input that stands for nothing, as a number or as arrays.
            steps: The most points that integrated gradients takes for a row.
            threshold: Chooses the boxes that `"box:K"` counts, as in `detect`.
            iou: Chooses them too.

        Returns:
            A dict of attributions by input name, each in its input's shape.

        Example:
            >>> model = ndserve.load("models/digits")
            >>> model.explain(np.zeros(784), method="saliency", target="3")["input"].shape
            (784,)
        """
        options = ExplainOptions(method, target, output, layer, baseline, steps, threshold, iou)
        return Explain(self._engine, options).run(inputs)


def _read_names(argument: str, names: Any) -> list[str] | None:
    if names is None or isinstance(names, str):
        return None if names is None else [names]
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{argument} is {quoted(names)}; expected names")
    return [str(name) for name in names]
