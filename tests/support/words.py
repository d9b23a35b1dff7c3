"""Files of word vectors, networks that take them, and a plain reference for both."""

import base64
import json
import struct
import zipfile

import numpy as np

from ndserve import Network, layers
from tests.support.zips import nd4j

SIZE = 4
WORDS = ["the", "parcel", "was", "late", "LATE,", "well-made", "café", "日本語", "a\xa0b", "UNK"]
TABLE = dict(zip(WORDS, np.random.default_rng(0).normal(size=(10, SIZE)).astype("f4"), strict=True))
STATED = {"vectors": "vectors.txt", "preprocessor": "common", "unit_vectors": False}
TEXTS = ["The parcel was LATE, and well-made!", "late 42 café", "was the parcel late?", "the the"]


def encode_word(word):
    return "B64:" + base64.b64encode(word.encode()).decode()


def as_text(table=TABLE, header="", end="\n", spell=str):
    lines = (f"{spell(word)} {' '.join(map(str, row.tolist()))}" for word, row in table.items())
    return (header + "".join(line + end for line in lines)).encode()


def as_binary(table=TABLE, end=b"\n"):
    size = len(next(iter(table.values())))
    rows = (x.encode() + b" " + struct.pack(f"<{size}f", *row) + end for x, row in table.items())
    return f"{len(table)} {size}\n".encode() + b"".join(rows)


def list_word2vec_entries(**config):
    text = as_text(header=f"{len(TABLE)} {SIZE} 40\n", spell=encode_word)
    return {"syn0.txt": text, "syn1.txt": "", "config.json": json.dumps(config)}


def list_sequence_entries():
    items = [{"VocabItem": json.dumps({"word": x, "index": n})} for n, x in enumerate(WORDS)]
    vocabulary = json.dumps({"VocabList": items[::-1]})
    return {"vocabulary.json": vocabulary, "syn0.bin": nd4j(np.stack(list(TABLE.values())))}


def write_entries(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


def write_folder(folder, stack, shape, labels=(), **text):
    """Save a network with seeded weights beside the vectors, and give those weights."""
    network, random = Network.stack(stack, shape), np.random.default_rng(1)
    weights = {name: random.normal(size=size) for name, size in network.weight_shapes.items()}
    network.set_weights(weights)
    folder.mkdir(parents=True, exist_ok=True)
    network.export(folder / "model.onnx")
    (folder / "vectors.txt").write_bytes(as_text())
    # Unless a test says otherwise, each sentence has its answer alone.
    text = text if text.get("pooling") else {"padding": "none"} | text
    keys = (f"{key} = {json.dumps(x)}" for key, x in (STATED | text).items() if x is not None)
    top = [f"labels = {json.dumps(list(labels))}"] if labels else []
    (folder / "model.toml").write_text("\n".join([*top, "[text]", *keys]))
    return weights


def make_cnn(kernel=(3, SIZE), stride=(1, SIZE), mode="same"):
    convolution = layers.Conv2D(5, kernel, stride=stride, mode=mode, activation="tanh")
    return [convolution, layers.GlobalPooling(), layers.Dense(3, activation="softmax")]


def make_rnn(**options):
    return [layers.SimpleRnn(5, **options), layers.RnnOutput(3, activation="softmax", **options)]


def look_up(text, table=TABLE):
    """Give [words, values] under CommonPreprocessor, with unknown words removed."""
    words = ("".join(x for x in word if x not in "0123456789.,!?").lower() for word in text.split())
    return np.array([table[word] for word in words if word in table], np.float64)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def run_cnn(weights, vectors, steps=None):
    """A Same convolution over three words, of which the first `steps` windows are pooled."""
    padded, kernels = np.pad(vectors, [(1, 2), (0, 0)]), weights["layer0/W"][:, 0]
    sums = [(kernels * padded[n : n + 3]).sum((1, 2)) for n in range(steps or len(vectors))]
    pooled = np.tanh(np.array(sums) + weights["layer0/b"]).max(0)
    return softmax(pooled @ weights["layer2/W"] + weights["layer2/b"])


def run_rnn(weights, vectors):
    """Give [steps, classes]."""
    state, scores = np.zeros(5), []
    for x in vectors:
        state = np.tanh(
            x @ weights["layer0/W"] + state @ weights["layer0/RW"] + weights["layer0/b"]
        )
        scores.append(softmax(state @ weights["layer1/W"] + weights["layer1/b"]))
    return np.array(scores)
