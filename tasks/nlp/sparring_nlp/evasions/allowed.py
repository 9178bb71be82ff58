"""A `TextThreat` with evasions, as the evaluator sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.evasions.frames import Message
from sparring_nlp.evasions.kinds import Evasion


@dataclass(frozen=True, eq=False, kw_only=True)
class AllowedMessages(AllowedEdits):
    """Up to `eps` edits, and at most one evasion."""

    evasions: Sequence[Evasion] = ()

    def message(self, batch: Batch, row: int) -> Message:
        return Message.of(batch.inputs["text"][row], self.stated.attacked_text)

    def evasion_behind(self, before: Batch, row: int, other: Example) -> Evasion | None:
        """The first kind that turns that example into the other one."""
        message = self.message(before, row)
        if int(before.labels[row]) != self.attacked or len(fields_of(other)) != len(fields_of(message.example)):
            return None
        around = self.neighbours(before, row)
        return next((evasion for evasion in self.evasions if evasion.gives(around, message, other)), None)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        def is_allowed(row: int, other: Example) -> bool:
            by_edits_alone = edits_between(self.neighbours(before, row), other) is not None
            return by_edits_alone or self.evasion_behind(before, row, other) is not None

        found = [is_allowed(row, other) for row, other in enumerate(after.inputs["text"])]
        return torch.tensor(found, device=before.labels.device)

    def touches(self, batch: Batch) -> Tensor:
        if self.attacked is None or not self.evasions:
            return super().touches(batch)
        return batch.labels == self.attacked

    def check(self, attacks: Sequence[object], examples: Examples) -> None:
        require(
            not (self.evasions and "exhaustive" in attacks),
            "The attack exhaustive tries every text, and evasions have no end. State only edits, as with --edits 1 "
            "--evasions none; or use the attack auto.",
        )
        super().check(attacks, examples)
