"""Operations that move or blank pixels. Images are [examples, channels, height, width], of any dtype, and each
parameter has one value per image. None reads a value back from the device."""

import math

import torch
from torch import Tensor

ASPECTS = (0.3, 3.3)


def pixel_unit(images: Tensor) -> float:
    """The papers' sizes in pixels are for 32 × 32 images and up. Smaller images shrink them in proportion."""
    return min(1.0, min(images.shape[-2:]) / 32)


def coin(images: Tensor, chance: float = 0.5) -> Tensor:
    return torch.rand(len(images), device=images.device) < chance


def between(images: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    return low + (high - low) * torch.rand(len(images), device=images.device)


def up_to(images: Tensor, most: Tensor | int) -> Tensor:
    """A uniform whole number from 0 to `most` for each image."""
    return between(images, 0, most + 1).long().clamp(max=most)


def _span(length: int, start: Tensor, size: Tensor | int) -> Tensor:
    positions = torch.arange(length, device=start.device)
    return (positions >= start[:, None]) & (positions < (start + size)[:, None])


def box(images: Tensor, top: Tensor, left: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """1 inside each image's rectangle and 0 outside, [examples, 1, height, width], in the images' dtype."""
    rows = _span(images.shape[2], top, height)
    columns = _span(images.shape[3], left, width)
    return rows.to(images.dtype)[:, None, :, None] * columns.to(images.dtype)[:, None, None, :]


def _take(images: Tensor, sources: Tensor, inside: Tensor) -> Tensor:
    """Each pixel from the flat position in `sources`, [examples, height, width], or 0 where not `inside`."""
    count, channels = images.shape[:2]
    taken = images.reshape(count, channels, -1).gather(2, sources.view(count, 1, -1).expand(-1, channels, -1))
    return taken.view(images.shape).mul_(inside.to(images.dtype))


def shift(images: Tensor, down: Tensor, right: Tensor, mirrored: Tensor, window: Tensor) -> Tensor:
    """Mirror where asked, move, and keep only what lands in `window`."""
    height, width = images.shape[2:]
    rows = (torch.arange(height, device=images.device) - down[:, None]).clamp_(0, height - 1)
    columns = (torch.arange(width, device=images.device) - right[:, None]).clamp_(0, width - 1)
    columns = torch.where(mirrored[:, None], width - 1 - columns, columns)
    return _take(images, (rows * width)[:, :, None] + columns[:, None, :], window)


def flip_crop(images: Tensor, mirrored: Tensor, padding: int) -> Tensor:
    """A random crop of the original size from the image padded with zeros."""
    down = up_to(images, 2 * padding) - padding
    right = up_to(images, 2 * padding) - padding
    return shift(images, down, right, mirrored, box(images, down, right, *images.shape[2:]))


def flip_cropshift(images: Tensor, mirrored: Tensor, strength: Tensor) -> Tensor:
    """Cropshift (Li and Spratling, 2023): cut away `strength` lines in all, and paste the rest anywhere on zeros."""
    columns = up_to(images, strength)
    rows = strength - columns
    top = up_to(images, rows)
    left = up_to(images, columns)
    window = box(images, top, left, images.shape[2] - rows, images.shape[3] - columns)
    return shift(images, top - up_to(images, rows), left - up_to(images, columns), mirrored, window)


def warp(images: Tensor, degrees: Tensor, shear_x: Tensor, shear_y: Tensor, right: Tensor, down: Tensor) -> Tensor:
    """Rotate, shear or translate about the centre, to the nearest pixel, with zeros outside."""
    height, width = images.shape[2:]
    y = torch.arange(height, device=images.device)[None, :, None] - (height - 1) / 2
    x = torch.arange(width, device=images.device)[None, None, :] - (width - 1) / 2
    angle, shear_x, shear_y, right, down = (
        p[:, None, None] for p in (degrees.deg2rad(), shear_x, shear_y, right, down)
    )
    cos = angle.cos()
    sin = angle.sin()
    columns = ((cos * x + ((width - 1) / 2 - right)) + (sin + shear_x) * y).round_()
    rows = ((cos * y + ((height - 1) / 2 - down)) + (shear_y - sin) * x).round_()
    near_columns = columns.clamp(0, width - 1)
    near_rows = rows.clamp(0, height - 1)
    inside = (near_columns == columns) & (near_rows == rows)
    return _take(images, near_columns.add_(near_rows, alpha=width).long(), inside[:, None])


def erase_(images: Tensor, area: Tensor) -> Tensor:
    """In place: blank that share of each image, as a rectangle inside it with a log-uniform aspect."""
    height, width = images.shape[2:]
    pixels = (area * height * width).clamp(min=1e-6)
    # Drawing among the aspects that fit gives what redrawing until one fits would.
    least = (pixels / width**2).log()
    most = (height**2 / pixels).log()
    low, high = (torch.full_like(area, math.log(aspect)).clamp(least, most) for aspect in ASPECTS)
    aspect = between(images, low, high).exp()
    rows = (pixels * aspect).sqrt().round().long()
    columns = (pixels / aspect).sqrt().round().long()
    blank = box(images, up_to(images, height - rows), up_to(images, width - columns), rows, columns)
    return images.mul_(blank.neg_().add_(1))


def cutout(images: Tensor, side: int) -> Tensor:
    """A zero square with a uniform centre, clipped at the border (DeVries and Taylor, 2017)."""
    top, left = (up_to(images, length - 1) - side // 2 for length in images.shape[2:])
    return images * (1 - box(images, top, left, side, side))
