"""Texts in, from each kind of file. The expected numbers are those of the NumPy encoder."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.support.encoders import LABELS, sigmoid, softmax, write_encoder
from tests.support.graphs import write_onnx

TEXTS = ["the old river, hello", "good; bad", "é дом"]
LONG = "every bird sang " * 20


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    heads = {"embed": None, "classes": "classes", "rerank": "rerank", "tokens": "tokens"}
    made = {name: write_encoder(folder / name, head) for name, head in heads.items()}
    return made | {"bare": write_encoder(folder / "bare", pooling=None)}


@pytest.fixture
def run(ndserve, encoders):
    def run(model, name, data, flags="", *more):
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return ndserve(f"run {encoders[model].folder} {name} {flags}", *more)

    return run


def to_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def check_vectors(encoder, texts, path="out.npz"):
    with np.load(path) as saved:
        np.testing.assert_allclose(saved["embeddings"], [*map(encoder.embed, texts)], atol=1e-5)
        assert saved["truncated"].tolist() == [*map(encoder.is_truncated, texts)]


@pytest.mark.parametrize(
    ("name", "data", "flags"),
    [
        ("in.txt", "\n".join(TEXTS), ""),
        ("in.txt", "\ufeff" + "\r\n".join(TEXTS) + "\r\n\r\n", ""),
        ("in.txt", "\r".join(["Title", *TEXTS]), "--skip-lines 1"),
        ("in.txt", "\n".join(TEXTS).encode("utf-16"), "--encoding utf-16"),
        ("in.txt", "\n".join(TEXTS).replace("old ", "old\u2028").replace("; ", ";\f "), ""),
        ("in.csv", 'text\n"the old\r\nriver, hello"\ngood; bad\né дом\n', ""),
        ("in.csv", 'n;say\n1;the old river, hello\n2;"good; bad"\n3;é дом\n', "--columns say"),
        ("in.tsv", "".join(f"7\t{text}\n" for text in TEXTS), "--skip 1 --no-header"),
        ("in.jsonl", to_lines(TEXTS), "--batch-size 2"),
        ("in.jsonl", to_lines({"id": 1, "say": x} for x in TEXTS), "--columns say"),
        ("in.ndjson", to_lines({"id": 1, "say": x} for x in TEXTS), "--keep id"),
        ("in.json", json.dumps(TEXTS, indent=2), ""),
    ],
)
def test_texts_give_the_same_however_they_were_saved(run, encoders, name, data, flags):
    assert run("embed", name, data, f"{flags} -o out.npz") == (0, "wrote out.npz\n")
    check_vectors(encoders["embed"], TEXTS)


@pytest.mark.parametrize(
    ("name", "data", "texts", "warning"),
    [
        ("in.txt", "good\n\nbad\n", ["good", "", "bad"], "were run as any other: line 2"),
        ("in.csv", "text\n\ngood\n\nbad\n", ["", "good", "", "bad"], "any other: line 2, 4"),
        ("in.jsonl", '"good"\n\n""\n', ["good", ""], "no row in the output: line 2"),
        ("in.txt", f"good\n{LONG}\n", ["good", LONG], "cut to the model's 32 tokens: line 2"),
        ("in.csv", f'text\n"a\nb"\n{LONG * 2000}\n', ["a b", LONG], "32 tokens: line 4"),
    ],
    ids=["blank line", "empty cell", "blank JSON line", "long line", "very long cell"],
)
def test_blank_and_cut_rows_are_reported(run, encoders, name, data, texts, warning):
    status, printed = run("embed", name, data, "-o out.npz")
    assert status == 0 and warning in printed
    check_vectors(encoders["embed"], texts)


@pytest.mark.parametrize(
    ("name", "data", "flags", "message"),
    [
        ("in.txt", "\n\n", "", "holds no texts"),
        ("in.txt", "good".encode("utf-16"), "", "pass --encoding"),
        ("in.txt", "good", "--prompt qery", "did you mean 'query'"),
        ("in.txt", "good", "--query a", "--query is for a reranker"),
        ("in.txt", "good", "--top 2", "--top is for a classifier"),
        ("in.csv", "id,text\n1,good\n", "", "choose one with --columns, or two for a pair"),
        ("in.csv", "good\nbad\n", "", "--header or --no-header"),
        ("in.csv", "id,text\n" + "1,a\n" * 30 + "2,a, b\n", "--keep id", "line 32: it has 3"),
        ("in.jsonl", '{"a": "x", "b": "y"}', "", "keys 'a', 'b'; choose one with --columns"),
        ("in.jsonl", '{"a": "x"}\n{"b": "y"}', "--columns a", "line 2: unknown key 'a'"),
        ("in.jsonl", '"a"\nnull', "", "line 2: got 'null'; expected a text"),
        ("in.jsonl", '"a"\n["a", "b"]', "", "line 2: expected only texts, or only pairs"),
        ("in.jsonl", '"a"\n"\\ud800"', "", "line 2: it has a lone surrogate"),
        ("in.jsonl", '"a"\nb', "", "line 2: 'b' is not JSON"),
        ("in.json", '"a"\n"b"', "", "name it .jsonl"),
    ],
)
def test_a_doubt_stops_the_run_and_names_its_cause(run, name, data, flags, message):
    status, printed = run("embed", name, data, f"{flags} -o out.csv")
    assert status == 1 and message in printed and not Path("out.csv").exists()


def test_a_prompt_and_fewer_dimensions_reach_each_format_twice_over(run, encoders, ndserve):
    want = np.array([encoders["embed"].embed(f"good {text}")[:3] for text in TEXTS])
    want /= np.linalg.norm(want, axis=1, keepdims=True)
    flags = "--prompt q --dimensions 3 --set", 'text.prompts.q="good "'
    for output in ["out.csv", "out.jsonl", "out.npz"] * 2:
        assert run("embed", "in.txt", "\n".join(TEXTS), *flags, "-o", output)[0] == 0
    table = [[float(row[f"embeddings_{n}"]) for n in range(3)] for row in read_csv("out.csv")]
    np.testing.assert_allclose(table, want, atol=1e-5)
    lines = [line["outputs"]["embeddings"] for line in read_lines("out.jsonl")]
    np.testing.assert_allclose(lines, want, atol=1e-5)
    assert run("embed", "in.txt", "\n".join(TEXTS), *flags, "--expect", "out.npz")[0] == 0
    assert run("embed", "in.txt", "\n".join(TEXTS), "--dimensions 3 --expect out.npz")[0] == 1


def test_two_columns_are_a_pair_and_kept_text_stays_text(run, encoders):
    pairs = [("=hello()", "good"), ("the\nriver", LONG)]
    data = "b,a\n" + "".join(f'{b},"{a}"\n' for a, b in pairs)
    assert run("classes", "in.csv", data, "--columns a,b --keep a -o out.csv")[0] == 0
    rows, want = read_csv("out.csv"), softmax(np.array([*map(encoders["classes"].logits, pairs)]))
    assert [(x["a"], x["truncated"]) for x in rows] == [("'=hello()", "0"), ("the\nriver", "1")]
    assert [row["top1_label"] for row in rows] == [LABELS[n] for n in want.argmax(1)]
    assert [float(row["top1_score"]) for row in rows] == pytest.approx(want.max(1), abs=1e-5)


def test_a_reranker_scores_each_row_in_the_inputs_order(run, encoders):
    pairs = [("hello", text) for text in TEXTS]
    want = sigmoid(np.ravel([*map(encoders["rerank"].logits, pairs)]))
    for file in [("in.txt", "\n".join(TEXTS), "--query hello"), ("in.jsonl", to_lines(pairs), "")]:
        assert run("rerank", *file, "-o", "out.jsonl") == (0, "wrote out.jsonl\n")
        got = [line["outputs"]["relevance_score"] for line in read_lines("out.jsonl")]
        assert got == pytest.approx(want, abs=1e-5)
    assert "a reranker needs --query" in run("rerank", "in.txt", "good")[1]


def test_values_for_each_token_are_not_padded(run, encoders):
    assert run("tokens", "in.txt", "\n".join(TEXTS), "-o out.jsonl")[0] == 0
    for line, text in zip(read_lines("out.jsonl"), TEXTS, strict=True):
        want = encoders["tokens"].logits(text)
        np.testing.assert_allclose(line["outputs"]["logits"], want, atol=1e-5)


def test_an_encoder_with_no_pooling_asks_for_it(run):
    status, printed = run("bare", "in.txt", "good")
    assert status == 1 and "text.pooling" in printed
    assert run("bare", "in.txt", "good", "--layer last_hidden_state")[0] == 0


def test_tokens_still_come_as_arrays_or_as_a_table(ndserve, encoders):
    encoder = encoders["classes"]
    ids = np.array([encoder.tokenize("good").ids])
    np.savez("in.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=0 * ids)
    assert ndserve(f"run {encoder.folder} in.npz -o out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["logits"], [encoder.logits("good")], atol=1e-5)

    write_encoder("ids", graph="model.onnx")
    graph = "g (int64[N, T] input_ids) => (float[N, T] y) { y = Cast<to = 1>(input_ids) }"
    write_onnx(Path("ids/model.onnx"), graph)
    Path("ids/modules.json").unlink()
    Path("in.csv").write_text("7,5,6\n9,8,7\n")
    assert "7.0,5.0,6.0\n9.0,8.0,7.0\n" in ndserve("run ids in.csv")[1]
    Path("in.txt").write_text("good")
    assert ",".join(map(str, ids[0] * 1.0)) in ndserve("run ids in.txt --layer y")[1]


def test_memory_does_not_grow_with_the_file(ndserve, encoders):
    def measure(rows):
        Path("in.txt").write_text(f"{LONG * 400}\n" * rows)
        tracemalloc.start()
        try:
            assert ndserve(f"run {encoders['embed'].folder} in.txt -o out.npz")[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure(100) * 1.5 > measure(400)
