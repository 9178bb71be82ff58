"""What every training method is."""

import math
from dataclasses import dataclass, fields
from typing import ClassVar, Self

from torch import Tensor

from sparring.core.errors import require
from sparring.methods.losses import cross_entropy
from sparring.methods.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class Method:
    """A training method: `attack` finds δ with the model in eval mode, and `loss` scores it in train mode.

    The defaults are those of plain adversarial training, so a subclass overrides only the step that differs.

    Args:
        clean_weight: adds this much of the clean cross-entropy to the loss.
    """

    clean_weight: float = 0.0

    uses_radii: ClassVar[bool] = False
    """True if the method keeps a radius per example, for which batches need data set indices."""
    has_clean_term: ClassVar[bool] = False
    """True if `loss` already holds a clean term, so that no task adds one by default."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if isinstance(value, int | float):
                require(0 <= value < math.inf, f"{type(self).__name__}'s {option.name} must be 0 or more, not {value}.")

    def attack(self, step: TrainingStep) -> Tensor | None:
        """The perturbation to train on, or None for the clean input."""
        return step.maximise(lambda logits: cross_entropy(logits, step.targets))

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        """One loss per example, or their `step.mean`."""
        return cross_entropy(step.logits(delta), step.targets)

    def for_run(self, epochs: int) -> Self:
        """The method with its open defaults settled for a run of this many adversarial epochs."""
        return self
