"""Records how timm and transformers prepare the photos, for side files that need no network."""

import json
import tempfile
from pathlib import Path

import numpy as np
import transformers

from tests.libraries.peers.timm import prepare as prepare_by_timm
from tests.libraries.peers.transformers import prepare as prepare_by_transformers
from tests.libraries.photos import SIZES, photo_file
from tests.libraries.samples import sample

RECORDED = Path(__file__).parents[1] / "recorded"
_CLASSES = """ConvNext ViT CLIP Bit Detr RTDetr DeiT Beit Siglip MobileNetV1 MobileNetV2
    ConditionalDetr DeformableDetr""".split()
# A class saved with its defaults would not show that the keys are read.
_CHANGES = {
    "ConvNext": {"size": {"shortest_edge": 224}},
    "ViT": {"size": {"height": 96, "width": 160}, "resample": 3, "image_mean": [0.1, 0.2, 0.3]},
    "CLIP": {"size": {"shortest_edge": 131}, "crop_size": {"height": 100, "width": 120}},
    "Detr": {"size": {"shortest_edge": 300, "longest_edge": 451}},
    "RTDetr": {"size": {"height": 96, "width": 160}, "do_normalize": True},
    "Beit": {"size": {"height": 257, "width": 259}, "do_center_crop": True},
    "MobileNetV2": {"do_rescale": False, "do_normalize": False},
}


def _timm_configs():
    common = {"crop_pct": 0.95, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    for mode in "center", "squash", "border":
        for name, kernel, size in (
            ("bilinear", "bilinear", [224, 224]),
            ("bicubic", "bicubic", [224, 224]),
            ("oblong", "bicubic", [96, 160]),
        ):
            saved = {"input_size": [3, *size], "interpolation": kernel, "crop_mode": mode} | common
            yield f"timm-{mode}-{name}", {"architecture": "resnet18", "pretrained_cfg": saved}


def _transformers_configs():
    for name in _CLASSES:
        build = getattr(transformers, f"{name}ImageProcessor")
        yield f"{name}-defaults", {"image_processor_type": f"{name}ImageProcessor"}
        yield f"{name}-saved", json.loads(build().to_json_string())
        if name in _CHANGES:
            yield f"{name}-changed", json.loads(build(**_CHANGES[name]).to_json_string())


def _cases():
    for name, config in _timm_configs():
        yield name, "config.json", config, prepare_by_timm
    for name, config in _transformers_configs():
        yield name, "preprocessor_config.json", config, prepare_by_transformers


def _compare_back_ends(folder, prepared):
    others = [prepare_by_transformers(folder, photo_file(x), backend="pil") for x in SIZES]
    if [x.shape for x in others] != [x.shape for x in prepared]:
        return "has other shapes"
    span = max(x.max() for x in prepared) - min(x.min() for x in prepared)
    largest = max(abs(a.astype(float) - b).max() for a, b in zip(others, prepared, strict=True))
    return f"differs by up to {largest / span:.1%} of the range"


def record():
    cases, samples = {}, {}
    for name, file, config, prepare in _cases():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / file).write_text(json.dumps(config))
            prepared = [prepare(folder, photo_file(photo)) for photo in SIZES]
            if prepare is prepare_by_transformers:
                print(f"{name}: the PIL back end {_compare_back_ends(folder, prepared)}")
        cases[name] = {"files": {file: config}, "shapes": [x.shape for x in prepared]}
        samples[name] = [sample(x) for x in prepared]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (RECORDED / "preparations.json").write_text(f"{{\n{lines}\n}}\n")
    np.savez_compressed(RECORDED / "preparations.npz", **samples)


if __name__ == "__main__":
    record()
