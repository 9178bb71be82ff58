"""A `TextThreat` as the evaluator sees it: which texts are allowed versions of an example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.evaluation.threat import Budget, Threat
from sparring.evaluation.warnings import Caveat
from sparring.files.classes import matched_classes
from sparring_nlp.data.window import Window
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.threat import TextThreat

MOST_PER_TEXT = 1_000_000  # For the attack `exhaustive`.
MOST_IN_ALL = 20_000_000
OFTEN_UNTOUCHED = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class AllowedEdits(Threat):
    """`eps` is the number of edits.

    Attributes:
        attacked: the only class whose texts may change, if there is one.
        window: what the model reads, if that is known. Edits beyond it are allowed, but not worth trying.
    """

    stated: TextThreat
    attacked: int | None
    window: Window | None
    norm: str = "edits"

    @classmethod
    def of(cls, stated: TextThreat, attacked: int | None, window: Window | None) -> Self:
        return cls(stated=stated, attacked=attacked, window=window, eps=stated.edits)

    @property
    def budget(self) -> Budget:
        return Budget(float(self.eps), self.norm, is_whole=True)

    def neighbours(self, batch: Batch, row: int) -> Neighbours:
        is_attacked = self.attacked in (None, int(batch.labels[row]))
        return Neighbours(batch.inputs["text"][row], self.stated, int(self.eps) if is_attacked else 0)

    def within_window(self, batch: Batch, row: int) -> Neighbours:
        """Only the edits that the model could notice."""
        whole = self.neighbours(batch, row)
        if self.window is None or not whole.edits:
            return whole
        return Neighbours(whole.example, self.stated, whole.edits, self.window.spans(whole.example, whole.edits))

    def touches(self, batch: Batch) -> Tensor:
        can_change = [self.neighbours(batch, row).can_change for row in range(len(batch))]
        return torch.tensor(can_change, device=batch.labels.device)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        found = [edits_between(self.neighbours(before, row), text) for row, text in enumerate(after.inputs["text"])]
        return torch.tensor([edits is not None for edits in found], device=before.labels.device)

    def check(self, attacks: Sequence[object], examples: Examples) -> None:
        if "exhaustive" not in attacks:
            return
        total = 0
        counts = (
            self.within_window(batch, row).count()
            for batch in _batches(examples, torch.arange(len(examples)))
            for row in range(len(batch))
        )
        for number, count in enumerate(counts, start=1):
            total += count
            require(
                count <= MOST_PER_TEXT,
                f"The attack exhaustive would try {count:,} versions of text {number}; the limit is "
                f"{MOST_PER_TEXT:,}. Use the attack auto, or fewer edits or kinds.",
            )
            require(
                total <= MOST_IN_ALL,
                f"The attack exhaustive would try {total:,} versions of the first {number:,} texts; "
                f"the limit is {MOST_IN_ALL:,}. Use the attack auto, or fewer texts.",
            )

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        found = []
        if "characters" in self.stated.kinds:
            message = "The kind characters can change the meaning, so some of the broken texts may not be mistakes."
            found.append(Caveat("may-change-meaning", message))
        rows = torch.arange(len(examples))
        if self.attacked is not None:
            rows = rows[examples.labels == self.attacked]
        untouched = sum(int((~self.touches(batch)).sum()) for batch in _batches(examples, rows))
        if OFTEN_UNTOUCHED * len(rows) < untouched < len(rows):
            message = (
                f"{untouched:,} of the {len(rows):,} attacked texts have nothing that these kinds can edit, and count "
                "as robust if they are right. The kind disguises reaches every word."
            )
            found.append(Caveat("little-attack", message))
        return found


def _batches(examples: Examples, rows: Tensor) -> Iterator[Batch]:
    return (examples.batch(some) for some in rows.split(256) if len(some))


def attacked_number(wanted: object, classes: Sequence[str]) -> int | None:
    """The number of the class that a threat names, by its name or by its number."""
    if wanted is None:
        return None
    names = list(classes)
    if str(wanted) in names:
        return names.index(str(wanted))
    try:
        return matched_classes([str(wanted)], names, {}, [[str(number)] for number in range(len(names))])[0]
    except UsageError:
        raise UsageError(f"Unknown attacked class {wanted!r}. Choose from: {', '.join(names[:40])}.") from None
