"""The colour and shape operations that AROID and IDBH choose from, with another one for each image of a batch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

from sparring_vision.augment.geometry import coin, warp

KINDS = (
    "identity", "autocontrast", "equalize", "posterize", "solarize", "rotate", "shear x", "shear y",
    "translate x", "translate y", "color", "contrast", "brightness", "sharpness",
)  # fmt: skip
WARPS = range(KINDS.index("rotate"), KINDS.index("translate y") + 1)


def to_bytes(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else (images * 255).round_().to(torch.uint8)


def to_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images.float()


def like(images: Tensor, original: Tensor) -> Tensor:
    return to_bytes(images) if original.dtype == torch.uint8 else to_float(images).to(original.dtype)


def _grey(images: Tensor) -> Tensor:
    return functional.rgb_to_grayscale(images) if images.shape[1] == 3 else images.mean(1, keepdim=True)


def _blend(dull: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """A factor of 0 gives the dull image, 1 the original, and more exaggerates the difference."""

    def blend(images: Tensor, factor: Tensor) -> Tensor:
        images = to_float(images)
        return (images * factor).addcmul_(dull(images), 1 - factor).clamp_(0, 1)

    return blend


def _blurred(images: Tensor) -> Tensor:
    """torchvision's smoothing, border unchanged. Its own copies a kernel to the device, and waits for that."""
    rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    blurred = images.clone()
    blurred[:, :, 1:-1, 1:-1].mul_(4).add_(rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]).div_(13)
    return blurred


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    images = to_float(images)
    least = images.amin((2, 3), keepdim=True)
    most = images.amax((2, 3), keepdim=True)
    varies = most > least
    return (images - least * varies).div_(torch.where(varies, most - least, 1.0)).clamp_(0, 1)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    return to_bytes(images) & (256 - (8 - bits.clamp(1, 8)).exp2().round()).to(torch.uint8)


def _solarize(images: Tensor, threshold: Tensor) -> Tensor:
    images = to_float(images)
    return torch.lerp(images, 1 - images, (images >= threshold / 256).float())


COLOURS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": _autocontrast,
    "equalize": lambda images, _: functional.equalize(to_bytes(images)),
    "posterize": _posterize,
    "solarize": _solarize,
    "color": _blend(_grey),
    "contrast": _blend(lambda images: _grey(images).mean((1, 2, 3), keepdim=True)),
    "brightness": lambda images, factor: (to_float(images) * factor).clamp_(0, 1),
    "sharpness": _blend(_blurred),
}


def _where_(images: Tensor, chosen: Tensor, operation: Callable[..., Tensor], *parameters: Tensor) -> None:
    """Apply an operation to the chosen images, in place.

    A CPU gathers them first. A GPU is quicker to do the work for all than to tell the host which ones they are.
    """
    if not images.is_cpu:
        torch.where(chosen[:, None, None, None], like(operation(images, *parameters), images), images, out=images)
    elif len(rows := chosen.nonzero()[:, 0]):
        changed = operation(images.index_select(0, rows), *(parameter[rows] for parameter in parameters))
        images.index_copy_(0, rows, like(changed, images))


def recolour_or_warp_(images: Tensor, kind: Tensor, magnitude: Tensor) -> Tensor:
    """In place: for each image, the operation `KINDS[kind]` at that magnitude. A warp's sign is a fair coin."""
    signed = torch.where(coin(images), magnitude, -magnitude)
    _where_(images, (kind >= WARPS.start) & (kind < WARPS.stop), warp, *(signed * (kind == each) for each in WARPS))
    for name, operation in COLOURS.items():
        _where_(images, kind == KINDS.index(name), operation, magnitude[:, None, None, None])
    return images
