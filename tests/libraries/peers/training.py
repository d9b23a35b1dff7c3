"""Brief training on drawn shapes, so that a network finds some and is unsure of others."""

import functools

import numpy as np
import torch
from PIL import Image

from tests.libraries.photos import draw_scene

SIZE = 96
NAMES = {0: "circle", 1: "rectangle", 2: "triangle"}
_SCENES, _BATCH = 1500, 12


def train(network, loss, steps, rate=4e-3):
    """`loss` gets RGB from 0 to 1, and rows of picture, class, centre and size from 0 to 1."""
    rng, scenes = np.random.default_rng(0), _scenes()
    optimizer = torch.optim.AdamW(network.train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1)
    for _ in range(steps):
        batch = [scenes[index] for index in rng.integers(_SCENES, size=_BATCH)]
        pixels = torch.from_numpy(np.stack([picture for picture, _ in batch]))
        rows = [(index, *row) for index, (_, truth) in enumerate(batch) for row in truth]
        optimizer.zero_grad()
        loss(pixels.permute(0, 3, 1, 2).contiguous() / 255, torch.tensor(rows)).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimizer.step()
        schedule.step()
    return network.eval()


@functools.cache
def _scenes():
    rng = np.random.default_rng(100)
    return [_padded_scene(rng) for _ in range(_SCENES)]


def _padded_scene(rng):
    """The scene lies anywhere on the padding, as the families put it in different places."""
    width, height = rng.permutation([SIZE, rng.integers(SIZE // 2, SIZE + 1)]).tolist()
    scene, shapes = draw_scene(rng, width, height)
    x, y = rng.integers([SIZE - width + 1, SIZE - height + 1]).tolist()
    canvas = Image.new("RGB", (SIZE, SIZE), (114, 114, 114))
    canvas.paste(scene.convert("L") if rng.random() < 0.2 else scene, (x, y))
    truth = [
        (kind, *(v / SIZE for v in (x + (x1 + x2) / 2, y + (y1 + y2) / 2, x2 - x1, y2 - y1)))
        for kind, (x1, y1, x2, y2) in shapes
    ]
    return np.asarray(canvas), truth
