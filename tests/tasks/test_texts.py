"""Texts through `Model`. The right answers are those of the same network in NumPy."""

import pickle
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ndserve
from ndserve import InputError, ModelError
from tests.support.checks import close
from tests.support.commands import run_command
from tests.support.encoders import (
    LABELS,
    WORDS,
    sigmoid,
    softmax,
    update_json,
    write_encoder,
    write_modules,
)
from tests.support.paths import MODELS

TEXTS = ["hello", "", "the old river " * 30, "Дом у 河", "good people sang to every bird"]  # noqa: RUF001
PAIRS = [["good bird", "the old house"], ["hello", ""], ["bad " * 40, "river " * 50]]


def draw_texts(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=int(draw.lognormvariate(2, 1)))) for _ in range(count)]


def embed_each(encoder, texts, **options):
    return np.stack([encoder.embed(text, **options) for text in texts])


def load(encoder, **text):
    return ndserve.load(encoder.folder, settings={"text": text})


def edit_graph(encoder, change):
    model = onnx.load(path := encoder.folder / "onnx/model.onnx")
    change(model.graph)
    onnx.save(model, path)


def record_runs(model):
    """The shape of each run's tokens is added to the list."""
    engine, shapes = model._engine, []
    run = engine.run_feeds

    def recorded(request, feeds, *others):
        shapes.append(feeds["input_ids"].shape)
        return run(request, feeds, *others)

    engine.run_feeds = recorded
    return shapes


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path / "encoder")


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("mode", ["mean", "cls", "max", "last", "mean_sqrt_len", "weighted_mean"])
def test_the_folders_pooling_is_followed_and_cut_rows_are_named(tmp_path, mode, normalize):
    encoder = write_encoder(tmp_path, pooling=mode, normalize=normalize)
    found = load(encoder).embed(TEXTS)
    close(found, embed_each(encoder, TEXTS))
    assert (found.truncated, found.dtype) == ([2], np.float32)


def test_what_is_computed_from_vectors_is_plain_and_a_pickle_is_whole(encoder):
    found = load(encoder).embed(TEXTS)
    assert (type(found @ found.T), type(found.sum())) == (np.ndarray, np.float32)
    copied = pickle.loads(pickle.dumps(found))
    assert (copied.tolist(), copied.truncated) == (found.tolist(), [2])


def test_many_texts_run_by_length_and_come_back_in_order(encoder, monkeypatch):
    monkeypatch.setattr("ndserve.runtime.engine.count_threads", lambda: 1)
    model, texts = load(encoder), draw_texts(300)
    shapes = record_runs(model)
    close(model.embed(texts), embed_each(encoder, texts))
    tokens = sum(len(encoder.tokenize(text)) for text in texts)
    assert len(shapes) < len(texts) / 4
    assert sum(rows * length for rows, length in shapes) < 1.2 * tokens
    assert max(rows * n for rows, n in shapes) <= model.metadata["text"]["batch_tokens"]


def test_a_graph_that_lets_padding_in_is_never_padded(encoder):
    def pool_without_the_mask(graph):
        mean = ["last_hidden_state"], ["sentence_embedding"]
        graph.node.append(helper.make_node("ReduceMean", *mean, axes=[1], keepdims=0))
        graph.output.append(helper.make_tensor_value_info(*mean[1], 1, ["batch_size", 16]))

    edit_graph(encoder, pool_without_the_mask)
    model, texts = load(encoder), draw_texts(60)
    shapes = record_runs(model)
    close(model.embed(texts), embed_each(encoder, texts))
    assert max(rows for rows, _ in shapes) > 1


@pytest.fixture
def optimum_export(tmp_path):
    """It has Optimum's two outputs and none of the library's own files, which cut at 12 tokens."""

    def finish(graph):
        for kind, name, shape, options in (
            ("Identity", "token_embeddings", ["batch_size", "sequence_length", 16], {}),
            ("ReduceMean", "sentence_embedding", ["batch_size", 16], {"axes": [1], "keepdims": 0}),
        ):
            graph.node.append(helper.make_node(kind, ["last_hidden_state"], [name], **options))
            graph.output.append(helper.make_tensor_value_info(name, 1, shape))

    encoder = write_encoder(tmp_path / "export", normalize=False, max_tokens=12)
    edit_graph(encoder, finish)
    for name in "modules.json", "sentence_bert_config.json":
        (encoder.folder / name).unlink()
    return encoder


