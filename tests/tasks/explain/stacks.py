"""Random networks in which each cell is the mean of the input's values in its receptive field.

Each cell weighs its field evenly about the centre, away from the borders. To keep it so, whatever
repeats a cell is followed by a pool as wide as the repeats.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ndserve import Network
from ndserve import layers as L

# A side and a depth for each number of axes, with which no border reaches the input's middle.
SIZES = {1: (1500, 4), 2: (200, 3), 3: (60, 2)}
COORDINATES = ("align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric")
ROUNDINGS = ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")


class Draws:
    def __init__(self, seed):
        self.random, self.axes = np.random.default_rng(seed), 1 + seed % 3
        self.side, self.depth = SIZES[self.axes]
        self.channels_last = self.choose(False, True)
        sides = [self.side] * self.axes
        self.shape = (*sides, 1) if self.channels_last else (1, *sides)

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def count(self, least, most, times=1):
        """Give `times` numbers for each axis."""
        return tuple(self.random.integers(least, most + 1, times * self.axes).tolist())

    def draw_repeats(self):
        """Only one axis grows at a time, so that volumes stay small."""
        return tuple(self.random.permutation([self.choose(2, 3), 1, 1][: self.axes]).tolist())


class RandomLayers(Draws):
    def build(self):
        x = y = L.Input(self.shape)
        for _ in range(self.depth):
            steps = self.convolve, self.pool, self.pad, self.crop, self.upsample, self.branch
            y = self.choose(*steps, *[self.deconvolve] * (self.axes > 1))(y)
        y = self.make("Conv", 1, 1, has_bias=False, name="maps")(y)
        network = Network(x, L.GlobalPooling("avg", channels_last=self.channels_last)(y))
        network.set_weights({key: np.ones(shape) for key, shape in network.weight_shapes.items()})
        return network

    def make(self, kind, *arguments, **options):
        layer = getattr(L, f"{kind}{self.axes}D")
        return layer(*arguments, channels_last=self.channels_last, **options)

    def draw_window(self):
        mode = self.choose("truncate", "same", *["causal"] * (self.axes == 1))
        return self.count(2, 4), self.count(1, 2), self.count(0, 1), self.count(1, 2), mode

    def convolve(self, x):
        return self.make("Conv", 1, *self.draw_window(), has_bias=False)(x)

    def pool(self, x):
        return self.make("Pooling", "avg", *self.draw_window())(x)

    def pad(self, x):
        return self.make("ZeroPadding", self.count(0, 4, 2))(x)

    def crop(self, x):
        return self.make("Cropping", self.count(0, 3, 2))(x)

    def upsample(self, x):
        size = self.draw_repeats()
        return self.make("Pooling", "avg", size, 1)(self.make("Upsampling", size)(x))

    def deconvolve(self, x):
        stride, mode = self.draw_repeats(), self.choose("truncate", "same")
        kernel = tuple(np.multiply(stride, self.count(1, 3)).tolist())
        y = self.make("Deconv", 1, kernel, stride, self.count(0, 1), mode=mode, has_bias=False)(x)
        return self.make("Pooling", "avg", stride, 1)(y)

    def branch(self, x):
        crops = ((n, 3 - n) for _ in range(2) for n in self.count(0, 3))
        a, b = (self.make("Cropping", tuple(n))(x) for n in np.reshape([*crops], (2, -1)).tolist())
        merge = self.choose(L.ElementWise("add"), L.Merge(-1 if self.channels_last else 1))
        return self.make("Conv", 1, 1, has_bias=False)(merge(a, b))


class RandomOnnx(Draws):
    def build(self):
        self.nodes, self.constants, self.positions = [], [], [*range(2, 2 + self.axes)]
        y = "x"
        if self.channels_last:
            y = self.add("Transpose", y, perm=[0, self.axes + 1, *range(1, self.axes + 1)])
        steps = [self.convolve, self.pool, self.deconvolve, self.pad, self.slice, self.split]
        steps += [self.resize, self.repeat, self.transpose, self.branch, self.gate]
        for _ in range(self.depth):
            y = self.choose(*steps)(y)
        self.nodes.append(
            helper.make_node("Conv", [y, self.store_kernel([1] * self.axes)], ["maps"])
        )
        y = self.add("Flatten", self.add("GlobalAveragePool", "maps"))
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", *shape])
            for name, shape in (("x", self.shape), (y, [1]))
        )
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def add(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.store(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def store(self, values):
        self.constants.append(numpy_helper.from_array(np.array(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def store_kernel(self, kernel, channels=1):
        return self.store(np.ones((1, channels, *kernel), np.float32))

    def draw_padding(self):
        modes = [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
        return self.choose(*modes, *[{"pads": self.count(0, 1, 2)}] * 2)

    def convolve(self, x):
        padding = self.draw_padding()
        # onnxruntime takes no dilation with `auto_pad`.
        padding |= {"dilations": self.count(1, 2)} if "pads" in padding else {}
        kernel = self.store_kernel(self.count(1, 4))
        return self.add("Conv", x, kernel, strides=self.count(1, 3), **padding)

    def pool(self, x):
        window = {"kernel_shape": self.count(2, 4), "strides": self.count(1, 2)}
        return self.add("AveragePool", x, **window, **self.draw_padding())

    def deconvolve(self, x):
        strides = self.draw_repeats()
        kernel = self.store_kernel(np.multiply(strides, self.count(2, 3)))
        y = self.add("ConvTranspose", x, kernel, strides=strides, **self.draw_padding())
        return self.add("AveragePool", y, kernel_shape=strides)

    def pad(self, x):
        mode = self.choose("constant", "edge", "reflect")
        return self.add("Pad", x, self.count(0, 3, 2), "", self.positions, mode=mode)

    def slice(self, x):
        steps = np.multiply(self.count(1, 2), self.choose(1, -1))
        starts, ends = np.sign(steps) * self.count(1, 4), -np.sign(steps) * self.count(1, 4)
        return self.add("Slice", x, starts, ends, self.positions, steps)

    def split(self, x):
        """Cut the map in two, and join the halves in their old order."""
        axis = self.choose(*self.positions)
        first = self.add("Split", x, axis=axis, num_outputs=2)
        self.nodes[-1].output.append(second := f"{first}b")
        return self.add("Concat", first, second, axis=axis)

    def resize(self, x):
        scales = np.float32([1, 1, *(self.choose(0.5, 0.7, 1, 1.5) for _ in self.positions)])
        how = {"coordinate_transformation_mode": self.choose(*COORDINATES), "mode": "linear"}
        # onnxruntime interpolates two axes or three.
        return self.add("Resize", x, "", scales, **how) if self.axes > 1 else self.repeat(x)

    def repeat(self, x):
        sizes, mode = self.draw_repeats(), self.choose("asymmetric", "half_pixel")
        how = {"coordinate_transformation_mode": mode, "nearest_mode": self.choose(*ROUNDINGS)}
        y = self.add("Resize", x, "", np.float32([1, 1, *sizes]), **how)
        return self.add("AveragePool", y, kernel_shape=sizes)

    def transpose(self, x):
        return self.add("Transpose", x, perm=[0, 1, *self.random.permutation(self.positions)])

    def branch(self, x):
        starts = np.array([self.count(0, 3), self.count(0, 3)])
        a, b = (self.add("Slice", x, first, first - 4, self.positions) for first in starts)
        if self.choose(False, True):
            return self.add("Add", a, b)
        kernel = self.store_kernel([1] * self.axes, channels=2)
        return self.add("Conv", self.add("Concat", a, b, axis=1), kernel)

    def gate(self, x):
        return self.add("Mul", self.add("Sign", self.add("GlobalMaxPool", x)), x)
