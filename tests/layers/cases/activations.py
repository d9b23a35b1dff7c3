"""Every activation and option: alone, and as a recurrent layer's cell and gate activation."""

from ndserve import layers as L
from ndserve.layers import activations as A

from ..case import graph, label, stack
from ..drawing import C, H, T, W, scaled

EVERY_ACTIVATION = [
    *(getattr(A, name)() for name in A.__all__),
    A.ReLU(max=0.7),
    A.ReLU(negative_slope=0.3),
    A.ReLU(threshold=0.2),
    A.ReLU(max=0.9, threshold=-0.2, negative_slope=0.3),
    A.LeakyReLU(0.3),
    A.RReLU(0.1, 0.5),
    A.ThresholdedReLU(0.1),
    A.ThresholdedReLU(-0.3),
    A.ELU(0.4),
    A.GELU(precise=True),
]

# Unbounded activations blow up over many steps.
FEW_STEPS = T.among(3, 4, 5)


def in_recurrent_layers(activation):
    def wire(x):
        return [
            L.SimpleRnn(6, activation)(x),
            L.LSTM(6, activation)(x),
            L.GravesLSTM(6, gate_activation=activation)(x),
        ]

    # The default threshold of 1 needs large sums to pass, and cubes need small ones.
    spread = {A.ThresholdedReLU: 4, A.Cube: 0.3}.get(type(activation), 1)
    steps = T.among(2) if isinstance(activation, A.Cube) else FEW_STEPS
    name = f"recurrent-{label(activation)}"
    return graph(name, wire, {"x": (C, steps)}, values=scaled(spread))


CASES = [
    *(stack(L.ActivationLayer(f), (40,), values=scaled(4)) for f in EVERY_ACTIVATION),
    *map(in_recurrent_layers, EVERY_ACTIVATION),
    # onnxruntime fuses some activations into the operator before them.
    *(
        stack([L.Conv2D(4, 2, activation=f), L.Flatten(), L.Dense(20, f)], (C, 3, 5))
        for f in (A.ReLU6(), A.HardSigmoid(), A.LeakyReLU(0.3), A.ELU(0.4), A.SELU(), A.HardTanh())
    ),
    # Two that each have options, in one fused operator.
    stack(L.LSTM(4, A.LeakyReLU(0.3), gate_activation="hardsigmoid"), (C, T), (T,)),
    stack(L.LSTM(4, A.ELU(0.4), gate_activation="sigmoid"), (C, T), (T,)),
    # Softmax takes the last axis, except in the output and loss layers.
    stack(L.ActivationLayer("softmax"), (C, T)),
    stack(L.ActivationLayer("SOFTMAX"), (C, H, W)),
    stack(L.Conv2D(4, 2, activation="softmax"), (C, H, W)),
    stack(L.Conv2D(4, 2, activation="softmax", channels_last=True), (H, W, C)),
    stack(L.Conv1D(4, 2, activation="softmax", channels_last=True), (T, C), (T,)),
    stack(L.Loss("softmax"), (C,), (1,)),
    stack([L.RnnLoss("softmax"), L.GlobalPooling("avg")], (C, T), (T,)),
    stack(L.RnnLoss("softmax", channels_last=True), (T, C), (T,)),
    stack(L.CnnLoss("softmax"), (C, H, W), (1, H, W)),
    stack(L.CnnLoss("softmax", channels_last=True), (H, W, C)),
    stack(L.Cnn3DLoss("softmax"), (C, FEW_STEPS, H, W)),
    stack(L.Cnn3DLoss("softmax", channels_last=True), (FEW_STEPS, H, W, C)),
]
