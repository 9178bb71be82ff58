"""How an ONNX file takes its images."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from sparring.core.errors import UsageError
from sparring.runtime.onnx import OnnxModel

CHANNELS = (1, 3)


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1)


@dataclass(frozen=True)
class ImageInput:
    """The way from [examples, channels, height, width] to a file's input.

    Attributes:
        shape: of one image, if the file fixes it.
    """

    arrange: nn.Module
    shape: tuple[int, ...] | None


def image_input(model: OnnxModel) -> ImageInput:
    """Images with their channels first or last; or grey ones, with no such axis or as one row of pixels."""
    first = model.inputs[0]
    sizes = tuple(first.shape[1:])
    is_fixed = all(isinstance(size, int) for size in sizes)
    if len(model.inputs) == 1 and first.type.startswith(("tensor(float", "tensor(double")):
        if len(sizes) == 3 and sizes[0] not in CHANNELS and sizes[2] in CHANNELS:
            return ImageInput(_ChannelsLast(), (sizes[2], *sizes[:2]) if is_fixed else None)
        if len(sizes) == 3:
            return ImageInput(nn.Identity(), sizes if is_fixed else None)
        if is_fixed and (sides := _grey_sides(sizes)):
            return ImageInput(nn.Sequential(nn.Flatten(), nn.Unflatten(1, sizes)), (1, *sides))
    taken = ", ".join(f"{each.name} {each.shape}" for each in model.inputs[:4])
    raise UsageError(f"{model.path} must take one batch of float images, but takes {taken}.")


def _grey_sides(sizes: tuple[int, ...]) -> tuple[int, ...] | None:
    if len(sizes) == 2 and min(sizes) > 1:
        return sizes
    side = math.isqrt(math.prod(sizes))
    return (side, side) if len(sizes) <= 2 and side > 1 and side**2 == math.prod(sizes) else None
