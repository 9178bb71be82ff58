"""The model under test, as the evaluator sees it: inputs in, a decision out."""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.evaluation.detection import allowed_false_positives

Inputs = dict[str, Any]
"""Some of a batch's named inputs, with one row for each candidate."""
LEAST_PROBABILITY = 1e-300
ROUNDING = 1e-5  # How far an example's log-odds may differ from one batch to another.


class Classifier(ABC):
    """Scores concrete inputs, such as pixels, strings or table rows. It owns its preprocessing and its threshold.

    Attributes:
        offers: what an attack may use besides the scores, such as "gradients".
        classes: the names of its outputs, if they have any.
        positive: with two classes, the one that is flagged.
        threshold: an input is flagged if that class's probability is above this. None takes the likeliest class.
    """

    offers: frozenset[str] = frozenset()
    classes: list[str] | None = None
    positive = 1
    threshold: float | None = None

    @abstractmethod
    def scores(self, batch: Batch) -> Tensor:
        """Float32 logits, [examples, classes], before any threshold."""

    def logits(self, batch: Batch) -> Tensor:
        """Logits whose largest is the decision."""
        return self.decided(self.scores(batch))

    def decided(self, scores: Tensor) -> Tensor:
        """The scores, shifted by the threshold."""
        if self.threshold is None:
            return scores
        flagged, other = scores[:, self.positive] - log_odds(self.threshold), scores[:, 1 - self.positive]
        flagged = flagged - (flagged == other) * 1e-6 * (1 + other.detach().abs())  # A tie is not above.
        return torch.stack([other, flagged] if self.positive else [flagged, other], dim=1)

    def passing_thresholds(self, batch: Batch) -> Tensor:
        """The lowest threshold that leaves each example unflagged, allowing for rounding in another batch."""
        scores = self.scores(batch).cpu().double()
        lead = scores[:, self.positive] - scores[:, 1 - self.positive]
        return (lead + ROUNDING * (1 + lead.abs())).sigmoid()

    def threshold_at(self, rate: float, examples: Examples, batch_size: int, device: torch.device) -> float:
        """The lowest threshold that flags at most this share of the examples that are not positive."""
        rows = (examples.labels != self.positive).nonzero()[:, 0]
        require(len(rows), "A false-positive rate needs examples of the negative class. Add some, or give a threshold.")
        with self.running(device), torch.no_grad():
            parts = [self.passing_thresholds(examples.batch(some).to(device)) for some in rows.split(batch_size)]
        return float(torch.cat(parts).sort(descending=True).values[allowed_false_positives(rate, len(rows))])

    def running(self, device: torch.device) -> AbstractContextManager[object]:
        """The context in which it is called."""
        return nullcontext()

    def operations(self, batch: Batch) -> float:
        """Roughly, the arithmetic that one example takes."""
        return 1e5

    def raw(self, batch: Batch) -> Any:
        """The inputs as the model's owner has them: a tensor, a DataFrame or a list of strings."""
        raise UsageError("An attack of your own needs inputs that can be written down: pixels, rows or real text.")

    def read(self, raw: Any, batch: Batch) -> Inputs:
        """The inverse of `raw`, for changed versions of that batch's inputs."""
        raise NotImplementedError


class ProbabilityClassifier(Classifier):
    """A model that offers only probabilities. Its decision is taken on those, with no rounding in between."""

    @abstractmethod
    def probabilities(self, batch: Batch) -> np.ndarray:
        """[examples, classes]."""

    def scores(self, batch: Batch) -> Tensor:
        logs = torch.from_numpy(np.array(self.probabilities(batch), float)).clamp(min=LEAST_PROBABILITY).log()
        return (logs - logs.amax(1, keepdim=True)).to(batch.labels.device, torch.float32)

    def logits(self, batch: Batch) -> Tensor:
        if len(self.classes or ()) != 2:
            return self.scores(batch)
        chances, threshold = torch.from_numpy(np.array(self.probabilities(batch), float)), self.threshold
        chance, threshold = chances[:, self.positive], 0.5 if threshold is None else threshold
        logs = chances.clamp(min=LEAST_PROBABILITY).log()
        lead = logs[:, self.positive] - logs[:, 1 - self.positive] - log_odds(threshold)
        lead = torch.where(chance > threshold, lead.clamp(min=1e-20), lead.clamp(max=-1e-20))
        lead = lead.to(batch.labels.device, torch.float32)
        return torch.stack([0 * lead, lead] if self.positive else [lead, 0 * lead], dim=1)

    def passing_thresholds(self, batch: Batch) -> Tensor:
        chance = torch.from_numpy(np.array(self.probabilities(batch)[:, self.positive], float))
        return chance + ROUNDING * chance * (1 - chance)


def log_odds(probability: float) -> float:
    probability = min(max(probability, LEAST_PROBABILITY), 1 - 2**-53)
    return math.log(probability) - math.log1p(-probability)


def checked_probabilities(values: Any, rows: int, classes: int | None) -> np.ndarray:
    """A foreign model's answer as [rows, classes]. One number for each row is the second class's probability."""
    values = np.asarray(values, float)
    if values.shape in ((rows,), (rows, 1)):
        values = np.stack([1 - values.ravel(), values.ravel()], axis=1)
    require(
        values.ndim == 2 and len(values) == rows and classes in (None, values.shape[1]),
        f"The model gave an array of shape {values.shape} for {rows} rows. It must give a probability for each "
        f"{'class' if classes is None else f'of {classes} classes'}.",
    )
    require(
        not ((values < -1e-6) | (values > 1 + 1e-6)).any(),
        "The model's scores are not probabilities: some lie outside 0 to 1. Add a softmax, or calibrate it.",
    )
    return values
