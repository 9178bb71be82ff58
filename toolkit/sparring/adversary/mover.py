"""What the training adversaries for patches, rotations and shifts share."""

from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from sparring.adversary.domain import Domain
from sparring.adversary.pgd import PGD
from sparring.core.errors import require
from sparring.core.moves import Moves


def masked(delta: Tensor, domain: Domain) -> Tensor:
    """An image that is not attacked stays as it is."""
    return delta if domain.mask is None else delta * (domain.mask != 0)


@dataclass(frozen=True)
class Mover(PGD):
    """An adversary whose δ lies in no ball. A method calls it as it calls `PGD`.

    Args:
        full: its moves at their full size. `eps` says how large they are now.
    """

    full: Moves = field(kw_only=True)

    def __post_init__(self) -> None:
        require(self.steps >= 1, f"An attack needs at least one step, not steps={self.steps}.")
        object.__setattr__(self, "norm", self.full.norm)

    @property
    def moves(self) -> Moves:
        return self.full.at(float(self.eps))

    def scaled(self, factor: Tensor | float) -> Self:
        require(not isinstance(factor, Tensor), f"With {self.full.flags}, examples have no radii of their own.")
        return replace(self, eps=self.eps * factor)

    def strengthened(self) -> Self:
        return replace(self, steps=self.more_steps)
