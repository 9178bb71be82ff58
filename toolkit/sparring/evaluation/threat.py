"""What an attacker may do to an input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.warnings import Caveat

Judge = Callable[[Tensor, Inputs], Tensor]
"""Maps places in a batch, which may repeat, and a candidate for each, to scores that are above 0 for an evasion."""


@dataclass(frozen=True)
class Budget:
    """A threat's budget as its user counts it. It is in proportion to `eps`.

    Attributes:
        unit: the name of a norm, or a plural such as "pixels".
        is_whole: only whole amounts mean anything.
    """

    amount: float
    unit: str
    is_whole: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Threat(ABC):
    """Says whether a candidate is allowed. `eps` is the budget, and `norm` says how it is measured."""

    eps: float
    norm: str

    @abstractmethod
    def allows(self, before: Batch, after: Batch) -> Tensor:
        """Whether each input of `after` is an allowed version of the same row of `before`."""

    @abstractmethod
    def touches(self, batch: Batch) -> Tensor:
        """False for the examples that certainly cannot change at all."""

    def provable(self, batch: Batch) -> Tensor:
        """False for the examples whose attacker can do more than any verifier covers."""
        return torch.ones_like(batch.labels, dtype=torch.bool)

    def at(self, eps: float) -> Self:
        """The same attacker with another budget."""
        return replace(self, eps=eps)

    @property
    def budget(self) -> Budget:
        """The scale of each example's cheapest evasion. A threat that `at` cannot scale raises `UsageError`."""
        return Budget(self.eps, self.norm)

    def cost(self, before: Batch, after: Batch) -> Tensor | None:
        """The least budget that allows each input of `after`, in the unit of `budget`. None leaves that to `allows`."""
        return None

    def lessened(self, before: Batch, after: Batch, judge: Judge) -> Inputs | None:
        """The evasions in `after`, with what they do not need taken back, if the threat knows how."""
        return None

    def check(self, attacks: Sequence[object], examples: Examples) -> None:  # noqa: B027
        """Refuse, before any work, an attack that would not end on these examples."""

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        """Warnings that the attacker is weaker than the user may think. `robust` marks the unbroken examples."""
        return []
