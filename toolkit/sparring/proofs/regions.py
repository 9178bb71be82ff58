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
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: part[rows] for name, part in parts.items() if isinstance(part, Tensor)})

    def box(self) -> tuple[Tensor, Tensor]:
        return self.origin - self.down, self.origin + self.up

    def minimum(self, coefficients: Tensor) -> Tensor:
        """Of linear functions, [examples or 1, functions, elements], as [examples, functions]."""
        origin, down, up = (part.flatten(1) for part in (self.origin, self.down, self.up))
        if self.axes is None:
            return dot(coefficients, origin + (up - down) / 2) - dot(coefficients.abs(), (up + down) / 2)
        rising, falling, axes = coefficients.clamp(min=0), -coefficients.clamp(max=0), self.axes.flatten(1)
        boxed, free = (dot(rising, down * part) + dot(falling, up * part) for part in (axes > 0, axes == 0))
        squares = dot(rising.square(), axes.square() * (down > 0)) + dot(falling.square(), axes.square() * (up > 0))
        return dot(coefficients, origin) - free - torch.minimum(boxed, (squares + 1e-30).sqrt())

    def widened(self) -> Self:
        """By more than the rounding that the evaluator allows in a candidate."""
        slack = 2e-5 * (self.up + self.down) + 2**-22 * self.origin.abs() * (self.up + self.down > 0)
        axes = None if self.axes is None else self.axes * (1 + 1e-4)
        return replace(self, down=self.down + slack * (self.down > 0), up=self.up + slack * (self.up > 0), axes=axes)


def dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """[examples or 1, functions, elements] with [examples, elements]."""
    return values @ coefficients[0].T if len(coefficients) == 1 else (values[:, None] @ coefficients.mT)[:, 0]


@singledispatch
def region_of(adapter: Adapter, batch: Batch, eps: float, norm: str) -> Region:
    """An adapter whose domain is more than a ball within bounds registers its own."""
    domain = adapter.domain(batch)
    require(type(domain) is Domain, f"There are no proofs for the inputs of a {type(adapter).__name__}.")
    origin = domain.origin.detach().float().contiguous()
    reach = torch.full_like(origin, eps) * (1 if domain.scale is None else domain.scale)
    reach = reach if domain.mask is None else reach * (domain.mask != 0)
    down = reach if domain.lower is None else (origin - domain.lower).clamp(min=0).minimum(reach)
    up = reach if domain.upper is None else (domain.upper - origin).clamp(min=0).minimum(reach)
    return Region(origin=origin, down=down, up=up, axes=reach if norm == "l2" else None)
