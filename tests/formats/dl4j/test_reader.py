"""Dialects, parameter order and defaults, on files whose right answer is worked out by hand."""

import json

import numpy as np
import pytest

import ndserve
from ndserve import InputError, ModelError
from tests.support.zips import LAYERS, activation, dense, layer, stack, write_zip

PREPROCESSORS = "org.deeplearning4j.nn.conf.preprocessor."


@pytest.fixture
def load(tmp_path):
    def load(config, parameters=(), settings=None, **options):
        path = write_zip(tmp_path / "net.zip", config, parameters, **options)
        return ndserve.load(path, settings=settings)

    return load


def output(model, x):
    return next(iter(model.predict(np.array(x)).values())).tolist()


@pytest.mark.parametrize(
    "entry",
    [
        {"dense": {"nin": 2, "nout": 2, "activationFunction": "relu"}},
        {"dense": {"nIn": 2, "nOut": 2, "activationFn": {"ReLU": {}}}},
        dense(2, 2, activationFn=activation("ReLU", max=None), idropout={"@class": "com.acme.Own"}),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("shape", [(1, 6), (6,)])
def test_dialects_and_weight_types_agree(load, entry, dtype, shape):
    model = load(stack(entry), np.array([1, 2, 3, 4, 0.5, -100], dtype).reshape(shape))
    assert output(model, [[1, 10]]) == [[21.5, 0]]
    assert (model.metadata["weights_dtype"], model.metadata["compute_dtype"]) == (dtype, "float32")


def graph(vertices, feeds, outputs, **extra):
    wrapped = {name: {"LayerVertex": {"layerConf": {"layer": x}}} for name, x in vertices.items()}
    wiring = {"vertexInputs": feeds, "networkInputs": ["in"], "networkOutputs": outputs}
    return {"vertices": wrapped, **wiring, **extra}


def test_weights_follow_the_topological_order_and_not_the_json(load):
    config = graph({"b": dense(1, 1), "a": dense(1, 1)}, {"b": ["a"], "a": ["in"]}, ["b"])
    assert output(load(config, [2, 1, 10, 0]), [[1]]) == [[30]]


def test_a_stored_order_wins(load):
    feeds = {"a": ["in"], "b": ["in"]}
    vertices = {"a": dense(1, 1), "b": dense(1, 1)}
    config = graph(vertices, feeds, ["a"], topologicalOrderStr=["in", "b", "a"])
    assert output(load(config, [2, 0, 3, 0]), [[1]]) == [[3]]


def test_vertex_16_comes_before_vertex_15_as_in_a_java_hash_set(load):
    names = ["in", *(f"v{number}" for number in range(1, 17))]
    vertices = {name: layer("ActivationLayer") for name in names[1:15]}
    vertices |= {"v15": dense(1, 1), "v16": dense(1, 1)}
    feeds = {name: [names[min(index, 14)]] for index, name in enumerate(names[1:])}
    got = load(graph(vertices, feeds, ["v15", "v16"]), [16, 0, 15, 0]).predict([[1]])
    assert (got["v15"].item(), got["v16"].item()) == (15, 16)


def test_a_cycle_is_refused(load):
    config = graph({"a": dense(1, 1), "b": dense(1, 1)}, {"a": ["b"], "b": ["a"]}, ["b"])
    with pytest.raises(ModelError, match="no order runs"):
        load(config, [1] * 4)


def test_names_that_repeat_or_clash_stay_usable(load):
    names = ["input", "output", "twin", "twin"]
    model = load(stack(*(dense(1, 1, layerName=name) for name in names)), [2, 0, 3, 0, 5, 0, 7, 0])
    got = model.predict([[1]], outputs=["input", "layer2", "output"])
    assert [array.item() for array in got.values()] == [2, 30, 210]


def test_a_name_in_the_jvms_own_charset_is_kept(load):
    config = json.dumps(stack(dense(1, 1, layerName="couche_é")), ensure_ascii=False)
    assert load(config.encode("cp1252"), [1, 0]).metadata["layers"][0]["name"] == "couche_é"


def test_an_activation_that_dl4j_never_applies_is_not_applied(load):
    norm = layer("BatchNormalization", "Sigmoid", nout=1, eps=0.0)
    model = load(stack(norm, layer("DropoutLayer", "Sigmoid"), dense(1, 1)), [2, 1, 3, 4, 1, 0])
    assert output(model, [[7]]) == [[5]]


@pytest.mark.parametrize(("name", "stored"), [("var", 100), ("log10stdev", 1)])
def test_the_variables_decide_the_form_of_batch_normalization(load, name, stored):
    config = stack(
        layer("BatchNormalization", nout=1, eps=0.0, useLogStd=name == "var"), dense(1, 1)
    )
    config["confs"][0]["variables"] = ["gamma", "beta", "mean", name]
    assert output(load(config, [1, 0, 0, stored, 1, 0]), [[50]]) == [[pytest.approx(5)]]


def test_batch_normalization_without_statistics_is_refused(load):
    config = stack({"batchNormalization": {"nout": 1}})
    config["confs"][0]["variables"] = ["gamma", "beta"]
    with pytest.raises(ModelError, match="did not save the layer's mean"):
        load(config, [1, 0])


@pytest.mark.parametrize(("fields", "want"), [({}, 1), ({"avgPoolIncludePadInDivisor": False}, 4)])
def test_average_pooling_counts_the_padding_unless_told_otherwise(load, fields, want):
    sizes = {"kernelSize": [2, 2], "stride": [2, 2], "padding": [1, 1]}
    model = load(stack(layer("SubsamplingLayer", poolingType="AVG", **sizes, **fields)))
    assert output(model, np.full((1, 1, 2, 2), 4)) == [[[[want] * 2] * 2]]


def test_a_real_lstm_passes_its_mask_on_without_using_it(load):
    weights = np.random.default_rng(0).normal(size=2 * 12 + 3 * 12 + 12).tolist()
    lstm = layer("LSTM", "TanH", nin=2, nout=3)
    pooling = {"@class": LAYERS + "GlobalPoolingLayer", "poolingType": "SUM"}
    model, x = load(stack(lstm, pooling), weights), np.ones((1, 2, 3))
    steps = model.predict(x, outputs=["layer0"])["layer0"]
    got = model.predict({"input": x, "input_mask": [[1, 0, 1]]})["output"]
    np.testing.assert_allclose(got, steps[..., 0] + steps[..., 2], atol=1e-6)


class TestChannelsLastMask:
    """DL4J's cnn2dMaskReduction takes the mask's width for a height, and leaves its height."""

    def masked(self, load, mask, stride):
        sizes = {"kernelSize": [3, 1], "stride": stride, "padding": [1, 0]}
        pooling = layer("SubsamplingLayer", poolingType="MAX", cnn2dDataFormat="NHWC", **sizes)
        model = load(stack(pooling, {"@class": LAYERS + "util.MaskLayer"}))
        inputs = {"input": np.ones((1, 4, 4, 2)), "input_mask": mask}
        return model.predict(inputs)["output"][0, ..., 0].tolist()

    def test_its_height_is_not_pooled(self, load):
        mask = np.reshape([1, 0, 0, 0], (1, 4, 1, 1))
        assert self.masked(load, mask, [1, 1]) == [[1] * 4] + [[0] * 4] * 3

    def test_its_width_is_pooled_by_the_window_of_the_height(self, load):
        mask = np.reshape([1, 0, 0, 0], (1, 1, 4, 1))
        assert self.masked(load, mask, [1, 1]) == [[1, 1, 0, 0]] * 4

    def test_it_is_refused_once_it_no_longer_fits(self, load):
        with pytest.raises(InputError, match="needs a mask of shape"):
            self.masked(load, np.ones((1, 4, 4, 1)), [1, 2])


class TestConv1DLayout:
    """One input channel, two filters and a kernel of two: the weights 1, 2, 3, 4 read two ways."""

    OLD, NEW = [[[21], [43]]], [[[31], [42]]]

    def config(self, *more, **fields):
        sizes = {"kernelSize": [2, 2], "stride": [1, 2], "padding": [0, 0], "hasBias": False}
        return stack(layer("Convolution1DLayer", nin=1, nout=2, **sizes, **fields), *more)

    def run(self, model):
        return output(model, [[[1, 10]]])

    def test_a_file_from_before_beta7_is_old(self, load):
        assert self.run(load(self.config(), [1, 2, 3, 4])) == self.OLD

    def test_a_date_before_the_change_is_old(self, load):
        model = load(self.config(rnnDataFormat="NCW"), [1, 2, 3, 4], date=(2020, 6, 1))
        assert self.run(model) == self.OLD

    def test_a_vector_of_rank_1_is_new(self, load):
        model = load(self.config(rnnDataFormat="NCW"), np.array([1, 2, 3, 4], "float32"))
        assert self.run(model) == self.NEW

    def test_a_null_format_is_new(self, load):
        config = self.config(layer("RnnLossLayer", rnnDataFormat=None), rnnDataFormat="NCW")
        assert self.run(load(config, [1, 2, 3, 4])) == self.NEW

    @pytest.mark.parametrize("date", [(2022, 1, 1), (1980, 1, 1)])
    def test_otherwise_the_owner_must_say(self, load, date):
        config = self.config(rnnDataFormat="NCW")
        with pytest.raises(ModelError, match="conv1d_layout"):
            load(config, [1, 2, 3, 4], date=date)
        for key in ("conv1d_layout", "dl4j_release"):
            for release, want in (("beta7", self.OLD), ("1.0.0-M2", self.NEW)):
                assert self.run(load(config, [1, 2, 3, 4], {key: release}, date=date)) == want


class TestInputShapes:
    def preprocessor(self, name):
        sizes = {"inputHeight": 2, "inputWidth": 3, "numChannels": 1}
        return {"@class": f"{PREPROCESSORS}{name}PreProcessor", **sizes}

    @pytest.mark.parametrize("before", [[], [layer("DropoutLayer")]])
    def test_a_flatten_takes_images_or_rows(self, load, before):
        flatten = {str(len(before)): self.preprocessor("CnnToFeedForward")}
        model = load(stack(*before, dense(6, 1), preprocessors=flatten), [1] * 7)
        assert model.metadata["inputs"][0]["shape"] == [-1, 1, 2, 3]
        assert output(model, np.ones((1, 1, 2, 3))) == output(model, np.ones((1, 6))) == [[7]]
        with pytest.raises(ndserve.InputError, match=r"\[1, 1, 3, 2\]; expected \[-1, 1, 2, 3\]"):
            model.predict(np.ones((1, 1, 3, 2)))

    def test_global_pooling_takes_every_rank(self, load):
        pooling = {"@class": LAYERS + "GlobalPoolingLayer", "poolingType": "SUM"}
        model = load(stack(pooling, dense(2, 1)), [1, 1, 0])
        for shape in ((1, 2, 3), (1, 2, 3, 4), (1, 2, 3, 4, 5)):
            assert output(model, np.ones(shape)) == [[np.prod(shape)]]

    def test_a_network_that_no_input_can_run_is_refused(self, load):
        flatten = {"0": self.preprocessor("CnnToFeedForward")}
        with pytest.raises(
            ModelError, match=r"no input runs.*needs shape \[-1, 5\], got \[-1, 6\]"
        ):
            load(stack(dense(5, 1), preprocessors=flatten), [1] * 6)

    def test_a_vocabulary_wider_than_any_search_is_found(self, load):
        model = load(stack(dense(2_000_000, 1)), np.ones((1, 2_000_001), "float32"))
        assert model.metadata["inputs"][0]["shape"] == [-1, 2_000_000]
