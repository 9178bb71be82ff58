"""A set that holds every input that the attacker can reach, and over which a linear function is easy to minimise."""

from dataclasses import dataclass, fields, replace
from functools import singledispatch
from typing import Self

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.domain import Domain
from sparring.core.batches import Batch
from sparring.core.errors import require

TINY = 1e-30  # Under a root, it keeps the gradient finite at 0.


@dataclass(frozen=True, eq=False, kw_only=True)
class Region:
    """Each element may fall by `down` and rise by `up`. Every tensor has a row for each example.

    Args:
        axes: under L2, the move also lies in the ellipsoid with these half-axes. Where one is 0, only the box holds.
    """

    origin: Tensor
    down: Tensor
    up: Tensor
    axes: Tensor | None = None

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: part[rows] for name, part in parts.items() if isinstance(part, Tensor)})

    @property
    def is_box(self) -> bool:
        """Whether `box` gives exactly this set. A subclass has moves of its own."""
        return type(self) is Region and self.axes is None

    @property
    def is_within_ellipsoid(self) -> bool:
        """Whether the ellipsoid holds every move."""
        if type(self) is not Region or self.axes is None:
            return False
        moves_outside = (self.axes == 0) & (self.up + self.down > 0)
        return not moves_outside.any()

    def box(self) -> tuple[Tensor, Tensor]:
        """Each element's least and greatest value."""
        return self.origin - self.down, self.origin + self.up

    def minimum(self, coefficients: Tensor) -> Tensor:
        """A lower bound on linear functions, [examples or 1, functions, elements], as [examples, functions]."""
        origin = self.origin.flatten(1)
        down = self.down.flatten(1)
        up = self.up.flatten(1)
        if self.axes is None:
            centre = origin + (up - down) / 2
            radius = (up + down) / 2
            return dot(coefficients, centre) - dot(coefficients.abs(), radius)

        # A function falls where an element with a positive coefficient goes down, or one with a negative one goes up.
        positive = coefficients.clamp(min=0)
        negative = -coefficients.clamp(max=0)
        axes = self.axes.flatten(1)

        def fall_in_box(elements: Tensor) -> Tensor:
            return dot(positive, down * elements) + dot(negative, up * elements)

        # By Cauchy and Schwarz, within the ellipsoid it falls by at most the length of coefficients × axes.
        squares = dot(positive.square(), axes.square() * (down > 0)) + dot(negative.square(), axes.square() * (up > 0))
        fall_in_ellipsoid = (squares + TINY).sqrt()
        fall_in_both = torch.minimum(fall_in_box(axes > 0), fall_in_ellipsoid)
        return dot(coefficients, origin) - fall_in_box(axes == 0) - fall_in_both

    def widened(self) -> Self:
        """By more than the rounding that the evaluator allows in a candidate."""
        span = self.up + self.down
        slack = 2e-5 * span + 2**-22 * self.origin.abs() * (span > 0)
        return replace(
            self,
            down=self.down + slack * (self.down > 0),
            up=self.up + slack * (self.up > 0),
            axes=None if self.axes is None else self.axes * (1 + 1e-4),
        )


def dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """[examples or 1, functions, elements] with [examples, elements], as [examples, functions]."""
    if len(coefficients) == 1:
        return values @ coefficients[0].T
    return (values[:, None] @ coefficients.mT)[:, 0]


@singledispatch
def region_of(adapter: Adapter, batch: Batch, eps: float, norm: str) -> Region:
    """An adapter whose domain is more than a ball within bounds registers its own."""
    domain = adapter.domain(batch)
    require(type(domain) is Domain, f"There are no proofs for the inputs of a {type(adapter).__name__}.")
    origin = domain.origin.detach().float().contiguous()
    reach = torch.full_like(origin, eps)
    if domain.scale is not None:
        reach = reach * domain.scale
    if domain.mask is not None:
        reach = reach * (domain.mask != 0)
    down = reach if domain.lower is None else (origin - domain.lower).clamp(min=0).minimum(reach)
    up = reach if domain.upper is None else (domain.upper - origin).clamp(min=0).minimum(reach)
    return Region(origin=origin, down=down, up=up, axes=reach if norm == "l2" else None)
