"""Chooses the convolutions that Winograd's method speeds up, and the side of each one's tiles.

The choice rests on estimates and not on timings, so that replicas of a server get the same graph.
"""

import math
import platform
from collections.abc import Mapping
from typing import NamedTuple

SIDES = (2, 3, 4)
# Where nothing states the pictures' size, they are taken to start and end as in most classifiers.
PHOTO_SIDE, _LAST_SIDE = 224, 7

# The costs were measured on x86-64, where onnxruntime convolves blocks of up to 16 channels.
_MACHINES, _BLOCK = ("x86_64", "AMD64"), 16
# The unit is one multiplication. These are the costs of reading a weight from memory, of the copies
# of one value of a tile, and of starting a layer's nodes.
_WEIGHT_COST, _COPY_COST, _LAYER_COST = 4, 45, 5e6
# A smaller gain would be lost on a large batch, or on a CPU that multiplies faster.
_LEAST_GAIN = 1.15
# No layer with fewer channels on either side gains that much.
_LEAST_CHANNELS = 48
# Tiles may pass the graph's largest tensor by this, since a plain run holds other values beside it.
_ROOM_TO_SPARE = 1.15


class ConvolutionSize(NamedTuple):
    filters: int
    channels: int
    height: int
    width: int
    # The graph's largest tensor holds this many values for each pixel of this layer.
    room: float

    def has_room(self, side: int) -> bool:
        """Tiles no larger than that tensor keep a run within the memory that it took before."""
        values = max(self.filters, self.channels) * ((side + 2) / side) ** 2
        return values <= self.room * _ROOM_TO_SPARE

    def count_bytes(self, side: int) -> int:
        return 4 * self.filters * self.channels * (side + 2) ** 2

    def count_added_bytes(self, side: int) -> int:
        """A kernel of 3x3 is as large as the weights for a side of 1."""
        return self.count_bytes(side) - self.count_bytes(1)

    def estimate_direct_cost(self) -> float:
        return 9 * self.filters * self.channels * (self.height * self.width + _WEIGHT_COST)

    def estimate_tiled_cost(self, side: int) -> float:
        positions = (side + 2) ** 2
        tiles = math.ceil(self.height / side) * math.ceil(self.width / side)
        products = positions * self.filters * self.channels * (tiles + _WEIGHT_COST)
        values = positions * tiles * (self.filters + self.channels)
        return products + values * (_COPY_COST + positions) + _LAYER_COST


def may_gain(filters: int, channels: int) -> bool:
    """Tell what can be told without the picture's size, which takes longer to find."""
    is_deep = all(size >= _LEAST_CHANNELS and size % _BLOCK == 0 for size in (filters, channels))
    return is_deep and platform.machine() in _MACHINES


def shrink_guess(convs: Mapping[str, ConvolutionSize]) -> dict[str, ConvolutionSize]:
    """A network that keeps a photo large to its end was likely made for smaller pictures."""
    smallest = min((conv.height for conv in convs.values()), default=0)
    factor = max(1, smallest // _LAST_SIDE)
    return {
        name: conv._replace(height=conv.height // factor, width=conv.width // factor)
        for name, conv in convs.items()
    }


def choose_sides(convs: Mapping[str, ConvolutionSize], most_bytes: int) -> dict[str, int]:
    """Each added byte must save a multiplication, or more until the bytes are within the cap."""
    price = 1.0
    while True:
        sides = {name: side for name, conv in convs.items() if (side := _choose_side(conv, price))}
        if count_added_bytes(convs, sides) <= most_bytes:
            return sides
        price *= 1.1


def count_added_bytes(convs: Mapping[str, ConvolutionSize], sides: Mapping[str, int]) -> int:
    return sum(convs[name].count_added_bytes(side) for name, side in sides.items())


def _choose_side(conv: ConvolutionSize, price: float) -> int | None:
    direct = conv.estimate_direct_cost()
    costs: dict[int | None, float] = {None: direct}
    for side in filter(conv.has_room, SIDES):
        if (tiled := conv.estimate_tiled_cost(side)) * _LEAST_GAIN <= direct:
            costs[side] = tiled + price * conv.count_added_bytes(side)
    return min(costs, key=costs.__getitem__)
