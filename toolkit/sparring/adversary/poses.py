"""Rotations and shifts (Engstrom et al., 2019).

A pose is (degrees, pixels right, pixels down). The image is turned about its centre and then shifted, with bilinear
interpolation. What comes in from outside is at the lower bound, which is black.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.domain import Domain
from sparring.adversary.mover import Mover, masked
from sparring.adversary.pgd import LossOfDelta, Worst
from sparring.core.moves import Moves

# The most steps to each side of 0 in the grid:
ANGLES_BESIDE_SHIFTS = 15
SHIFTS_BESIDE_ANGLES = 4
SHIFTS_ALONE = 16


def _axis(limit: float | None, most_steps: float = math.inf, further: Iterable[float] = ()) -> Tensor:
    """Whole numbers up to the limit either way, evenly thinned if there are too many; the limit; and those further."""
    limit = limit or 0
    stride = max(1, math.ceil(limit / most_steps))
    values = torch.tensor([*range(0, math.floor(limit) + 1, stride), limit, *further], dtype=torch.float32)
    return torch.cat([-values, values]).unique()


def _product(angles: Tensor, shifts: Tensor) -> Tensor:
    """The farthest poses come first, as they break the most."""
    poses = torch.cartesian_prod(angles, shifts, shifts)
    distance = (poses / poses.amax(0).clamp(min=1e-9)).square().sum(1)
    return poses[distance.argsort(descending=True, stable=True)]


def grid(moves: Moves) -> Tensor:
    """The poses that an attack tries, [poses, 3]."""
    if not (moves.rotate and moves.shift):
        return _product(_axis(moves.rotate), _axis(moves.shift, SHIFTS_ALONE))
    # With half the limit, it holds the five shifts of Engstrom et al. One between two pixels also blurs the image.
    shifts = _axis(moves.shift, SHIFTS_BESIDE_ANGLES, [moves.shift / 2])
    return _product(_axis(moves.rotate, ANGLES_BESIDE_SHIFTS), shifts)


def lattice(moves: Moves) -> Tensor:
    """Every pose of the grid, and of the grid at any smaller whole limits."""
    shift = moves.shift or 0
    halves = [limit / 2 for limit in (*range(math.ceil(shift)), shift)] if moves.rotate else []
    return _product(_axis(moves.rotate), _axis(shift, further=halves))


def posed_pixels(images: Tensor, poses: Tensor, pixels: Tensor, black: Tensor | float | None) -> Tensor:
    """Some pixels of the images in some poses, [examples, channels, poses, pixels].

    Args:
        poses: [examples or 1, poses, 3].
        pixels: positions in a flattened image.
    """
    height, width = images.shape[2:]
    degrees, right, down = poses[..., None].unbind(2)
    x = pixels % width - (width - 1) / 2 - right
    y = pixels // width - (height - 1) / 2 - down
    cos = degrees.deg2rad().cos()
    sin = degrees.deg2rad().sin()
    sources = torch.stack([(cos * x - sin * y) * (2 / width), (sin * x + cos * y) * (2 / height)], dim=-1)
    sources = sources.expand(len(images), -1, -1, -1)
    fill = _by_channel(black, images)
    return functional.grid_sample(images.float() - fill, sources, align_corners=False) + fill


def _by_channel(black: Tensor | float | None, images: Tensor) -> Tensor | float:
    if not isinstance(black, Tensor):
        return black or 0.0
    return black.expand(1, *images.shape[1:]).amin((2, 3), keepdim=True)


def posed(domain: Domain, poses: Tensor) -> Tensor:
    """Each image in each of its poses, [examples, poses, channels, height, width], within the domain's bounds."""
    images = domain.origin.detach()
    pixels = torch.arange(images.shape[2:].numel(), device=images.device)
    moved = posed_pixels(images, poses, pixels, domain.lower).transpose(1, 2).unflatten(3, images.shape[2:])
    if domain.lower is not None and domain.upper is not None:
        moved = moved.clamp(min=domain.lower).clamp(max=domain.upper)  # Against rounding.
    return moved.to(images.dtype)


@dataclass(frozen=True)
class PoseAdversary(Mover):
    """For training: the worst of `steps` poses that are drawn from the grid. Engstrom et al. take the worst of 10."""

    @torch.no_grad()
    def __call__(self, loss_of_delta: LossOfDelta, domain: Domain, *, start: Tensor | None = None) -> Tensor:
        images = domain.origin.detach()
        poses = grid(self.moves).to(images.device)
        worst = Worst()
        for _ in range(self.steps):
            drawn = poses[torch.randint(len(poses), (len(images), 1), device=images.device)]
            delta = (posed(domain, drawn)[:, 0] - images).float()
            chosen = worst.offer(delta, loss_of_delta(delta))
        return masked(chosen, domain)
