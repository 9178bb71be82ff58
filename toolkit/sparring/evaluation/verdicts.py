"""What an evaluation records about each example. Every figure and warning is computed from this."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from sparring.core.batches import join


@dataclass
class Verdicts:
    """One row per example, on the CPU."""

    index: Tensor
    labels: Tensor
    clean: Tensor  # The predicted class.
    attacked: Tensor  # The predicted class at the worst input found.
    robust: Tensor  # Not broken: either proved, or unknown.
    proved: Tensor
    refused: Tensor  # An attack proposed a candidate that the threat does not allow.
    queries: Tensor  # Inputs that a search had scored.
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
    worst: dict[str, Any] | None = None  # The worst inputs found, where they are kept.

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
        kept = [part.worst for part in parts if part.worst]
        worst = {name: join([each[name] for each in kept])[order] for name in kept[0]} if kept else None
        return cls(**columns, attacks=parts[0].attacks, classes=parts[0].classes, worst=worst)


def check_consistent(unbroken: Tensor, proved: Tensor) -> None:
    if (proved & ~unbroken).any():
        raise RuntimeError(
            "An example is both proved robust and broken, so no figure can be given. Unless the model answers "
            "differently from call to call, this is a fault in Sparring: please report it."
        )
