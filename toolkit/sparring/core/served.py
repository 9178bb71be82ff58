"""What every exported `serve.py` builds on. An export holds a copy of this module."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparring.core.decision import Decision, Threshold

SERVED = "served.json"


class ServedFacts(NamedTuple):
    """What an exported folder says about its model."""

    decision: Decision
    details: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "ServedFacts":
        stored = json.loads((folder / SERVED).read_bytes())
        decided = stored["decision"]
        threshold = decided["threshold"] and Threshold(**decided["threshold"])
        return cls(Decision(**decided | {"threshold": threshold}), stored["details"])


class ServedModel(ABC):
    """A model that takes raw inputs, and decides as it did when it was measured.

    Attributes:
        classes: the names of the columns of `predict_proba`.
        threshold: of two classes, the probability of `positive_class` at which the answer changes. None if the
            likeliest class is given.
        details: whatever else the task stored for its `serve.py`.
    """

    def __init__(self, folder: Path) -> None:
        facts = ServedFacts.read(folder)
        self.decision = facts.decision
        self.classes = list(self.decision.classes)
        self.positive_class = self.classes[self.decision.positive] if len(self.classes) == 2 else None
        self.threshold = self.decision.stated_threshold
        self.details = facts.details

    @abstractmethod
    def predict_proba(self, raw: Any) -> np.ndarray:
        """A row for each input, and a column for each of `classes`."""

    def predict(self, raw: Any) -> list[str]:
        """The name of each input's class."""
        return [self.classes[label] for label in self.decision.labels(self.predict_proba(raw))]
