"""A saved table model's model.json: what it needs to read rows, and the threat that it was trained against."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sparring.core import console
from sparring.core.decision import Decision
from sparring.files.layout import FileLayout
from sparring.storage.decision import read_decision
from sparring.storage.migrations import read_stored
from sparring.storage.writing import FORMAT_VERSION, damaged, write_json
from sparring_tabular.data.datasets import Label, read_like
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel

CARD = "model.json"


@dataclass(frozen=True, kw_only=True)
class Card:
    """The entries that every table model has.

    Attributes:
        budget_eps: the ε at which the threat model's own budgets hold.
    """

    classes: list[str]
    positive: int
    schema: Schema
    label: Label
    threat: ThreatModel
    budget_eps: float

    @classmethod
    def read(cls, folder: Path) -> "Card":
        stored = read_entries(folder, "classes", "positive", "schema", "label", "threat", "budget_eps")
        try:
            return cls(
                classes=stored["classes"],
                positive=stored["positive"],
                schema=Schema.from_dict(stored["schema"]),
                label=Label(**stored["label"]),
                threat=ThreatModel(**stored["threat"]),
                budget_eps=stored["budget_eps"],
            )
        except (KeyError, TypeError) as error:
            raise damaged(folder / CARD, error) from error

    def write(self, folder: Path, own: dict[str, Any]) -> None:
        """`own` has the further entries of this kind of model."""
        shared = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "positive": self.positive,
            "schema": self.schema.to_dict(),
            "label": self.label._asdict(),
            "threat": self.threat.to_dict(),
            "budget_eps": self.budget_eps,
        }
        write_json(folder / CARD, shared | own)

    def decision(self, threshold: float | None = None) -> Decision:
        return Decision(self.classes, self.positive).at(threshold)

    def saved_decision(self, folder: Path) -> Decision:
        return read_decision(folder, self.classes).about(self.positive)

    def cells_of(self, source: Path, layout: FileLayout) -> dict[str, Tensor]:
        """The rows of a file to predict."""

        def note(text: str) -> None:
            console.say(f"Note: {text}")

        frame, _ = read_like(self.schema, self.label, source, layout, note, labelled=False)
        return self.schema.read(frame, note)

    def classes_as_written(self) -> np.ndarray:
        """As pandas would read them from the file: integers, booleans or text."""
        names = self.classes
        if all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names):
            return np.array([int(name) for name in names])
        if [name.casefold() for name in names] == ["false", "true"]:
            return np.array([False, True])
        return np.array(names, dtype=object)


def read_entries(folder: Path, *keys: str) -> dict[str, Any]:
    """The file as JSON, which must have these keys."""
    return read_stored(folder / CARD, *keys)
