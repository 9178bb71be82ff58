"""What an attacker may do to an input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation.warnings import Caveat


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

    def at(self, eps: float) -> Self:
        """The same attacker with another budget."""
        return replace(self, eps=eps)

    def check(self, attacks: Sequence[object], examples: Examples) -> None:  # noqa: B027
        """Refuse, before any work, an attack that would not end on these examples."""

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        """Warnings that the attacker is weaker than the user may think. `robust` marks the unbroken examples."""
        return []
