"""transformers' classifiers and detectors, which answer from their torch weights."""

import shutil

import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers.image_utils import load_image

from tests.libraries.catalogue import CATALOGUE, HUB
from tests.libraries.peers.common import TOP, best_boxes, export
from tests.libraries.peers.training import NAMES, SIZE, train

_PIPELINES = {"classify": "image-classification", "detect": "object-detection"}


def save(name, folder):
    if name in HUB:
        # The hub's own files are older than those that `save_pretrained` writes, and leave more
        # to the defaults of their class.
        for file in "config.json", "preprocessor_config.json":
            shutil.copyfile(hf_hub_download(HUB[name], file), folder / file)
    else:
        _trained_rt_detr().save_pretrained(folder)
        size = {"height": SIZE, "width": SIZE}
        transformers.RTDetrImageProcessor(size=size).save_pretrained(folder)
    outputs = ["logits", "pred_boxes"] if CATALOGUE[name].task == "detect" else ["logits"]
    free = {key: {0: "batch_size"} for key in ("pixel_values", *outputs)}
    if name in ("resnet-50", "detr"):
        free["pixel_values"] |= {2: "height", 3: "width"}
    side = 224 if name in HUB else SIZE
    network = _Selected(_pipeline(folder).model, outputs)
    export(network, folder / "onnx/model.onnx", (1, 3, side, side), "pixel_values", outputs, free)


def prepare(folder, photo, **options):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **options)
    return processor(load_image(str(photo)), return_tensors="np")["pixel_values"]


class Oracle:
    def __init__(self, folder):
        self._folder, self._pipeline = folder, _pipeline(folder)
        self._names = self._pipeline.model.config.id2label

    def prepare(self, photo):
        return prepare(self._folder, photo)

    def answer(self, photo, threshold):
        if self._pipeline.task == _PIPELINES["classify"]:
            # Labels can repeat, so the pipeline is made to name each class by its number.
            self._pipeline.model.config.id2label = {index: str(index) for index in self._names}
            best = [(int(x["label"]), x["score"]) for x in self._pipeline(str(photo), top_k=TOP)]
            return [{"class": i, "score": round(x, 6), "label": self._names[i]} for i, x in best]
        # The pipeline cuts its boxes to whole numbers, so its last step is taken by hand.
        outputs = self._pipeline.forward(self._pipeline.preprocess(str(photo)))
        options = {"threshold": threshold} if threshold else {}
        [found] = self._pipeline.image_processor.post_process_object_detection(
            outputs, target_sizes=outputs["target_size"], **options
        )
        assert len(found["scores"]) == len(self._pipeline.postprocess(outputs, **options))
        rows = torch.column_stack([found["boxes"], found["scores"], found["labels"]])
        return best_boxes(rows, self._names)


class _Selected(torch.nn.Module):
    """Leaves out the hidden states, as Optimum's exports do."""

    def __init__(self, model, outputs):
        super().__init__()
        self.model, self._outputs = model, outputs

    def forward(self, pixels):
        outputs = self.model(pixel_values=pixels)
        return tuple(outputs[name] for name in self._outputs)


def _pipeline(folder):
    task = _PIPELINES[CATALOGUE[folder.name].task]
    return transformers.pipeline(task, HUB.get(folder.name, str(folder)), device="cpu")


def _trained_rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 32, 32],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[32] * 3,
        decoder_in_channels=[32] * 3,
        encoder_hidden_dim=32,
        d_model=32,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        decoder_layers=2,
        num_queries=20,
        num_denoising=0,
        freeze_backbone_batch_norms=False,
        id2label=NAMES,
    )
    network = transformers.RTDetrForObjectDetection(config)

    def loss(pixels, rows):
        truths = (rows[rows[:, 0] == index] for index in range(len(pixels)))
        labels = [{"class_labels": x[:, 1].long(), "boxes": x[:, 2:]} for x in truths]
        return network(pixel_values=pixels, labels=labels).loss

    return train(network, loss, steps=500, rate=2e-3)
