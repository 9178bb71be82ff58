"""The fixed augmentations of AROID's Table 1, with the settings of its Appendix C."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor
from torchvision.transforms import v2

from sparring.core.batches import Batch
from sparring.proofs.smoothing import Smoothing
from sparring.training.augmenter import Augmenter
from sparring_vision.augment import geometry
from sparring_vision.augment.geometry import between, coin, pixel_unit, up_to
from sparring_vision.augment.operations import KINDS, like, recolour_or_warp_, to_bytes
from sparring_vision.augment.space import UniformPolicy, check_images, draw
from sparring_vision.settings import VisionSettings

Transform = Callable[[Tensor], Tensor]


@cache
def _idbh_table(digits: bool, device: torch.device) -> Tensor:
    """A row for each operation: its kind, its least and greatest magnitude, and its chance."""
    shear, degrees = (0.35, 30) if digits else (0.15, 10)
    rows = [
        ("color", 0.1, 1.9, 0.08, 0.125),
        ("brightness", 0.5, 1.9, 0.08, 0.125),
        ("contrast", 0.5, 1.9, 0.04, 0.125),
        ("sharpness", 0.1, 1.9, 0.08, 0.125),
        ("autocontrast", 0, 0, 0.04, 0.125),
        ("equalize", 0, 0, 0.08, 0.125),
        ("shear x", 0.05, shear, 0.15, 0.0625),
        ("shear y", 0.05, shear, 0.15, 0.0625),
        ("rotate", 1, degrees + 1, 0.3, 0.125),  # Rounded down to whole degrees.
    ]
    return torch.tensor([(KINDS.index(row[0]), row[1], row[2], row[3 if digits else 4]) for row in rows], device=device)


@dataclass(frozen=True, kw_only=True)
class IDBH:
    """IDBH (Li and Spratling, 2023): flip, Cropshift, one colour or shape operation, and erasing.

    Args:
        strong: erase in every image, not in half of them.
        digits: the authors' settings for SVHN, in place of those for CIFAR-10.
    """

    strong: bool = True
    digits: bool = False
    flip: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        check_images(images)
        strength = (up_to(images, 8 if self.digits else 10) * pixel_unit(images)).round().long()
        images = geometry.flip_cropshift(images, coin(images, 0.5 * self.flip), strength)
        table = _idbh_table(self.digits, images.device)
        kind, low, high, _ = table[draw(table[:, 3].log().expand(len(images), -1))].T
        magnitude = between(images, low, high)
        recolour_or_warp_(images, kind, torch.where(kind == KINDS.index("rotate"), magnitude.floor(), magnitude))
        area = between(images, 0.02, 0.5 if self.digits else 0.33)
        return geometry.erase_(images, area * coin(images, 1.0 if self.strong else 0.5))


def one_by_one(transform: Transform) -> Transform:
    """torchvision's policies make one draw for a whole batch, so each image goes through alone."""

    def apply(images: Tensor) -> Tensor:
        return like(torch.stack([transform(image) for image in to_bytes(images).cpu()]).to(images.device), images)

    return apply


class Fixed(Augmenter):
    def __init__(self, *transforms: Transform) -> None:
        self.transforms = transforms

    def __call__(self, batch: Batch) -> Batch:
        images = batch.inputs["x"]
        for transform in self.transforms:
            images = transform(images)
        return replace(batch, inputs={"x": images})


class CutMix(Fixed):
    """CutMix (Yun et al., 2019): one rectangle for the batch, filled from other images, and labels mixed by area."""

    def __init__(self, *transforms: Transform, classes: int, alpha: float) -> None:
        super().__init__(*transforms)
        self.classes = classes
        self.shares = torch.distributions.Beta(alpha, alpha)

    def __call__(self, batch: Batch) -> Batch:
        images = super().__call__(batch).inputs["x"].clone()
        side = float(1 - self.shares.sample()) ** 0.5
        spans = []
        for length in images.shape[2:]:
            centre = int(torch.randint(length, ()))
            half = round(side * length / 2)
            spans.append(slice(max(0, centre - half), min(length, centre + half)))
        partners = torch.randperm(len(images), device=images.device)
        patch = images[partners, :, spans[0], spans[1]]
        images[:, :, spans[0], spans[1]] = patch
        share = patch[0].numel() / images[0].numel()
        own = images.new_zeros(len(images), self.classes).scatter_(1, batch.labels[:, None], 1.0)
        labels = batch.labels if share <= 0.5 else batch.labels[partners]
        return Batch({"x": images}, labels, batch.index, torch.lerp(own, own[partners], share))


class WithNoise(Augmenter):
    """A fixed augmentation, and then the noise under which a smoothed classifier's network votes."""

    def __init__(self, first: Augmenter, smoothing: Smoothing) -> None:
        self.first = first
        self.smoothing = smoothing

    def __call__(self, batch: Batch) -> Batch:
        batch = self.first(batch)
        return replace(batch, inputs=batch.inputs | {"x": self.smoothing.noisy(batch.inputs["x"])})


def fixed_augmenter(settings: VisionSettings, classes: int) -> Augmenter:
    named = _named_augmenter(settings, classes)
    return WithNoise(named, Smoothing(settings.smooth)) if settings.smooth else named


def _named_augmenter(settings: VisionSettings, classes: int) -> Augmenter:
    digits = settings.shows_digits
    flip = settings.mirrors

    def flip_crop(images: Tensor) -> Tensor:
        padding = max(1, round(settings.crop_padding * pixel_unit(images))) if settings.crop_padding else 0
        return geometry.flip_crop(images, coin(images, 0.5 * flip), padding)

    def cutout(side: int) -> Transform:
        return lambda images: geometry.cutout(images, round(side * pixel_unit(images)))

    base = [] if digits else [flip_crop]
    match settings.augment:
        case "auto":
            return Fixed(*base)
        case "flip-crop":
            return Fixed(flip_crop)
        case "cutout":
            return Fixed(*base, cutout(20))
        case "cutmix":
            return CutMix(*base, classes=classes, alpha=0.25 if settings.data == "cifar10" else 1.0)
        case "autoaugment":
            name = "SVHN" if digits else "CIFAR10" if settings.data == "cifar10" else "IMAGENET"
            return Fixed(*base, one_by_one(v2.AutoAugment(v2.AutoAugmentPolicy[name])), cutout(20 if digits else 16))
        case "trivialaugment":
            return Fixed(*base, one_by_one(v2.TrivialAugmentWide()), cutout(16))
        case "idbh" | "idbh-weak":
            return Fixed(IDBH(strong=settings.augment == "idbh", digits=digits, flip=flip))
        case "uniform":
            return Fixed(UniformPolicy(flip=flip))
    return Augmenter()