def test_a_text_is_refused_where_the_librarys_length_was_left_out(optimum_export, tmp_path):
    run_command("export", optimum_export.folder, "-o", tmp_path / "again.onnx")
    for model in load(optimum_export), ndserve.load(tmp_path / "again.onnx"):
        for text in "good bird", "river " * 20:
            with pytest.raises(InputError, match=r"(?s)max_seq_length.*\nmax_tokens = "):
                model.embed(text)


@pytest.mark.parametrize("place", ["setting", "sentence_bert_config", "tokenizer_config"])
def test_the_length_that_was_left_out_can_be_stated(optimum_export, place):
    keys = {"sentence_bert_config": "max_seq_length", "tokenizer_config": "model_max_length"}
    if place in keys:
        update_json(optimum_export.folder / f"{place}.json", **{keys[place]: 12})
    model = load(optimum_export) if place in keys else load(optimum_export, max_tokens=12)
    for text in "good bird", "river " * 20:
        close(model.embed(text)[0], optimum_export.embed(text))


def test_a_graph_with_one_scale_for_its_batch_gets_one_text_at_a_time(encoder, capsys):
    def quantize(graph):
        graph.node[-1].output[0] = "exact"
        graph.node.append(helper.make_node("DynamicQuantizeLinear", ["exact"], [*"qsz"]))
        graph.node.append(helper.make_node("DequantizeLinear", [*"qsz"], ["last_hidden_state"]))

    edit_graph(encoder, quantize)
    model, texts = load(encoder), ["good bird", "bad house", "old river"]
    np.testing.assert_array_equal(model.embed(texts), [model.embed(x)[0] for x in texts])
    run_command("inspect", encoder.folder)
    assert "runs alone, since the operator DynamicQuantizeLinear" in capsys.readouterr().out


@pytest.mark.parametrize("rows", [1, 2])
def test_a_graph_of_fixed_sizes_is_padded_to_them(encoder, rows):
    def fix(graph):
        for value in (*graph.input, *graph.output):
            for axis, size in zip(value.type.tensor_type.shape.dim, (rows, 20), strict=False):
                axis.dim_value = size

    edit_graph(encoder, fix)
    encoder.max_tokens = 20
    close(load(encoder).embed(TEXTS), embed_each(encoder, TEXTS))


@pytest.mark.parametrize(("family", "first"), [("bert", 0), ("roberta", 1)])
def test_positions_are_fed_as_the_family_counts_them(encoder, family, first):
    def take_positions(graph):
        [cut] = [node for node in graph.node if node.op_type == "Slice"]
        graph.initializer.append(numpy_helper.from_array(np.int64(first), "first"))
        cut.CopyFrom(helper.make_node("Sub", ["position_ids", "first"], cut.output))
        graph.input.append(graph.input[0])
        graph.input[-1].name = "position_ids"

    edit_graph(encoder, take_positions)
    update_json(encoder.folder / "config.json", model_type=family)
    close(load(encoder).embed(TEXTS), embed_each(encoder, TEXTS))


def test_the_length_comes_from_the_files_in_their_order(encoder):
    def find_length():
        found = load(encoder).metadata["settings"]["text.max_tokens"]
        return found["value"], found["source"].split()[-1]

    update_json(encoder.folder / "tokenizer_config.json", model_max_length=40)
    assert find_length() == (32, "sentence_bert_config.json")
    (encoder.folder / "sentence_bert_config.json").unlink()
    assert find_length() == (40, "tokenizer_config.json")
    update_json(encoder.folder / "tokenizer_config.json", model_max_length=10**30)
    assert find_length() == (64, "config.json")
    update_json(encoder.folder / "config.json", model_type="roberta", pad_token_id=1)
    assert find_length() == (62, "config.json")
    with pytest.raises(ModelError, match="positions for only 62"):
        load(encoder, max_tokens=63)
    update_json(encoder.folder / "config.json", max_position_embeddings=None)
    with pytest.raises(InputError, match=r"\[text\]\nmax_tokens = <"):
        load(encoder).embed("hello")


def test_an_unknown_pooling_is_asked_for_and_can_be_stated(tmp_path):
    encoder = write_encoder(tmp_path, pooling=None)
    assert "embed" not in load(encoder).metadata["tasks"]
    with pytest.raises(InputError, match=r"\[text\]\npooling = <"):
        load(encoder).embed("hello")
    found = load(encoder, pooling=["cls", "max"]).embed(TEXTS)
    parts = [embed_each(encoder, TEXTS, pooling=x, normalize=False) for x in ("cls", "max")]
    close(found, np.hstack(parts))


