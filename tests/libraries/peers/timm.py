"""timm's classifiers."""

import json
import shutil

import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

from tests.libraries.catalogue import HUB
from tests.libraries.peers.common import best_classes, export


def save(name, folder):
    network, batch = _network(name), {0: "batch"}
    shape = 1, *network.pretrained_cfg["input_size"]
    free = {"input": batch, "logits": batch}
    export(network, folder / "model.onnx", shape, "input", ["logits"], free)
    shutil.copyfile(hf_hub_download(HUB[name], "config.json"), folder / "config.json")


def prepare(folder, photo):
    saved = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=saved))
    # timm leaves the opening of the file to its caller.
    return transform(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))[None].numpy()


class Oracle:
    def __init__(self, folder):
        self._folder, self._network = folder, _network(folder.name)

    def prepare(self, photo):
        return prepare(self._folder, photo)

    def answer(self, photo, threshold):
        return best_classes(self._network(torch.from_numpy(self.prepare(photo)))[0].softmax(0))


def _network(name):
    return timm.create_model(f"hf-hub:{HUB[name]}", pretrained=True).eval()
