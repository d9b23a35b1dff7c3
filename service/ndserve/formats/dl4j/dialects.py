"""The spellings that ten years of DL4J gave the same classes and fields."""

from collections.abc import Iterator, Mapping
from typing import Any

from ndserve.core.errors import quoted
from ndserve.layers.tracing.component import BY_DL4J_CLASS, Activation, Component

_DL4J_PACKAGES = (
    "org.deeplearning4j.nn.",
    "org.deeplearning4j.preprocessors.",
    "org.nd4j.linalg.activations.",
)

# Until May 2018 an object was wrapped in a name. Most are the class's, give or take case.
_WRAPPER_NAMES = {
    "activation": "ActivationLayer",
    "convolution": "ConvolutionLayer",
    "dense": "DenseLayer",
    "dropout": "DropoutLayer",
    "elementwisemult": "ElementWiseMultiplicationLayer",
    "embedding": "EmbeddingLayer",
    "globalpooling": "GlobalPoolingLayer",
    "loss": "LossLayer",
    "output": "OutputLayer",
    "rnnoutput": "RnnOutputLayer",
    "subsampling": "SubsamplingLayer",
    "subsampling1d": "Subsampling1DLayer",
    "zeropadding": "ZeroPaddingLayer",
    "zeropadding1d": "ZeroPadding1DLayer",
    "composableinput": "ComposableInputPreProcessor",
    "cnntofeedforward": "CnnToFeedForwardPreProcessor",
    "cnntornn": "CnnToRnnPreProcessor",
    "feedforwardtocnn": "FeedForwardToCnnPreProcessor",
    "feedforwardtornn": "FeedForwardToRnnPreProcessor",
    "rnntocnn": "RnnToCnnPreProcessor",
    "rnntofeedforward": "RnnToFeedForwardPreProcessor",
}

# Each of our fields is held by one of these DL4J keys. The first one present counts: a 1D or
# 3D layer inherits the 2D layout key without using it, and Convolution3D has an unused `mode`.
_SYNONYMS = {
    "activation": ("activationfn", "activationfunction", "activation"),
    "gateactivation": ("gateactivationfn",),
    "pzxactivation": ("pzxactivationfn", "pzxactivationfunction"),
    "mode": ("convolutionmode", "cm", "mode"),
    "channelslast": (
        "rnndataformat", "dataformat", "outputformat", "format", "cnn2dformat", "cnn2ddataformat",
        "ncdhw",
    ),
}  # fmt: skip

_CHANNELS_LAST = {
    "NCHW": False, "NCW": False, "NCDHW": False, True: False,
    "NHWC": True, "NWC": True, "NDHWC": True, False: True,
}  # fmt: skip

# These fields serve training, initialisation or cuDNN, or repeat what other fields say.
WITHOUT_EFFECT = frozenset(
    """
    @class layername variables nin nout
    updater iupdater biasupdater learningrate biaslearningrate learningrateschedule momentum
    momentumschedule rho epsilon rmsdecay adammeandecay adamvardecay pretrain
    l1 l2 l1bias l2bias biasl1 biasl2 regularization regularizationbias legacybatchscaledl2
    gradientnormalization gradientnormalizationthreshold constraints dropout idropout weightnoise
    weightinit weightinitfn weightinitrecurrent weightinitfnrecurrent paramweightinit dist
    distrecurrent biasinit gaininit forgetgatebiasinit visiblebiasinit
    lossfn lossfunction customlossfunction lambda lambdacoord lambdanoobj losspositionscale
    lossclasspredictions gradientcheck alpha corruptionlevel sparsity numsamples visibleunit k
    nu windowsize initialrvalue configurer lastepochsincerupdated decay minibatch eps
    cudnnalgomode cudnnallowfallback cudnnbwddataalgo cudnnbwdfilteralgo cudnnfwdalgo
    helperallowfallback convolutiontype timedistributedformat datatype modified product
    layerparams vertexparams name timesteps featuredim outputsize paddingr paddingbr
    hasleadingdimension gradientviewarray parametersviewarray inputlength pnorm
    """.split()
).union(*_SYNONYMS.values())


def find_class(name: str, kind: type[Component]) -> type[Component] | None:
    """The class that stands for a Java class or a wrapper name. Plug-ins come first."""
    package, _, short = name.rpartition(".")
    known = {java: cls for java, cls in BY_DL4J_CLASS.items() if issubclass(cls, kind)}
    if name in known and not known[name].builtin:
        return known[name]
    for java, cls in known.items():
        bare = not package or "." not in java
        if not cls.builtin and bare and java.rpartition(".")[2] == short:
            return cls
    if package and not name.startswith(_DL4J_PACKAGES):
        return None
    wanted = _WRAPPER_NAMES.get(name.lower(), short).lower()
    if kind is Activation and not package:
        wanted = f"activation{short}".lower()
    return next((c for java, c in known.items() if c.builtin and java.lower() == wanted), None)


class Config(Mapping[str, Any]):
    """One object's fields, keyed in lower case and without nulls. It remembers which were read."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._spelling = {key.lower(): key for key in fields}
        self._values = {key.lower(): value for key, value in fields.items()}
        self._read: set[str] = set()
        for ours, theirs in _SYNONYMS.items():
            if present := [key for key in theirs if key in self._values]:
                self._values[ours] = self._values[present[0]]
        self._values = {key: value for key, value in self._values.items() if value is not None}

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        value = self._values[key]
        if key != "channelslast":
            return value
        if not isinstance(value, str | bool) or value not in _CHANNELS_LAST:
            raise ValueError(f"the data format {quoted(value)} is not one of DL4J's")
        return _CHANNELS_LAST[value]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def replace(self, key: str, value: Any) -> None:
        self._values[key] = value

    def list_unknown_keys(self) -> list[str]:
        unread = self._spelling.keys() & self._values.keys() - self._read - WITHOUT_EFFECT
        return sorted(self._spelling[key] for key in unread)