def test_a_module_outside_the_graph_is_refused_by_name_whatever_the_owner_states(encoder):
    write_modules(encoder.folder, "Pooling", "Dense", "Normalize")
    for settings in {}, {"pooling": "mean"}:
        with pytest.raises(InputError, match="the module 'Dense'"):
            load(encoder, **settings).embed("hello")


def test_prompts_go_before_the_text_and_may_be_left_out_of_the_pooling(encoder):
    prompts = {"query": "good bird ", "passage": "old "}
    path = encoder.folder / "config_sentence_transformers.json"
    update_json(path, prompts=prompts, default_prompt_name="passage")
    model = load(encoder, prompts={"mine": "bad "})
    for name, prefix in (None, "old "), ("query", "good bird "), ("mine", "bad "), ("", ""):
        close(model.embed(TEXTS, prompt=name), embed_each(encoder, [prefix + x for x in TEXTS]))
    with pytest.raises(InputError, match="did you mean 'query'"):
        model.embed("hello", prompt="querry")

    model = load(encoder, include_prompt=False, normalize=False)
    expected = [encoder.hidden_states("good bird " + text)[3:].mean(0) for text in TEXTS]
    close(model.embed(TEXTS, prompt="query"), np.stack(expected))
    close(model.embed(TEXTS, prompt=""), embed_each(encoder, TEXTS, normalize=False))


def test_fewer_dimensions_are_scaled_again_only_if_the_whole_was(encoder):
    first = embed_each(encoder, TEXTS, normalize=False)[:, :5]
    close(load(encoder, normalize=False).embed(TEXTS, dimensions=5), first)
    unit = first / np.linalg.norm(first, axis=1, keepdims=True)
    close(load(encoder).embed(TEXTS, dimensions=5), unit)
    with pytest.raises(InputError, match="have only 16"):
        load(encoder).embed(TEXTS, dimensions=17)


def test_predict_gives_the_graphs_outputs_and_tokens_can_still_be_sent(encoder):
    model = load(encoder)
    found = model.predict(TEXTS)
    assert (list(found), found.truncated) == (["last_hidden_state"], [2])
    for row, text in zip(found["last_hidden_state"], TEXTS, strict=True):
        expected = encoder.hidden_states(text)
        close(row, np.pad(expected, [(0, 32 - len(expected)), (0, 0)]))
    ids = np.array([encoder.tokenize("hello").ids])
    arrays = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    close(model.embed(arrays)[0], encoder.embed("hello"))


@pytest.mark.parametrize("rows", [TEXTS, PAIRS, np.array(PAIRS)], ids=["texts", "pairs", "array"])
@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_classes_follow_the_problem_type(tmp_path, rows, problem):
    encoder = write_encoder(tmp_path, "classes")
    update_json(tmp_path / "config.json", problem_type=problem)
    found = load(encoder).classify(rows)
    assert found.truncated == [2]
    for ranked, row in zip(found, np.array(rows).tolist(), strict=True):
        scores = (sigmoid if problem else softmax)(encoder.logits(row))
        assert [x.label for x in ranked] == [LABELS[n] for n in np.argsort(-scores)]
        close(np.array([x.score for x in ranked]), np.sort(scores)[::-1])


def test_documents_are_ranked_by_the_sigmoid_of_their_logit(tmp_path):
    encoder = write_encoder(tmp_path, "rerank")
    scores = np.concatenate([sigmoid(encoder.logits(("good bird", text))) for text in TEXTS])
    found = load(encoder).rerank("good bird", TEXTS, top_n=4)
    assert ([x.index for x in found], found.truncated) == (np.argsort(-scores)[:4].tolist(), [2])
    close(np.array([x.relevance_score for x in found]), np.sort(scores)[::-1][:4])
    with pytest.raises(InputError, match="expected a list of texts"):
        load(encoder).rerank("good bird", "one document")


def test_a_pair_is_refused_where_the_graph_has_lost_its_token_types(tmp_path):
    def drop_types(graph):
        del graph.input[2]
        graph.node.insert(0, helper.make_node("Sub", ["input_ids"] * 2, ["token_type_ids"]))

    edit_graph(encoder := write_encoder(tmp_path, "rerank"), drop_types)
    update_json(tmp_path / "config.json", type_vocab_size=2)
    close(load(encoder).predict("hello")["logits"][0], encoder.logits("hello"))
    with pytest.raises(InputError, match="needs the input token_type_ids"):
        load(encoder).rerank("hello", ["bird"])


