"""The layers that networks are written with, and the classes that a plug-in builds on.

In shapes, N is the rows of a batch, C the channels or features, T the time steps, and D, H and W
the depth, height and width. A network names each weight `<layer>/<weight>`.

The examples follow `import ndserve`, `import numpy as np` and
`from ndserve import Network, layers`. Those for plug-ins also use what `emit` is given: a `Builder`
as `g`, and a `Tensor` of shape (-1, 4, 6) as `x`.
"""

from ndserve.layers import activations
from ndserve.layers._attention import (
    Attention,
    LearnedSelfAttention,
    RecurrentAttention,
    SelfAttention,
)
from ndserve.layers._autoencoders import RBM, AutoEncoder, VariationalAutoencoder
from ndserve.layers._capsules import Capsules, CapsuleStrength, PrimaryCapsules
from ndserve.layers._convolution import (
    Conv1D,
    Conv2D,
    Conv3D,
    Deconv2D,
    Deconv3D,
    DepthwiseConv2D,
    LocallyConnected1D,
    LocallyConnected2D,
    SeparableConv2D,
)
from ndserve.layers._dense import (
    CenterLossOutput,
    Dense,
    ElementWiseMultiplication,
    OCNNOutput,
    RnnOutput,
)
from ndserve.layers._embedding import Embedding, EmbeddingSequence
from ndserve.layers._normalization import BatchNormalization, LocalResponseNormalization, PReLU
from ndserve.layers._pointwise import (
    ActivationLayer,
    Cnn3DLoss,
    CnnLoss,
    Dropout,
    Loss,
    Mask,
    RnnLoss,
)
from ndserve.layers._pooling import GlobalPooling, Pooling1D, Pooling2D, Pooling3D
from ndserve.layers._recurrent import LSTM, GravesBidirectionalLSTM, GravesLSTM, SimpleRnn
from ndserve.layers._reshaping import (
    CnnToRnn,
    FeedForwardToRnn,
    Flatten,
    Permute,
    Reshape,
    ReshapeBatch,
    RnnToCnn,
    RnnToFeedForward,
    TensorFlowFlatten,
    Unflatten,
)
from ndserve.layers._spatial import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    SpaceToBatch,
    SpaceToDepth,
    Upsampling1D,
    Upsampling2D,
    Upsampling3D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from ndserve.layers._time import DuplicateToTimeSeries, LastStep, RepeatVector, ReverseTimeSeries
from ndserve.layers._vertices import (
    ElementWise,
    L2Distance,
    L2Normalize,
    Merge,
    PoolHelper,
    Scale,
    Shift,
    Stack,
    Subset,
    Unstack,
)
from ndserve.layers._wrappers import Bidirectional, Chain, LastTimeStep, MaskZero, TimeDistributed
from ndserve.layers._yolo import Yolo2Output
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Activation, activate
from ndserve.layers.tracing.layer import Input, Layer
from ndserve.layers.tracing.tensor import Tensor

__all__ = [
    "Activation",
    "ActivationLayer",
    "Attention",
    "AutoEncoder",
    "BatchNormalization",
    "Bidirectional",
    "Builder",
    "CapsuleStrength",
    "Capsules",
    "CenterLossOutput",
    "Chain",
    "Cnn3DLoss",
    "CnnLoss",
    "CnnToRnn",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "Cropping1D",
    "Cropping2D",
    "Cropping3D",
    "Deconv2D",
    "Deconv3D",
    "Dense",
    "DepthwiseConv2D",
    "Dropout",
    "DuplicateToTimeSeries",
    "ElementWise",
    "ElementWiseMultiplication",
    "Embedding",
    "EmbeddingSequence",
    "FeedForwardToRnn",
    "Flatten",
    "GlobalPooling",
    "GravesBidirectionalLSTM",
    "GravesLSTM",
    "Input",
    "L2Distance",
    "L2Normalize",
    "LSTM",
    "LastStep",
    "LastTimeStep",
    "Layer",
    "LearnedSelfAttention",
    "LocalResponseNormalization",
    "LocallyConnected1D",
    "LocallyConnected2D",
    "Loss",
    "Mask",
    "MaskZero",
    "Merge",
    "OCNNOutput",
    "PReLU",
    "Permute",
    "PoolHelper",
    "Pooling1D",
    "Pooling2D",
    "Pooling3D",
    "PrimaryCapsules",
    "RBM",
    "RecurrentAttention",
    "RepeatVector",
    "Reshape",
    "ReshapeBatch",
    "ReverseTimeSeries",
    "RnnLoss",
    "RnnOutput",
    "RnnToCnn",
    "RnnToFeedForward",
    "Scale",
    "SelfAttention",
    "SeparableConv2D",
    "Shift",
    "SimpleRnn",
    "SpaceToBatch",
    "SpaceToDepth",
    "Stack",
    "Subset",
    "Tensor",
    "TensorFlowFlatten",
    "TimeDistributed",
    "Unflatten",
    "Unstack",
    "Upsampling1D",
    "Upsampling2D",
    "Upsampling3D",
    "VariationalAutoencoder",
    "Yolo2Output",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "ZeroPadding3D",
    "activate",
    "activations",
]
