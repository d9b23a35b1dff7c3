"""An autoencoder's reconstruction, DL4J's losses, and a VAE's log probability by quadrature."""

import itertools

import numpy as np

from .activations import activate


def _cross_entropy(x, y):
    y = np.clip(y, 1e-5, 1 - 1e-5)
    return -np.sum(x * np.log(y) + (1 - x) * np.log1p(-y), axis=1)


def _divergence(x, y):
    x, y = np.clip(x, 1e-5, 1), np.clip(y, 1e-5, 1)
    return np.sum(x * (np.log(x) - np.log(y)), axis=1)


def _cosine(x, y):
    return -np.sum(x * y, axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)


# By DL4J's class, each gives the loss of the labels x and the output y along axis 1.
LOSSES = {
    "MSE": lambda x, y: np.mean((x - y) ** 2, axis=1),
    "L2": lambda x, y: np.sum((x - y) ** 2, axis=1),
    "MAE": lambda x, y: np.mean(abs(x - y), axis=1),
    "L1": lambda x, y: np.sum(abs(x - y), axis=1),
    "MSLE": lambda x, y: np.mean((np.log1p(x) - np.log1p(y)) ** 2, axis=1),
    "MAPE": lambda x, y: 100 * np.mean(abs(1 - y / x), axis=1),
    "BinaryXENT": _cross_entropy,
    "MCXENT": lambda x, y: -np.sum(x * np.log(y), axis=1),
    "NegativeLogLikelihood": lambda x, y: -np.sum(x * np.log(y), axis=1),
    "KLD": _divergence,
    "Poisson": lambda x, y: np.sum(y - x * np.log(y), axis=1),
    "CosineProximity": _cosine,
    "Hinge": lambda x, y: np.sum(np.maximum(1 - x * y, 0), axis=1),
    "SquaredHinge": lambda x, y: np.sum(np.maximum(1 - x * y, 0) ** 2, axis=1),
}


class Vae:
    """Has one tanh layer on each side. `parts` holds (kind, size, activation) for each in turn."""

    def __init__(self, random, parts, latent=2, hidden=5):
        self.parts, self.latent = parts, latent
        features = sum(size for _, size, _ in parts)
        width = features + sum(size for kind, size, _ in parts if kind == "Gaussian")
        sizes = [(features, hidden), (hidden, latent), (hidden, latent), (latent, hidden)]
        # These are the encoder, the mean, the log variance, the decoder and its output.
        self.layers = [
            (random.normal(0, 0.4, shape), random.normal(0, 0.4, shape[1]))
            for shape in [*sizes, (hidden, width)]
        ]

    def flatten(self):
        return np.concatenate([x.ravel("F") for pair in self.layers for x in pair])

    def encode(self, x):
        hidden = np.tanh(self._apply(0, x))
        return self._apply(1, hidden), self._apply(2, hidden)

    def reconstruct(self, x):
        means = [
            1 / np.exp(y) if kind == "Exponential" else y[:, : part.shape[1]]
            for kind, part, y in self._decode(x, self.encode(x)[0])
        ]
        return np.hstack(means)

    def sum_losses(self, x):
        return sum(LOSSES[kind](part, y) for kind, part, y in self._decode(x, self.encode(x)[0]))

    def integrate(self, x):
        """The mean of log p(x | z) and its deviation, by Gauss-Hermite quadrature over z."""
        mean, log_variance = self.encode(x)
        nodes, weights = np.polynomial.hermite_e.hermegauss(30)
        grid = [list(at) for at in itertools.product(range(30), repeat=self.latent)]
        shares = np.array([np.prod(weights[at] / weights.sum()) for at in grid])
        codes = (mean + np.exp(log_variance / 2) * nodes[at] for at in grid)
        values = np.array([sum(_log_density(*p) for p in self._decode(x, z)) for z in codes])
        return shares @ values, np.sqrt(shares @ (values - shares @ values) ** 2)

    def _apply(self, index, x):
        return x @ self.layers[index][0] + self.layers[index][1]

    def _decode(self, x, code):
        z = self._apply(4, np.tanh(self._apply(3, code)))
        for kind, size, activation in self.parts:
            own, z = np.hsplit(z, [2 * size if kind == "Gaussian" else size])
            part, x = np.hsplit(x, [size])
            yield kind, part, activate(activation.lower(), own)


def _log_density(kind, x, y):
    if kind == "Gaussian":
        mean, variance = np.hsplit(y, 2)[0], np.exp(np.hsplit(y, 2)[1])
        density = np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    elif kind == "Bernoulli":
        density = y**x * (1 - y) ** (1 - x)
    elif kind == "Exponential":
        density = np.exp(y) * np.exp(-np.exp(y) * x)
    else:
        return -LOSSES[kind](x, y)
    return np.log(density).sum(axis=1)
