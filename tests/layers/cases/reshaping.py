"""Preprocessors, and layers that move cells without computing."""

from ndserve import layers as L

from ..case import stack
from ..drawing import ROWS, C, D, H, T, W

LAST = {"channels_last": True}
MEAN = L.GlobalPooling("avg")
EVEN = (H.among(6, 8, 10), W.among(8, 10, 12))
THIRDS = (H.among(6, 9, 12), W.among(9, 12, 15))
FOUR_ROWS = ROWS.among(4)


def in_both_layouts(kind, argument, *space):
    return [stack(kind(argument), (C, *space)), stack(kind(argument, **LAST), (*space, C))]


SPATIAL = [
    *in_both_layouts(L.ZeroPadding1D, (1, 3), T),
    *in_both_layouts(L.ZeroPadding2D, (1, 2, 0, 3), H, W),
    *in_both_layouts(L.ZeroPadding3D, (1, 2, 0, 3, 4, 1), D, H, W),
    *in_both_layouts(L.Cropping1D, (1, 3), T),
    *in_both_layouts(L.Cropping2D, (1, 2, 3, 0), H, W),
    *in_both_layouts(L.Cropping3D, (1, 2, 0, 3, 4, 1), D, H, W),
    *in_both_layouts(L.Upsampling1D, 3, T),
    *in_both_layouts(L.Upsampling2D, (2, 3), H, W),
    *in_both_layouts(L.Upsampling3D, (3, 1, 2), D, H, W),
    *in_both_layouts(L.SpaceToDepth, 2, *EVEN),
    *in_both_layouts(L.SpaceToBatch, (2, 3), EVEN[0], THIRDS[1]),
    stack([L.ZeroPadding2D(2), L.Cropping2D((1, 3)), L.ZeroPadding2D((3, 0))], (C, H, W)),
    stack([L.ZeroPadding1D(0), L.Cropping1D(0), L.Upsampling1D(1)], (C, T)),
    stack([L.Cropping3D((1, 0, 2)), L.Upsampling3D()], (C, D, H, W)),
    stack(L.Upsampling2D((7, 11)), (2, H, W)),
    stack(L.SpaceToDepth(3), (C, *THIRDS)),
    stack(L.SpaceToBatch(3, padding=((1, 2), (3, 0))), (C, *THIRDS)),
    stack(L.PoolHelper(), (C, H, W)),
]

FOLDED_TIME = [
    stack(L.RnnToFeedForward(), (C, T)),
    stack([L.RnnToFeedForward(**LAST), L.Dense(8, "sigmoid")], (T, C), (T,)),
    stack(L.RnnToFeedForward(), (C,)),
    stack(L.FeedForwardToRnn(), (C,)),
    stack([L.RnnToFeedForward(), L.Dense(8, "sigmoid"), L.FeedForwardToRnn(), MEAN], (C, T), (T,)),
    stack([L.RnnToFeedForward(), L.FeedForwardToRnn(**LAST), L.LSTM(8, **LAST)], (C, T), (T,)),
    stack(L.Chain((L.RnnToFeedForward(), L.Dense(8), L.FeedForwardToRnn())), (C, T), (T,)),
    stack(L.RnnToCnn((2, 3, 4)), (24, T)),
    stack([L.RnnToCnn((2, 3, 4)), L.Conv2D(5, 2), L.CnnToRnn((5, 2, 3)), MEAN], (24, T), (T,)),
    stack([L.RnnToCnn((2, 3, 4), **LAST), L.CnnToRnn((2, 3, 4), **LAST)], (T, 24), (T,)),
    stack([L.RnnToCnn((2, 3, 4)), L.Flatten(), L.Dense(3), L.FeedForwardToRnn()], (24, T), (T,)),
    stack(L.CnnToRnn((2, 3, 6)), (2, 3, 6)),
]

RESHAPES = [
    stack(L.Flatten(), (C,)),
    stack(L.Flatten(), (C, T)),
    stack(L.Flatten(), (C, H, W)),
    stack(L.Flatten(), (C, D, H, W)),
    stack(L.Flatten(**LAST), (H, W, C)),
    stack(L.Flatten((2, 3, 6)), (2, H.among(3), W.among(6))),
    stack(L.Flatten((3, 6, 2), **LAST), (H.among(3), W.among(6), 2)),
    stack(L.TensorFlowFlatten(), (C, H, W)),
    stack([L.Unflatten((2, 3, 6)), L.Conv2D(4, 2)], (36,)),
    stack(L.Unflatten((2, 3, 6)), (2, 3, 6)),
    stack(L.Unflatten((2, 3, 1, 6)), (36,)),
    stack(L.Reshape((6, 2, 3)), (4, 9)),
    stack(L.Reshape((-1, 3)), (6, T)),
    stack(L.Reshape((9, 4), input_shape=(2, 3, 6)), (2, 3, 6)),
    stack(L.ReshapeBatch((-1, 2, 3)), (6,)),
    stack(L.ReshapeBatch((-1, 3)), (6, T)),
    stack(L.ReshapeBatch((-1, 2, 3), "f"), (6,)),
    stack(L.ReshapeBatch((3, -1), "f"), (6, T)),
    stack([L.ReshapeBatch((2, 3, 2)), L.Mask()], (3,), (1,), rows=FOUR_ROWS),
    stack(
        [L.ReshapeBatch((28, 3), "f", mask_shape=(28, 1)), L.Mask()], (3, 7), (7,), rows=FOUR_ROWS
    ),
    stack(L.Permute((2, 1)), (C, T)),
    stack(L.Permute((0, 2, 3, 1)), (C, H, W)),
    stack(L.Permute((1, 0, 2)), (C, T)),
    stack(L.RepeatVector(8), (C,)),
    stack(L.RepeatVector(8, **LAST), (C,)),
]

CASES = [*SPATIAL, *FOLDED_TIME, *RESHAPES]
