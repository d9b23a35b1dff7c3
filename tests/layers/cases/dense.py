"""Dense, embedding, normalization and output layers."""

from ndserve import layers as L

from ..case import stack
from ..drawing import C, D, H, T, W, tokens

ROW_MASK = (1,)
PRIORS = ((1.5, 0.7), (2.0, 3.25))

CASES = [
    stack(L.Dense(8, "sigmoid"), (C,), ROW_MASK),
    stack(L.Dense(8, "softmax", has_bias=False), (C,)),
    stack(L.Dense(8, "tanh", has_layer_norm=True), (C,), ROW_MASK),
    stack(L.Dense(8, has_bias=False, has_layer_norm=True), (C,)),
    stack(L.Dense(1, has_layer_norm=True), (C,)),
    stack([L.Dense(8, "relu", name="hidden"), L.Dropout(0.5), L.Dense(3, "softmax")], (C,)),
    stack(L.Dropout(0.5), (C,), ROW_MASK),
    stack([L.Dropout(0.5), L.GlobalPooling("avg")], (C, T), (T,)),
    stack(L.CenterLossOutput(8, "softmax"), (C,), ROW_MASK),
    stack(L.ElementWiseMultiplication("sigmoid"), (C,), ROW_MASK),
    stack(L.AutoEncoder(8), (C,), ROW_MASK),
    stack(L.AutoEncoder(8, reconstruct=True), (C,), ROW_MASK),
    stack(L.RBM(8), (C,)),
    stack(L.VariationalAutoencoder(3, (8,)), (C,)),
    stack(L.VariationalAutoencoder(3, (9, 8), "tanh", "softsign", decoder_sizes=(5, 4)), (C,)),
    stack(L.OCNNOutput(8, "sigmoid"), (C,)),
    stack([L.RnnOutput(8, "softmax"), L.GlobalPooling("avg")], (C, T), (T,)),
    stack(L.RnnOutput(8, "softmax", channels_last=True), (T, C), (T,)),
    stack(L.RnnOutput(8, has_bias=False), (C, T)),
    stack(L.Embedding(11, 3), (1,), values=tokens(11)),
    stack(L.Embedding(11, 3, "sigmoid", has_bias=True), (1,), ROW_MASK, values=tokens(11)),
    stack([L.EmbeddingSequence(8, 3), L.GlobalPooling("avg")], (T,), (T,), values=tokens(8)),
    stack(L.EmbeddingSequence(8, 3, "sigmoid", has_bias=True), (1, T), (T,), values=tokens(8)),
    stack(L.EmbeddingSequence(8, 3, "softmax", channels_last=True), (T,), (T,), values=tokens(8)),
    stack(L.EmbeddingSequence(8, 3, input_length=7), (7,), (7,), values=tokens(8)),
    stack(L.BatchNormalization(), (C,), ROW_MASK),
    stack(L.BatchNormalization(eps=0.1), (C, T), (T,)),
    stack(L.BatchNormalization(), (C, H, W)),
    stack(L.BatchNormalization(), (C, D, H, W)),
    stack(L.BatchNormalization(channels_last=True), (C,)),
    stack(L.BatchNormalization(channels_last=True), (T, C)),
    stack(L.BatchNormalization(channels_last=True), (H, W, C)),
    stack(L.BatchNormalization(eps=0.1, use_log_std=True), (C, H, W)),
    stack(L.BatchNormalization(lock_gamma_beta=True, gamma=1.5, beta=-0.5), (C, H, W)),
    stack(L.BatchNormalization(lock_gamma_beta=True, gamma=1.5), (C,)),
    # onnxruntime folds the statistics into a convolution before them.
    stack([L.Conv2D(4, 3), L.BatchNormalization(eps=0.1), L.ActivationLayer("relu")], (C, H, W)),
    stack(L.LocalResponseNormalization(), (C, H, W)),
    stack(L.LocalResponseNormalization(n=4, k=1.5, alpha=0.3, beta=0.6), (6, H, W)),
    stack(L.LocalResponseNormalization(n=1, alpha=0.3), (C, H, W)),
    stack(L.LocalResponseNormalization(n=3, alpha=0.3, channels_last=True), (H, W, 6)),
    stack(L.PReLU(), (C,)),
    stack(L.PReLU(), (C, H.fixed, W.fixed)),
    stack(L.PReLU(shared_axes=(2, 3)), (C, H, W)),
    stack(L.PReLU(shared_axes=(1,)), (C, T.fixed)),
    stack(L.Yolo2Output(PRIORS), (16, H, W)),
    stack(L.Yolo2Output(PRIORS, channels_last=True), (H, W, 16)),
    stack(L.Yolo2Output(PRIORS[:1]), (6, H, W)),
]