@pytest.mark.parametrize("architecture", ["BertForTokenClassification", "GPT2LMHeadModel"])
def test_only_predict_serves_a_decoder_or_a_head_for_tokens(tmp_path, architecture):
    encoder = write_encoder(tmp_path, "tokens")
    update_json(tmp_path / "config.json", architectures=[architecture])
    model = load(encoder)
    close(model.predict("good bird")["logits"][0], encoder.logits("good bird"))
    for call in model.embed, model.classify, lambda texts: model.rerank("hello", texts):
        with pytest.raises(InputError, match="only predict serves it"):
            call(["good bird"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["hello", "a\ud800"], "row 1 has a lone surrogate"),
        (["hello", 5], "row 1 of the input is 5"),
        ([None, "hello"], "row 0 of the input is None"),
        (["hello", ["a", "b"]], "row 1 of the input"),
        ([["a", "b", "c"]], "rows of 3 texts"),
        ([b"\xff"], "row 0 is not UTF-8"),
        ([], "got no texts"),
        ([1, 2], "row 0 is no text"),
    ],
)
def test_a_bad_row_is_named(encoder, inputs, message):
    with pytest.raises(InputError, match=message):
        load(encoder).embed(inputs)


def test_other_models_say_what_is_missing(encoder):
    with pytest.raises(InputError, match="embed needs a model of text"):
        ndserve.load(MODELS / "digits").embed("hello")
    with pytest.raises(ModelError, match=r"\[text\] section, but the graph has no input"):
        ndserve.load(MODELS / "digits", settings={"text": {"pooling": "mean"}})
    (encoder.folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match=r"no tokenizer\.json lies beside"):
        load(encoder).predict("hello")


@pytest.mark.parametrize("seed", range(12))
def test_a_maximum_that_ignores_the_mask_is_found_out(tmp_path, seed):
    def pool_without_the_mask(graph):
        names = ["words", "input_ids"], ["looked_up"]
        table = np.random.default_rng(seed).normal(size=(200, 3)).astype("float32")
        graph.initializer.append(numpy_helper.from_array(table, "words"))
        graph.node[-1].output[0] = "unused"
        graph.node.append(helper.make_node("Gather", *names))
        graph.node.append(helper.make_node("ReduceMax", names[1], ["logits"], axes=[1], keepdims=0))

    edit_graph(encoder := write_encoder(tmp_path, "classes"), pool_without_the_mask)
    model, texts = load(encoder), ["", "hello", "old", "the old river", "good bird"]
    alone = [model.predict(text)["logits"][0] for text in texts]
    np.testing.assert_array_equal(model.predict(texts)["logits"], alone)


def test_a_step_never_sees_padding(tmp_path):
    encoder = write_encoder(tmp_path, "tokens")
    model = ndserve.load(tmp_path, settings={"outputs": {"logits": {"steps": ["softmax"]}}})
    close(model.predict("good bird")["logits"][0], softmax(encoder.logits("good bird").T).T)
    with pytest.raises(InputError, match="steps would see the padding"):
        model.predict(["hello", "the old river"])


@pytest.mark.parametrize(
    "name", ["sentence_roberta_config.json", "0_BERT/sentence_bert_config.json"]
)
def test_older_layouts_give_their_length_too(encoder, name):
    (encoder.folder / "sentence_bert_config.json").unlink()
    update_json(encoder.folder / name, max_seq_length=8)
    modules = encoder.folder / "modules.json"
    modules.write_text(modules.read_text().replace('"path": ""', '"path": "0_BERT"'))
    if "/" not in name:
        write_modules(encoder.folder, "Pooling", "Normalize")
    encoder.max_tokens = 8
    close(load(encoder).embed(TEXTS), embed_each(encoder, TEXTS))


@pytest.mark.parametrize(
    ("name", "keys"),
    [("tokenizer.json", {"model": "Keras's"}), ("config.json", {"pad_token_id": [0, 1]})],
)
def test_files_that_give_no_tokenizer_leave_a_model_for_arrays(encoder, name, keys):
    ids, expected = np.array([encoder.tokenize("hello").ids]), encoder.hidden_states("hello")
    update_json(encoder.folder / name, **keys)
    arrays = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    close(load(encoder).predict(arrays)["last_hidden_state"][0], expected)
    with pytest.raises(InputError, match=f"texts are refused, since .*{name}"):
        load(encoder).embed("hello")
    (encoder.folder / name).write_text('{"cut": "sho')
    with pytest.raises(ModelError, match=f"{name} is not valid JSON"):
        load(encoder)
