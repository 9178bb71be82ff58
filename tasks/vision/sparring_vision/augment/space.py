"""AROID's search space (Table 6). A draw is one option from each head, and option 0 always changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from sparring.core.errors import require
from sparring_vision.augment import geometry
from sparring_vision.augment.operations import KINDS, recolour_or_warp_

_TENTHS = range(1, 11)
_FACTORS = [0.1 + 0.18 * step for step in _TENTHS]
MAGNITUDES: dict[str, list[float]] = {
    "identity": [0],
    "autocontrast": [0],
    "equalize": [0],
    "posterize": [4, 5, 6, 7, 8],
    "solarize": [25, 51, 76, 102, 128, 153, 179, 204, 230, 256],
    "rotate": [3 * step for step in _TENTHS],
    "shear x": [0.03 * step for step in _TENTHS],
    "shear y": [0.03 * step for step in _TENTHS],
    "translate x": list(_TENTHS),
    "translate y": list(_TENTHS),
    "color": _FACTORS,
    "contrast": _FACTORS,
    "brightness": _FACTORS,
    "sharpness": _FACTORS,
}
OPTIONS = [(kind, magnitude) for kind in KINDS for magnitude in MAGNITUDES[kind]]
HEADS = {"flip": 2, "crop": 16, "color": len(OPTIONS), "erase": 11}
ERASED_PER_OPTION = 0.05


def heads(flip: bool) -> dict[str, int]:
    return {name: size for name, size in HEADS.items() if flip or name != "flip"}


@cache
def option_kinds(device: torch.device) -> Tensor:
    """The position in `KINDS` of each option of the colour and shape head."""
    with torch.inference_mode(False):
        return torch.tensor([KINDS.index(kind) for kind, _ in OPTIONS], device=device)


@cache
def _option_magnitudes(device: torch.device, unit: float) -> Tensor:
    sized = [round(size * unit) if kind.startswith("translate") else size for kind, size in OPTIONS]
    return torch.tensor(sized, device=device)


@cache
def uniform_logits(head: str, device: torch.device) -> Tensor:
    """Every option alike; on the colour and shape head, every kind alike, and then every strength."""
    if head != "color":
        return torch.zeros(HEADS[head], device=device)
    return -torch.tensor([len(MAGNITUDES[kind]) for kind, _ in OPTIONS], device=device).log()


def draw(logits: Tensor) -> Tensor:
    """A sample from each softmax along the last dimension."""
    below = logits.softmax(-1).cumsum(-1) < torch.rand((*logits.shape[:-1], 1), device=logits.device)
    return below.sum(-1).clamp_(max=logits.shape[-1] - 1)


def check_images(images: Tensor) -> None:
    require(
        images.ndim == 4 and images.shape[1] in (1, 3) and (images.is_floating_point() or images.dtype == torch.uint8),
        "Images must be [examples, 1 or 3 channels, height, width], as uint8 or as floats in [0, 1]; these are "
        f"{images.dtype} of shape {tuple(images.shape)}.",
    )


@torch.no_grad()
def apply(images: Tensor, options: Mapping[str, Tensor]) -> Tensor:
    """New images: flipped, cropped, recoloured or warped, and erased, as each one's options say."""
    unit = geometry.pixel_unit(images)
    colour = options["color"]
    mirrored = options["flip"] > 0 if "flip" in options else torch.zeros_like(colour, dtype=torch.bool)
    images = geometry.flip_cropshift(images, mirrored, (options["crop"] * unit).round().long())
    recolour_or_warp_(images, option_kinds(images.device)[colour], _option_magnitudes(images.device, unit)[colour])
    return geometry.erase_(images, options["erase"] * ERASED_PER_OPTION)


@dataclass(frozen=True, kw_only=True)
class UniformPolicy:
    """AROID's operations, drawn uniformly for each image: the control that shows whether learning a policy helps.

    It takes a batch of floats in [0, 1] or of uint8, and returns the same dtype.
    """

    flip: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        if images.ndim == 3:
            return self(images[None])[0]
        check_images(images)
        if len(images) == 0:
            return images.clone()
        logits = {head: uniform_logits(head, images.device).expand(len(images), -1) for head in heads(self.flip)}
        return apply(images, {head: draw(each) for head, each in logits.items()})
