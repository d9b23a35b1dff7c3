"""Rules for the operators of ai.onnx.ml, and for those that converters put around them."""

from ndserve.transforms.rows.sizes import BATCH, Size, has_batch, make_symbol, multiply, require
from ndserve.transforms.rows.values import Call, Value, rule


def _count_rows(x: Value) -> Size:
    """Most of these operators take a vector as one row, and so need a matrix."""
    rows, columns = x.shape
    require(not has_batch(columns))
    return rows


@rule("", ml="LinearClassifier SVMClassifier TreeEnsembleClassifier")
def classify(call: Call) -> list[Value]:
    rows = _count_rows(call[0])
    classes = len(call.get("classlabels_strings") or call.get("classlabels_int64s", ()))
    classes = classes or len(call.get("classlabels_ints", ()))
    # A support vector machine may score each pair of classes, and a linear one what it likes.
    is_plain = call.node.op_type == "TreeEnsembleClassifier" or call.get("prob_a")
    is_plain = is_plain or len(call.get("intercepts", ())) == classes
    return [Value((rows,)), Value((rows, classes if is_plain else make_symbol()))]


@rule("", ml="LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor")
def regress(call: Call) -> Value:
    return Value((_count_rows(call[0]), call.get("n_targets") or call.get("targets", 1)))


@rule("", ml="Normalizer")
def normalize_rows(call: Call) -> Value:
    _count_rows(call[0])
    return Value(call[0].shape)


@rule("", ml="Imputer Scaler")
def map_columns(call: Call) -> Value:
    lists = (item.floats or item.ints for item in call.node.attribute)
    if max(map(len, lists)) > 1:
        _count_rows(call[0])
    return Value(call[0].shape)


@rule("", ml="OneHotEncoder")
def encode(call: Call) -> Value:
    return Value((*call[0].shape, len(call.get("cats_strings") or call.get("cats_int64s"))))


@rule("", ml="ArrayFeatureExtractor")
def extract(call: Call) -> Value:
    x, indices = call[0], call[1]
    x.spare_rows(-1)
    # The indices are flattened, so none may lie in front of their rows.
    require(multiply(indices.shape[: indices.row_axis or 0]) == 1)
    return Value((*(x.shape[:-1] or (1,)), multiply(indices.shape)))


@rule("", ml="FeatureVectorizer")
def vectorize(call: Call) -> Value:
    require(all(len(x.shape) > 1 and x.shape[0] == BATCH for x in call.list_inputs()))
    return Value((BATCH, sum(call.get("inputdimensions"))))


@rule("", contrib="CDist")
def measure_distances(call: Call) -> Value:
    return Value((_count_rows(call[0]), _count_rows(call[1])))


@rule("Scan")
def scan(call: Call) -> list[Value]:
    """skl2onnx finds neighbours by scanning the stored rows, with the batch as the state."""
    require(call.context.opset >= 9)
    inputs = call.list_inputs()
    count = len(inputs) - call.get("num_scan_inputs")
    states, scanned = inputs[:count], inputs[count:]
    axes = call.get("scan_input_axes", [0] * len(scanned))
    slices = [x.resize(axis) for x, axis in zip(scanned, axes, strict=True)]
    given = [*(Value(x.shape) for x in states), *slices]
    results = call.context.follow_body(call.get("body"), given)
    require(not any(y.leak for y in results))
    require([y.shape for y in results[:count]] == [x.shape for x in states])
    steps, stacked = scanned[0].shape[axes[0]], []
    places = call.get("scan_output_axes", [0] * (len(results) - count))
    for y, place in zip(results[count:], places, strict=True):
        axis = range(len(y.shape) + 1)[place]
        stacked.append(Value((*y.shape[:axis], steps, *y.shape[axis:])))
    return [*(Value(x.shape) for x in states), *stacked]


@rule("StringNormalizer")
def change_case(call: Call) -> Value:
    require(not call.get("stopwords"))
    return Value(call[0].shape)


@rule("", contrib="Tokenizer")
def tokenize(call: Call) -> Value:
    # An empty text gets its marks only beside a text that has tokens.
    require(not call.get("mark") and not call[0].leak)
    leak = call.describe("pads each text to the longest in the batch")
    return Value((*call[0].shape, make_symbol()), leak=leak, padding=call.get("pad_value", b""))


@rule("TfIdfVectorizer")
def count_terms(call: Call) -> Value:
    x = call[0]
    if x.padding is not None and x.padding not in call.get("pool_strings"):
        call.understood.add(0)
    return Value((_count_rows(x), max(call.get("ngram_indexes")) + 1))
