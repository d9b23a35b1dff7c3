"""A tiny seeded BERT, saved as a hub folder, and the same network in plain NumPy.

The weights have transformers' names, so tests/libraries holds the NumPy side against a real BERT.
"""

import json
import math
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WIDTH, HEADS, POSITIONS, EPSILON = 16, 2, 64, 1e-12
LABELS = ["bad", "fair", "good"]
# Each of these is one token. Other words fall into letters.
WORDS = "the old river ran past small house and every bird sang to good bad people hello".split()

_MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_LETTERS = string.ascii_letters + string.digits + "éοδσςдом河"
VOCABULARY = [*_MARKS, *WORDS, *".,:?![]", *_LETTERS, *(f"##{x}" for x in _LETTERS)]

_PROJECTIONS = "query", "key", "value"
_ARCHITECTURES = {
    None: "BertModel",
    "classes": "BertForSequenceClassification",
    "rerank": "BertForSequenceClassification",
    "tokens": "BertForTokenClassification",
}
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len": "mean_sqrt_len_tokens",
    "weighted_mean": "weightedmean_tokens",
    "last": "lasttoken",
}


@dataclass
class Encoder:
    """What the folder should answer. Each method takes one text, or one pair of texts."""

    folder: Path
    head: str | None
    weights: dict[str, np.ndarray]
    max_tokens: int
    pooling: str | None
    normalize: bool

    def tokenize(self, text):
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_tokens)
        return tokenizer.encode(text) if isinstance(text, str) else tokenizer.encode(*text)

    def is_truncated(self, text):
        return bool(self.tokenize(text).overflowing)

    def hidden_states(self, text):
        """[T, WIDTH]."""
        tokens, weights = self.tokenize(text), self.weights
        x = weights["embeddings.word_embeddings.weight"][tokens.ids].astype("float64")
        x += weights["embeddings.token_type_embeddings.weight"][tokens.type_ids]
        x += weights["embeddings.position_embeddings.weight"][: len(x)]
        x = self._normalize("embeddings.LayerNorm", x)
        for layer in _layers(weights):
            parts = (self._dense(f"{layer}.attention.self.{name}", x) for name in _PROJECTIONS)
            heads = zip(*(np.hsplit(part, HEADS) for part in parts), strict=True)
            mixed = np.hstack([softmax(q @ k.T / q.shape[1] ** 0.5) @ v for q, k, v in heads])
            x += self._dense(f"{layer}.attention.output.dense", mixed)
            x = self._normalize(f"{layer}.attention.output.LayerNorm", x)
            inner = self._dense(f"{layer}.intermediate.dense", x)
            inner *= (1 + np.vectorize(math.erf)(inner / 2**0.5)) / 2
            x += self._dense(f"{layer}.output.dense", inner)
            x = self._normalize(f"{layer}.output.LayerNorm", x)
        return x

    def embed(self, text, pooling=None, normalize=None):
        """[WIDTH], as the folder's files say unless told otherwise."""
        x = self.hidden_states(text)
        vector = {
            "cls": x[0],
            "max": x.max(0),
            "mean": x.mean(0),
            "mean_sqrt_len": x.sum(0) / len(x) ** 0.5,
            "weighted_mean": np.average(x, 0, weights=np.arange(len(x)) + 1),
            "last": x[-1],
        }[pooling or self.pooling]
        normalize = self.normalize if normalize is None else normalize
        return vector / np.linalg.norm(vector) if normalize else vector

    def logits(self, text):
        """[3] for classes, [1] for rerank and [T, 3] for tokens."""
        x = self.hidden_states(text)
        if self.head != "tokens":
            x = np.tanh(self._dense("pooler.dense", x[0]))
        return self._dense("classifier", x)

    def _dense(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _normalize(self, name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def write_encoder(
    folder,
    head=None,
    *,
    pooling="mean",
    normalize=True,
    max_tokens=32,
    layers=2,
    seed=0,
    graph="onnx/model.onnx",
):
    """`head` is None, "classes", "rerank" or "tokens".

    A bare encoder gets sentence-transformers' files, unless `pooling` is None.
    """
    folder, labels = Path(folder), ["LABEL_0"] if head == "rerank" else LABELS
    weights = _draw_weights(layers, len(labels), seed)
    (folder / graph).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(_build_graph(head, weights), folder / graph)
    _build_tokenizer().save(str(folder / "tokenizer.json"))
    update_json(
        folder / "config.json",
        architectures=[_ARCHITECTURES[head]],
        model_type="bert",
        vocab_size=len(VOCABULARY),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_attention_heads=HEADS,
        num_hidden_layers=layers,
        max_position_embeddings=POSITIONS,
        pad_token_id=0,
        **({"id2label": dict(enumerate(labels))} if head else {}),
    )
    has_modules = bool(pooling) and not head
    update_json(
        folder / "tokenizer_config.json",
        tokenizer_class="BertTokenizer",
        do_lower_case=True,
        model_max_length=POSITIONS if has_modules else max_tokens,
    )
    if has_modules:
        write_modules(folder, "Pooling", *["Normalize"] * normalize)
        flags = {f"pooling_mode_{flag}": mode == pooling for mode, flag in _POOLING_FLAGS.items()}
        update_json(folder / "1_Pooling/config.json", word_embedding_dimension=WIDTH, **flags)
        update_json(folder / "sentence_bert_config.json", max_seq_length=max_tokens)
    return Encoder(folder, head, weights, max_tokens, pooling, normalize)


def write_modules(folder, *names):
    """Lists sentence-transformers' modules that follow the Transformer."""
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{name}" if index else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for index, name in enumerate(["Transformer", *names])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def update_json(path, **keys):
    """Sets these keys of a side file, which need not exist yet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps(before | keys))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _layers(weights):
    suffix = ".intermediate.dense.bias"
    return [name.removesuffix(suffix) for name in weights if name.endswith(suffix)]


def _build_tokenizer():
    ids = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.add_special_tokens(_MARKS)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(mark, ids[mark]) for mark in ("[CLS]", "[SEP]")],
    )
    # As in all-MiniLM-L6-v2, these are left over from training and are not the model's.
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer


def _draw_weights(layers, labels, seed):
    # Answers are recorded for these weights, and only RandomState promises the same draws forever.
    draw, weights = np.random.RandomState(seed).standard_normal, {}

    def dense(name, outputs=WIDTH, inputs=WIDTH):
        weights[f"{name}.weight"] = draw((outputs, inputs)) / inputs**0.5
        weights[f"{name}.bias"] = draw(outputs) / 10

    def norm(name):
        weights[f"{name}.LayerNorm.weight"] = 1 + draw(WIDTH) / 10
        weights[f"{name}.LayerNorm.bias"] = draw(WIDTH) / 10

    for name, rows in ("word", len(VOCABULARY)), ("position", POSITIONS), ("token_type", 2):
        weights[f"embeddings.{name}_embeddings.weight"] = draw((rows, WIDTH))
    norm("embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        for name in _PROJECTIONS:
            dense(f"{layer}.attention.self.{name}")
        dense(f"{layer}.attention.output.dense")
        norm(f"{layer}.attention.output")
        dense(f"{layer}.intermediate.dense", outputs=2 * WIDTH)
        dense(f"{layer}.output.dense", inputs=2 * WIDTH)
        norm(f"{layer}.output")
    dense("pooler.dense")
    dense("classifier", outputs=labels)
    return {name: x.astype("float32") for name, x in weights.items()}


def _build_graph(head, weights):
    """The operators are those that torch's TorchScript exporter writes for a BERT."""
    nodes, constants = [], {}

    def constant(value):
        value = np.asarray(value)
        constants[name := f"c{len(constants)}"] = value.astype(
            "int64" if value.dtype.kind == "i" else "float32"
        )
        return name

    def op(kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else constant(x) for x in inputs]
        nodes.append(onnx.helper.make_node(kind, names, [f"{kind}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def size(x, axis):
        return op("Unsqueeze", op("Gather", op("Shape", x), axis), [0])

    def reshape(x, *tail):
        return op("Reshape", x, op("Concat", size(x, 0), size(x, 1), *([n] for n in tail), axis=0))

    def dense(name, x):
        return op("Add", weights[f"{name}.bias"], op("MatMul", x, weights[f"{name}.weight"].T))

    def gemm(name, x):
        return op("Gemm", x, weights[f"{name}.weight"], weights[f"{name}.bias"], transB=1)

    def norm(name, *terms):
        scale, bias = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return op("LayerNormalization", op("Add", *terms), scale, bias, epsilon=EPSILON)

    def look_up(name, ids):
        return op("Gather", weights[f"embeddings.{name}_embeddings.weight"], ids)

    def project(name, x, order):
        return op("Transpose", reshape(dense(name, x), HEADS, WIDTH // HEADS), perm=order)

    mask = op("Cast", op("Unsqueeze", "attention_mask", [1, 2]), to=onnx.TensorProto.FLOAT)
    mask = op("Mul", op("Sub", 1.0, mask), np.finfo("float32").min)
    positions = op("Slice", np.arange(POSITIONS)[None], [0], size("input_ids", 1), [1])
    x = op("Add", look_up("word", "input_ids"), look_up("token_type", "token_type_ids"))
    x = norm("embeddings", x, look_up("position", positions))
    for layer in _layers(weights):
        query = project(f"{layer}.attention.self.query", x, [0, 2, 1, 3])
        key = project(f"{layer}.attention.self.key", x, [0, 2, 3, 1])
        value = project(f"{layer}.attention.self.value", x, [0, 2, 1, 3])
        scores = op("Div", op("MatMul", query, key), (WIDTH / HEADS) ** 0.5)
        mixed = op("MatMul", op("Softmax", op("Add", scores, mask), axis=-1), value)
        mixed = reshape(op("Transpose", mixed, perm=[0, 2, 1, 3]), WIDTH)
        x = norm(f"{layer}.attention.output", dense(f"{layer}.attention.output.dense", mixed), x)
        inner = dense(f"{layer}.intermediate.dense", x)
        gate = op("Add", op("Erf", op("Div", inner, 2**0.5)), 1.0)
        inner = op("Mul", op("Mul", inner, gate), 0.5)
        x = norm(f"{layer}.output", dense(f"{layer}.output.dense", inner), x)

    axes, labels = ["batch_size", "sequence_length"], len(weights["classifier.bias"])
    if head is None:
        name, shape = "last_hidden_state", [*axes, WIDTH]
    elif head == "tokens":
        dense("classifier", x)
        name, shape = "logits", [*axes, labels]
    else:
        gemm("classifier", op("Tanh", gemm("pooler.dense", op("Gather", x, 0, axis=1))))
        name, shape = "logits", [axes[0], labels]
    nodes[-1].output[0] = name
    declare, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    inputs = "input_ids", "attention_mask", "token_type_ids"
    graph = onnx.helper.make_graph(
        nodes,
        "encoder",
        [declare(x, types.INT64, axes) for x in inputs],
        [declare(name, types.FLOAT, shape)],
        [onnx.numpy_helper.from_array(x, key) for key, x in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)
