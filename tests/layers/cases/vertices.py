"""Vertices, and graphs with several inputs and outputs."""

from ndserve import layers as L

from ..case import graph, stack
from ..drawing import Axis, C, H, T, W, scaled

U = Axis("U", range(6, 18))
LAST = {"channels_last": True}
MEAN = L.GlobalPooling("avg")
BOTH_MASKS = {"a": (T,), "b": (T,)}
SEQUENCES = {"a": (C, T), "b": (C, T)}


def then_mean(layer):
    return lambda *inputs: MEAN(layer(*inputs))


def shared_lstm(a, b):
    both = L.LSTM(8)(L.Stack()(a, b))
    return [MEAN(L.Unstack(index, 2)(both)) for index in (0, 1)]


def encoder_decoder(a, b):
    thought = L.LastStep("a")(L.LSTM(8)(a))
    repeated = L.DuplicateToTimeSeries("b")(thought)
    return L.RnnOutput(3, "softmax")(L.LSTM(6)(L.Merge()(b, repeated)))


def residual_block(x):
    inner = L.BatchNormalization(name="norm")(L.Conv2D(3, 3, mode="same", name="conv")(x))
    joined = L.ElementWise(name="skip")(x, inner)
    return [L.Dense(2, name="scores")(MEAN(joined)), joined]


CASES = [
    graph("merge-rows", L.Merge(), {"a": (C,), "b": (8,), "c": (1,)}),
    graph("merge-one", L.Merge(), {"a": (C,)}),
    graph("merge-images", L.Merge(), {"a": (C, H, W), "b": (1, H, W)}),
    graph("merge-images-last", L.Merge(3), {"a": (H, W, C), "b": (H, W, 1)}),
    graph("merge-in-time", L.Merge(2), {"a": (C, T), "b": (C, U)}),
    graph("merge-masks", then_mean(L.Merge()), SEQUENCES, BOTH_MASKS, {"b": (T,)}),
    *(
        graph(f"{op}-masks", then_mean(L.ElementWise(op)), SEQUENCES, BOTH_MASKS, {"a": (T,)})
        for op in ("add", "subtract", "product", "average", "max")
    ),
    *(
        graph(f"{op}-broadcast", L.ElementWise(op), {"a": (C, 1), "b": (C, T), "c": (1, T)})
        for op in ("add", "product", "average", "max")
    ),
    graph(
        "add-image-masks",
        then_mean(L.ElementWise()),
        {"a": (C, H, W), "b": (C, H, W)},
        {"a": (1, H, W), "b": (1, H, W)},
    ),
    stack(L.Subset(1, 3), (7,)),
    stack([L.Subset(2, 2), MEAN], (7, T), (T,)),
    stack(L.Subset(3, 6), (7, H, W)),
    stack([L.Scale(-1.5), L.Shift(0.25), MEAN], (C, T), (T,)),
    stack(L.L2Normalize(), (C,)),
    stack(L.L2Normalize(), (C, H, W)),
    stack(L.L2Normalize((1,)), (C, T)),
    stack(L.L2Normalize(eps=0.25), (6,), values=scaled(0.1)),
    graph("distance-rows", L.L2Distance(), {"a": (C,), "b": (C,)}),
    graph("distance-images", L.L2Distance(), {"a": (C, H, W), "b": (C, H, W)}),
    graph("stack-rows", L.Stack(), {"a": (C,), "b": (C,), "c": (C,)}),
    graph("stack-images", L.Stack(), {"a": (C, H, W), "b": (C, H, W)}),
    graph("stack-equal", shared_lstm, SEQUENCES, BOTH_MASKS),
    graph("stack-unequal", shared_lstm, {"a": (C, T), "b": (C, U)}, {"a": (T,), "b": (U,)}),
    graph(
        "stack-longest-in-the-middle",
        then_mean(L.Stack()),
        {"a": (C, U), "b": (C, 20), "c": (C, T)},
        {"a": (U,), "b": (20,), "c": (T,)},
    ),
    stack(L.Unstack(1, 3), (C, H, W), rows=Axis("N", (3, 6, 12))),
    stack(L.Unstack(0, 1), (C,)),
    stack([L.LastStep("input"), L.Dense(3)], (C, T), (T,)),
    stack(L.LastStep("input", **LAST), (T, C), (T,)),
    stack(L.LastStep(), (C, T), (T,)),
    graph("last-step-by-other-mask", lambda a, b: L.LastStep("b")(a), SEQUENCES, BOTH_MASKS),
    stack([L.ReverseTimeSeries("input"), MEAN], (C, T), (T,)),
    stack(L.ReverseTimeSeries("input", **LAST), (T, C), (T,)),
    stack([L.ReverseTimeSeries(), MEAN], (C, T), (T,)),
    graph(
        "duplicate",
        lambda row, steps: MEAN(L.Mask()(L.DuplicateToTimeSeries("steps")(row))),
        {"row": (8,), "steps": (C, T)},
        {"steps": (T,)},
    ),
    graph("encoder-decoder", encoder_decoder, {"a": (C, T), "b": (1, U)}, {"a": (T,), "b": (U,)}),
    graph("residual-block", residual_block, {"x": (3, H, W)}, {"x": (1, H, W)}),
]
