"""From a table's cells to the features that a model's trees compare, through the model's own steps and dtypes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from sparring.core.batches import Batch
from sparring_tabular.models.ensemble import Ensemble, ModelInputs
from sparring_tabular.models.foreign import FrameClassifier


def with_cells(
    batch: Batch, rows: np.ndarray, numbers: np.ndarray | None = None, codes: np.ndarray | None = None
) -> Batch:
    """Those rows of a batch, with other cells."""
    chosen = batch.select(torch.from_numpy(rows).to(batch.labels.device))
    cells = {"numbers": numbers, "codes": codes}
    changed = {name: torch.from_numpy(part) for name, part in cells.items() if part is not None}
    return replace(chosen, inputs=chosen.inputs | changed)


def last_inputs(classifier: FrameClassifier, frame: pd.DataFrame) -> ModelInputs:
    """What the model's last step is called with, for these rows of the table."""
    inputs = classifier.model.given(frame)
    for step in classifier.model.model.steps:
        inputs = step.transform(inputs)
    return inputs


@dataclass(frozen=True)
class FeatureMap:
    """Gives a batch's features, [rows, features], for rows that are served in one form: see `IntegerColumns`.

    Attributes:
        widened: the integer columns are float64. Otherwise they keep their dtypes, and a cell that does not fit is
            rounded up, so that a search over real values never leaves the user's dtypes.
    """

    classifier: FrameClassifier
    trees: Ensemble
    widened: bool = False

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.trees.features(self.inputs(batch))

    def inputs(self, batch: Batch) -> ModelInputs:
        return last_inputs(self.classifier, self.frame(batch))

    def frame(self, batch: Batch) -> pd.DataFrame:
        if self.widened:
            return self.classifier.integers.widened(self.classifier.frame_of(batch))
        return self.classifier.frame_of(self.fitted(batch))

    def fitted(self, batch: Batch) -> Batch:
        """With cells that fit the user's dtypes."""
        numbers = self.classifier.integers.fitted(batch.inputs["numbers"].numpy())
        return replace(batch, inputs=batch.inputs | {"numbers": torch.from_numpy(numbers)})
