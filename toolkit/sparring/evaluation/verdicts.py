"""What an evaluation records about each example. Every figure and warning is computed from this."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor


@dataclass
class Verdicts:
    """One row per example, on the CPU."""

    index: Tensor
    labels: Tensor
    clean: Tensor  # The predicted class.
    attacked: Tensor  # The predicted class at the worst input found.
    robust: Tensor
    lead: Tensor  # z₁ − z₀ when clean and when attacked, [examples, 2].
    unbroken: Tensor  # After each attack in turn, [examples, attacks].
    movable: Tensor  # The threat model allows some change.
    flat: Tensor  # Attacked by gradients, all of which were zero.
    misled: Tensor  # Withstood the gradient attacks, with a gradient that finite differences contradict.
    saturated: Tensor  # Withstood them, and they ended on a plateau.
    searched_out: Tensor  # Broken by the gradient-free search alone, in a continuous domain.
    unsteady: Tensor  # Another clean pass gave other logits.
    curve: Tensor  # Unbroken at each budget of the curve, [examples, budgets].
    attacks: tuple[str, ...] = ()
    classes: int = 0

    @property
    def clean_accuracy(self) -> float:
        return (self.clean == self.labels).sum().item() / len(self.labels)

    @property
    def robust_accuracy(self) -> float:
        return self.robust.sum().item() / len(self.labels)

    @classmethod
    def joined(cls, parts: Sequence["Verdicts"]) -> "Verdicts":
        order = torch.cat([part.index for part in parts]).argsort()
        names = [field.name for field in fields(cls) if field.type is Tensor]
        columns = {name: torch.cat([getattr(part, name) for part in parts])[order] for name in names}
        return cls(**columns, attacks=parts[0].attacks, classes=parts[0].classes)
