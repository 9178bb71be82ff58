"""Image classifiers that were trained elsewhere, each with its own preprocessing inside, so that ε is in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2.functional import center_crop

from sparring.adversary.outputs import scores_in
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.core.optional import optional
from sparring.runtime.onnx import OnnxModel
from sparring_vision.folders import Sizing


@dataclass(frozen=True)
class Foreign:
    """`network` takes images in [0, 1]. What a model does not say about itself is None."""

    network: nn.Module
    shape: Sequence[int] | None = None
    classes: list[str] | None = None
    resizes: bool = False
    """It takes images of any size, and scales them itself."""
    has_gradients: bool = True
    threshold: float | None = None
    positive: int = 1
    notes: list[str] = field(default_factory=list)


class Preprocessed(nn.Module):
    """Scales to `sizing`, crops the centre, and normalises."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, sizing: Sizing, crop: Sequence[int], mean: Any, std: Any) -> None:
        super().__init__()
        self.network, self.sizing, self.crop = network, sizing, list(crop)
        self.register_buffer("mean", torch.tensor(mean).float().reshape(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().reshape(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        size, wanted = tuple(images.shape[-2:]), self.sizing[1:]
        if size != wanted:
            factor = max(new / old for new, old in zip(wanted, size, strict=True))
            scaled = wanted if self.sizing.stretch else [round(side * factor) for side in size]
            mode = "bilinear" if self.sizing.resample == Image.Resampling.BILINEAR else "bicubic"
            images = nn.functional.interpolate(images, scaled, mode=mode, antialias=True).clamp(0, 1)
        return scores_in(self.network((center_crop(images, self.crop) - self.mean) / self.std), len(images))


def from_timm(name: str) -> Foreign:
    timm, bare = optional("timm", f"The model {name!r}"), name.removeprefix("timm/")
    if not timm.is_model(bare.partition(".")[0]):
        raise UsageError(
            f"{unknown('timm model', name, timm.list_models(f'*{bare[:4]}*')[:8])} --model also takes a transformers "
            "name or folder, module:function, an ONNX file or a run."
        )
    try:
        network = timm.create_model(bare, pretrained=True)
    except Exception as error:  # timm and the hub raise many kinds.
        raise UsageError(
            f"timm could not provide {name!r} ({first_line(error)}). Check the name and the network."
        ) from error
    card = timm.data.resolve_model_data_config(network)
    channels, *crop = card["input_size"]
    resample = Image.Resampling.BILINEAR if card["interpolation"] == "bilinear" else Image.Resampling.BICUBIC
    sizing = Sizing.of(
        [channels, *(int(side / card["crop_pct"]) for side in crop)], card["crop_mode"] == "squash", resample
    )
    network, names = (
        Preprocessed(network, sizing, crop, card["mean"], card["std"]),
        vars(network)["pretrained_cfg"].get("label_names"),
    )
    return Foreign(network, sizing, names and list(names), resizes=True)


def from_transformers(name: str) -> Foreign:
    from transformers import AutoImageProcessor, AutoModelForImageClassification
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        network, report = AutoModelForImageClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        given = AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    except Exception as error:
        raise UsageError(
            f"The model {name!r} could not be loaded ({first_line(error)}). Check its name and the network, or give a "
            "folder in which the model and its image processor were saved."
        ) from error
    require(
        not report["missing_keys"],
        f"{name} lacks trained weights such as {min(report['missing_keys'], default='')!r}. Audit a trained model.",
    )
    size, edge = dict(given["size"]), dict(given["size"]).get("shortest_edge")
    crop = scaled = [edge, edge] if edge else [size["height"], size["width"]]
    stretch = not edge or (given.get("crop_pct") and edge >= 384)  # ConvNeXt's processor crops only smaller images.
    if given.get("do_center_crop"):
        crop = [given["crop_size"]["height"], given["crop_size"]["width"]]
    if given.get("crop_pct") and not (edge and stretch):
        scaled = [int(side / given["crop_pct"]) for side in scaled]
    sizing = Sizing.of([getattr(network.config, "num_channels", 3), *scaled], bool(stretch), given.get("resample", 3))
    require(
        not (given.get("do_flip_channel_order") or given.get("rescale_offset") or given.get("include_top")),
        f"The image processor of {name} has steps that are not built in. Wrap the model, and give module:function.",
    )
    scale = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    mean, std = (given["image_mean"], given["image_std"]) if given.get("do_normalize") else (0.0, 1.0)
    mean, std = ((torch.tensor(part) / scale).tolist() for part in (mean, std))
    names = [str(label) for _, label in sorted(network.config.id2label.items())]
    return Foreign(Preprocessed(network, sizing, crop, mean, std), sizing, names, resizes=True)


class _Onnx(nn.Module):
    def __init__(self, model: OnnxModel, channels_last: bool) -> None:
        super().__init__()
        self.model, self.channels_last = model, channels_last

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 2, 3, 1) if self.channels_last else images).detach().cpu().contiguous().numpy()
        return torch.from_numpy(self.model({self.model.inputs[0].name: pixels})).float().to(images.device)


def from_onnx(path: Path) -> Foreign:
    require(path.is_file(), f"There is no model file {path}. Check the path.")
    model = OnnxModel(path)
    sizes = model.inputs[0].shape[1:]
    require(
        len(model.inputs) == 1
        and len(sizes) == 3
        and model.inputs[0].type.startswith(("tensor(float", "tensor(double")),
        f"{path} must take one batch of float images, but takes "
        f"{', '.join(f'{each.name} {each.shape}' for each in model.inputs[:4])}.",
    )
    channels_last = sizes[0] not in (1, 3) and sizes[2] in (1, 3)
    shape = [sizes[2], *sizes[:2]] if channels_last else sizes
    note = "The ONNX file is given pixels from 0 to 1. If it expects normalised ones, export it with that step inside."
    return Foreign(
        _Onnx(model, channels_last),
        tuple(shape) if all(isinstance(size, int) for size in shape) else None,
        model.classes,
        has_gradients=False,
        threshold=model.threshold,
        positive=1 if model.positive is None else (model.classes or []).index(model.positive),
        notes=[note] * (model.inputs[0].name != "images" or model.classes is None),
    )


def imagenet_names() -> tuple[list[str], list[list[str]]]:
    """ImageNet's 1,000 classes: each one's usual name, and its other names with its WordNet id."""
    facts = optional("timm.data", "Matching ImageNet's classes").ImageNetInfo()
    names = [
        [*facts.index_to_description(at).split(", "), facts.index_to_description(at), facts.index_to_label_name(at)]
        for at in range(1000)
    ]
    return [each[0] for each in names], names
