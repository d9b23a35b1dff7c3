"""Saves each text model as OUT/NAME/, and its library's answers as NAME.json.

There is an answer for each question of the catalogue. It has a row of `values` for each input, and
the rows that were `truncated`.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.libraries.catalogue import graph_file
from tests.libraries.peers.text_folders import download, save
from tests.libraries.text_catalogue import TEXT_CATALOGUE


def embed(model, texts, prompt=None, dimensions=None):
    prefix = _find_prefix(model, prompt)
    # OpenAI's `dimensions` scales the shorter vector again, which the library does when asked.
    options = {"truncate_dim": dimensions, "normalize_embeddings": True} if dimensions else {}
    vectors = model.encode(texts, batch_size=1, **_choose_prompt(prompt), **options)
    return {"values": vectors.tolist(), "truncated": _find_truncated(model, texts, prefix)}


def rerank(model, pairs, prompt=None):
    # A model may name another activation for its library, but the rerank APIs give 0 to 1.
    options = {"activation_fn": torch.nn.Sigmoid(), **_choose_prompt(prompt)}
    scores = model.predict(pairs, batch_size=1, **options)
    truncated = _find_truncated(model, pairs, _find_prefix(model, prompt))
    return {"values": scores[:, None].tolist(), "truncated": truncated}


def classify(pipeline, inputs):
    names = pipeline.model.config.id2label
    labels, values, truncated = [names[index] for index in sorted(names)], [], []
    for row, x in enumerate(inputs):
        # Outside a list, the tokenizer would take a pair with an empty second text for one text.
        texts = {"text": [x]} if isinstance(x, str) else {"text": [x[0]], "text_pair": [x[1]]}
        scores = {x["label"]: x["score"] for x in pipeline(texts, top_k=None, truncation=True)}
        values.append([scores[label] for label in labels])
        if _count(pipeline.preprocess(texts, truncation=True)) < _count(pipeline.preprocess(texts)):
            truncated.append(row)
    return {"values": values, "truncated": truncated, "labels": labels}


def _choose_prompt(name):
    return {"prompt": ""} if name == "" else {"prompt_name": name}


def _find_prefix(model, name):
    return model.prompts.get(model.default_prompt_name if name is None else name)


def _find_truncated(model, inputs, prefix):
    whole = {"text": {"truncation": False}}
    return [
        row
        for row, x in enumerate(inputs)
        if _count(model.preprocess([x], prefix))
        < _count(model.preprocess([x], prefix, processing_kwargs=whole))
    ]


def _count(tokens):
    return tokens["input_ids"].numel()


_LIBRARIES = {
    "embed": (embed, SentenceTransformer),
    "rerank": (rerank, CrossEncoder),
    "classify": (classify, lambda folder: transformers.pipeline("text-classification", folder)),
}


def save_and_ask(name, out):
    entry, folder = TEXT_CATALOGUE[name], out / name
    if not graph_file(folder).exists():
        torch.manual_seed(0)
        save(entry, folder)
    if entry.refusal:
        return
    ask, load = _LIBRARIES[entry.task]
    model = load(download(entry.original) if entry.original else str(folder))
    answers = [ask(model, list(x.values()), **options) for options, x in entry.list_questions()]
    (out / f"{name}.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    for name in arguments.names:
        save_and_ask(name, arguments.out.resolve())
