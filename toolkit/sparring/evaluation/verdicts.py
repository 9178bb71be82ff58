"""What an evaluation records about each example. Every figure and warning is computed from this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from sparring.core.batches import join
from sparring.evaluation.classifier import Inputs


@dataclass
class Verdicts:
    """One row per example, on the CPU.

    A random model has no one answer to an input. Its classes here are those that it gives most often, and an example
    counts in the figures by its share of right answers.
    """

    index: Tensor
    labels: Tensor
    clean: Tensor  # The predicted class.
    attacked: Tensor  # The predicted class at the worst input found.
    robust: Tensor  # Not broken: either proved, or unknown.
    proved: Tensor
    refused: Tensor  # An attack proposed a candidate that the threat does not allow.
    queries: Tensor  # Inputs that the attacks had the model score.
    starved: Tensor  # They had more to ask than the limit on queries allows.
    chances: Tensor  # The label's probability when clean and when attacked, [examples, 2].
    lead: Tensor  # z₁ − z₀ when clean and when attacked, [examples, 2].
    confidence: Tensor  # The predicted class's lead over the next, when clean and when attacked, [examples, 2].
    shares: Tensor  # Of right answers when clean and when attacked, [examples, 2]. It is read where `random` holds.
    unbroken: Tensor  # How much the example counts after each attack in turn, from 0 to 1, [examples, attacks].
    curve: Tensor  # The same at each budget of the curve, [examples, budgets].
    movable: Tensor  # The threat model allows some change.
    flat: Tensor  # Attacked by gradients, all of which were zero.
    misled: Tensor  # Withstood the gradient attacks, with a gradient that finite differences contradict.
    saturated: Tensor  # Withstood them, and they ended on a plateau.
    searched_out: Tensor  # Broken by the gradient-free search alone, in a continuous domain.
    unsteady: Tensor  # Another clean pass gave other logits.
    random: Tensor  # So did the very same call, so the example was attacked and judged over many draws.
    attacks: tuple[str, ...] = ()
    classes: int = 0
    worst: Inputs | None = None  # The worst inputs found, where they are kept.
    columns: dict[str, Tensor] = field(default_factory=dict)  # Further columns of the evidence.
    marks: dict[str, Tensor] = field(default_factory=dict)  # The attacks' own notes. Every batch has the same names.
    evasions: Inputs | None = None  # Of one batch's `broken` examples alone, on their way to a file.

    @property
    def broken(self) -> Tensor:
        """Right when clean, and wrong under attack."""
        return (self.clean == self.labels) & ~self.robust

    @property
    def clean_shares(self) -> Tensor:
        """How much each example counts in the clean figures: 1 or 0, unless the model is random."""
        return torch.where(self.random, self.shares[:, 0], (self.clean == self.labels).double())

    @property
    def robust_shares(self) -> Tensor:
        """The same in the figures under attack."""
        return torch.where(self.random, self.shares[:, 1], self.robust.double())

    @property
    def clean_accuracy(self) -> float:
        return self.clean_shares.sum().item() / len(self.labels)

    @property
    def robust_accuracy(self) -> float:
        return self.robust_shares.sum().item() / len(self.labels)

    @classmethod
    def joined(cls, parts: Sequence["Verdicts"]) -> "Verdicts":
        """The rows of several batches, in the order of the data set."""
        first = parts[0]
        order = torch.cat([part.index for part in parts]).argsort()
        names = [each.name for each in fields(cls) if each.type is Tensor]
        columns: dict[str, Any] = {name: torch.cat([getattr(part, name) for part in parts])[order] for name in names}
        kept = [part.worst for part in parts if part.worst]
        worst = {name: join([each[name] for each in kept])[order] for name in kept[0]} if kept else None
        further = {name: torch.cat([part.columns[name] for part in parts])[order] for name in first.columns}
        marks = {name: torch.cat([part.marks[name] for part in parts])[order] for name in first.marks}
        return cls(**columns, attacks=first.attacks, classes=first.classes, worst=worst, columns=further, marks=marks)


def check_consistent(unbroken: Tensor, proved: Tensor) -> None:
    if (proved & ~unbroken).any():
        raise RuntimeError(
            "An example is both proved robust and broken, so no figure can be given. Unless the model answers "
            "differently from call to call, this is a fault in Sparring: please report it."
        )
