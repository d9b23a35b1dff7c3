"""The custom layer of DL4J's regression tests: dense, with one activation for each half."""

from ndserve.layers import Activation, Layer, activate


class TwoActivations(Layer, dl4j="org.deeplearning4j.regressiontest.customlayer100a.CustomLayer"):
    n_in: int
    n_out: int
    activation: Activation
    second_activation_function: Activation

    def emit(self, g, x):
        weights = g.parameter("W", g.size_of(x, 1, self.n_in), self.n_out, order="F")
        z = x @ weights + g.parameter("b", self.n_out)
        half = self.n_out // 2
        first = activate(self.activation, z.slice(1, 0, half))
        second = activate(self.second_activation_function, z.slice(1, half, self.n_out))
        return first.concat([second], axis=1)
