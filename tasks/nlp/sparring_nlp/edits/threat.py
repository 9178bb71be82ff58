"""A `TextThreat` for the evaluator."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, checksum
from sparring.evaluation.threat import Threat
from sparring.evaluation.warnings import Caveat
from sparring.files.classes import matched_classes
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.threat import KINDS, TextThreat

MOST_PER_TEXT, MOST_IN_ALL = 1_000_000, 20_000_000  # For the attack `exhaustive`.
OFTEN_UNTOUCHED = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class EditThreat(Threat):
    """`eps` is the number of edits, and `attacked` the only class whose texts may change, if there is one."""

    model: TextThreat
    attacked: int | None
    norm: str = "edits"

    @classmethod
    def of(cls, model: TextThreat, classes: Sequence[str]) -> "EditThreat":
        wanted, names = model.attacked_class, list(classes)
        if wanted is None or str(wanted) in names:
            return cls(model=model, attacked=None if wanted is None else names.index(str(wanted)), eps=model.edits)
        try:
            (attacked,) = matched_classes([str(wanted)], names, {}, [[str(at)] for at in range(len(names))])
        except UsageError:
            raise UsageError(f"Unknown attacked class {wanted!r}. Choose from: {', '.join(names[:40])}.") from None
        return cls(model=model, attacked=attacked, eps=model.edits)

    def neighbours(self, batch: Batch, row: int) -> Neighbours:
        is_attacked = self.attacked in (None, int(batch.labels[row]))
        return Neighbours(batch.inputs["text"][row], self.model, int(self.eps) * is_attacked)

    def touches(self, batch: Batch) -> Tensor:
        around = (self.neighbours(batch, row) for row in range(len(batch)))
        return torch.tensor([bool(each.edits and each.sites) for each in around], device=batch.labels.device)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        found = [self.neighbours(before, row).edits_to(text) for row, text in enumerate(after.inputs["text"])]
        return torch.tensor([edits is not None for edits in found], device=before.labels.device)

    def check(self, attacks: Sequence[object], examples: Examples) -> None:
        total = 0
        for rows in torch.arange(len(examples) if "exhaustive" in attacks else 0).split(256):
            batch = examples.batch(rows) if len(rows) else None
            for row in range(len(rows)):
                assert batch is not None
                total += (count := self.neighbours(batch, row).count())
                require(
                    count <= MOST_PER_TEXT,
                    f"The attack exhaustive would try {count:,} versions of text {int(rows[row]) + 1}; the limit is "
                    f"{MOST_PER_TEXT:,}. Use the attack auto, or fewer edits or kinds.",
                )
                require(
                    total <= MOST_IN_ALL,
                    f"The attack exhaustive would try {total:,} versions of the first {int(rows[row]) + 1:,} texts; "
                    f"the limit is {MOST_IN_ALL:,}. Use the attack auto, or fewer texts.",
                )

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        found, labels = [], examples.labels
        if "characters" in self.model.kinds:
            message = "The kind characters can change the meaning, so some of the broken texts may not be mistakes."
            found.append(Caveat("may-change-meaning", message))
        rows = (labels == (labels if self.attacked is None else self.attacked)).nonzero()[:, 0]
        still = sum(int((~self.touches(examples.batch(some))).sum()) for some in rows.split(256) if len(some))
        if OFTEN_UNTOUCHED * len(rows) < still < len(rows):
            message = (
                f"{still:,} of the {len(rows):,} attacked texts have nothing that these kinds can edit, and count as "
                "robust if they are right. The kind disguises reaches every word."
            )
            found.append(Caveat("little-attack", message))
        return found

    def summary(self) -> str:
        return f"{self.eps:g} edit{'s' * (self.eps != 1)} ({', '.join(self.model.kinds)})"

    def describe(self, classes: Sequence[str], columns: Sequence[str]) -> list[str]:
        whose = "each text" if self.attacked is None else f"each “{classes[self.attacked]}” text"
        where = "" if self.model.attacked_text is None else f", in the column {columns[self.model.attacked_text]}"
        return [
            f"The attacker may make {self.eps:g} edit(s) to {whose}{where}, and at most one to a word.",
            f"An edit is {'; or '.join(KINDS[kind] for kind in self.model.kinds)}.",
        ]

    def identity(self, classes: Sequence[str]) -> dict[str, Any]:
        model = self.model
        parts = {
            "edit_kinds": list(model.kinds),
            "synonyms": model.synonyms and checksum([json.dumps(model.synonyms, sort_keys=True).encode()]),
            "attacked_class": None if self.attacked is None else classes[self.attacked],
            "attacked_text": model.attacked_text,
        }
        return {name: part for name, part in parts.items() if part is not None}
