"""What the text scripts share: the guard in front of the model, if the run has one."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sparring.core.served import ServedModel
from sparring_nlp.guard.screen import Reader, Screen, checked_texts

SCREEN = "guard.json"


class ServedFilter(ServedModel):
    """A subclass sets `reader`."""

    reader: Reader

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.screen = Screen(**json.loads((folder / SCREEN).read_bytes())) if self.details["is_guarded"] else None

    def predict_proba(self, raw: Iterable[str]) -> np.ndarray:
        if self.screen is not None:
            return self.screen.probabilities(raw, self.reader)
        texts = checked_texts(raw)
        return self.reader.probabilities(texts) if texts else np.empty((0, len(self.classes)))
