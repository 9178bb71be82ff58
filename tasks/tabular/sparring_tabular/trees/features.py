"""From a table's cells to the features that a model's trees compare, through the model's own steps and dtypes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from sparring.core.batches import Batch
from sparring_tabular.models.ensemble import Ensemble, ModelInputs
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.pipelines import Shape, Source
from sparring_tabular.trees.scorecards import Scorecard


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
        sources: of the last step's inputs, which are the first features.
        is_single: the steps may compute in float32.
        widened: the integer columns are float64. Otherwise they keep their dtypes, and a cell that does not fit is
            rounded up, so that a search over real values never leaves the user's dtypes.
    """

    classifier: FrameClassifier
    trees: Ensemble
    sources: Sequence[Source]
    is_single: bool
    scorecard: Scorecard | None = None
    widened: bool = False

    def __call__(self, batch: Batch) -> np.ndarray:
        frame = self.frame(batch)
        return self.of(frame, last_inputs(self.classifier, frame))

    def of(self, frame: pd.DataFrame, inputs: ModelInputs) -> np.ndarray:
        """From a frame, and what the steps made of it."""
        features = self.trees.features(inputs)
        if self.scorecard is None:
            return features
        return self.scorecard.features(self.classifier.model.given(frame), features)

    def is_straight(self, features: np.ndarray) -> bool:
        """Whether each of those that are marked is a straight line in its column, or has given way to its bin."""
        sources = [source for source, is_marked in zip(self.sources, features, strict=False) if is_marked]
        return all(source.shape <= Shape.STRAIGHT for source in sources)

    def as_served(self, column: int, values: np.ndarray) -> np.ndarray:
        """Values of one number, as the model gets them."""
        integers = self.classifier.integers
        if self.widened or column not in integers.positions:
            return values
        numbers = np.zeros((len(values), integers.positions.max() + 1))
        numbers[:, column] = values
        return integers.fitted(numbers)[:, column]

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
