"""Recurrent layers and the wrappers around them."""

from ndserve import layers as L

from ..case import stack
from ..drawing import C, H, T, W, padded_with, tokens


def sequence(layers, *, channels_last=False, **options):
    return stack(layers, (T, C) if channels_last else (C, T), (T,), **options)


def zero_padded(layers, value=0.0, *, channels_last=False):
    values = padded_with(value, channels_last=channels_last)
    return sequence(layers, channels_last=channels_last, values=values)


CELLS = (L.SimpleRnn, L.LSTM, L.GravesLSTM, L.GravesBidirectionalLSTM)
MODES = ("concat", "add", "mul", "average")
LAST = {"channels_last": True}
# Its mean divides by the unmasked steps, which shows whether a mask was passed on.
MEAN = L.GlobalPooling("avg")

CASES = [
    *(sequence([cell(8), MEAN]) for cell in CELLS),
    *(sequence(cell(8, **LAST), **LAST) for cell in CELLS),
    *(stack(cell(8), (C, 1)) for cell in CELLS),
    sequence(L.LSTM(1)),
    sequence(L.GravesBidirectionalLSTM(8, "softsign", gate_activation="hardsigmoid")),
    sequence(L.GravesBidirectionalLSTM(8, "swish")),
    # Standardizing magnifies rounding at every step.
    sequence(L.SimpleRnn(8, has_layer_norm=True), tolerance=1e-4),
    sequence([L.LSTM(8), L.SimpleRnn(6), L.RnnOutput(3, "softmax")]),
    sequence([L.Conv1D(8, 3, 2), L.Pooling1D("avg", 2, 1), L.LSTM(6), L.GlobalPooling()]),
    sequence([L.Mask(), MEAN]),
    *(sequence(L.Bidirectional(L.LSTM(8), mode)) for mode in MODES),
    *(sequence(L.Bidirectional(L.SimpleRnn(8, **LAST), mode), **LAST) for mode in MODES),
    *(sequence(L.Bidirectional(L.LastTimeStep(L.GravesLSTM(8)), mode)) for mode in MODES),
    sequence([L.Bidirectional(L.GravesLSTM(8, "mish")), MEAN]),
    sequence(L.Bidirectional(L.LSTM(8), backward_layer=L.SimpleRnn(8, "softsign"))),
    sequence(L.Bidirectional(L.LastTimeStep(L.LSTM(8, **LAST))), **LAST),
    sequence([L.LastTimeStep(L.LSTM(8)), L.Dense(3)]),
    sequence(L.LastTimeStep(L.SimpleRnn(8, **LAST)), **LAST),
    sequence(L.LastTimeStep(L.Bidirectional(L.LSTM(8)))),
    sequence(L.LastTimeStep(L.Bidirectional(L.LSTM(8, **LAST), "mul")), **LAST),
    zero_padded([L.MaskZero(L.LSTM(8)), MEAN]),
    zero_padded(L.MaskZero(L.SimpleRnn(8), masking_value=-1.5), -1.5),
    zero_padded(L.MaskZero(L.LSTM(8, **LAST)), **LAST),
    zero_padded(L.MaskZero(L.LastTimeStep(L.LSTM(8)))),
    zero_padded(L.MaskZero(L.Bidirectional(L.LSTM(8)))),
    zero_padded(L.MaskZero(L.Bidirectional(L.LastTimeStep(L.LSTM(8, **LAST)))), **LAST),
    zero_padded(L.LastTimeStep(L.MaskZero(L.LSTM(8)))),
    zero_padded(L.LastTimeStep(L.Bidirectional(L.MaskZero(L.LSTM(8))))),
    zero_padded([L.Bidirectional(L.MaskZero(L.SimpleRnn(8)), "add"), MEAN]),
    zero_padded(L.Bidirectional(L.LastTimeStep(L.MaskZero(L.LSTM(8))))),
    zero_padded(L.Bidirectional(L.MaskZero(L.LastTimeStep(L.LSTM(8, **LAST)))), **LAST),
    sequence([L.TimeDistributed(L.Dense(8, "softmax")), MEAN]),
    sequence(L.TimeDistributed(L.Dense(8, "sigmoid"), **LAST), **LAST),
    stack(L.TimeDistributed(L.Conv2D(2, 3, 2)), (C, T.among(3, 4), H, W)),
    stack(L.TimeDistributed(L.LastTimeStep(L.LSTM(8)), **LAST), (H, C, T)),
    stack(
        [L.EmbeddingSequence(8, 3), L.Bidirectional(L.LSTM(6)), L.GlobalPooling(), L.Dense(2)],
        (T,),
        (T,),
        values=tokens(8),
    ),
]
