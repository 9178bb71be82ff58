"""The model under test, as the evaluator sees it: inputs in, a decision out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.decision import LEAST_PROBABILITY, Decision
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples

Inputs = dict[str, Any]
"""Some of a batch's named inputs, with one row for each candidate."""
LEAST_LEAD = 1e-20  # What the class that is given leads by, at least.
GUIDING_DRAWS = 10  # Of a random model, for each step of an attack,
CONFIRMING_DRAWS = 100  # and for judging what it found.


class Classifier(ABC):
    """Scores concrete inputs, such as pixels, strings or table rows. It owns its preprocessing and its decision.

    Attributes:
        offers: what an attack may use besides the scores, such as "gradients".
        decision: its classes, and how its scores become one of them.
        is_random: the evaluator sets this while it attacks a model that draws anew at each call.
        at_once: without gradients, how many examples are attacked together in some seconds. An audit saves its work,
            and reports its progress, after so many.
    """

    offers: frozenset[str] = frozenset()
    decision: Decision = Decision()
    is_random = False
    at_once = 128

    @abstractmethod
    def scores(self, batch: Batch) -> Tensor:
        """Float32 logits, [examples, classes], before any threshold."""

    def probabilities(self, batch: Batch) -> np.ndarray:
        """[examples, classes]."""
        return self.scores(batch).detach().cpu().double().softmax(1).numpy()

    def predicted(self, batch: Batch) -> np.ndarray:
        """The class numbers that the model's own `predict` gives. It is asked where `decision.by_predict` holds."""
        raise NotImplementedError

    def logits(self, batch: Batch) -> Tensor:
        """Logits whose largest is the decision. A random model's are a mean over a few draws."""
        return self._mean(lambda: self.logits_of_one_call(batch), GUIDING_DRAWS)

    def confirmed_logits(self, batch: Batch) -> Tensor:
        """The same over many draws, for choosing between candidates."""
        return self.confirmed(lambda: self.logits_of_one_call(batch))

    def confirmed(self, call: Callable[[], Tensor]) -> Tensor:
        return self._mean(call, CONFIRMING_DRAWS)

    def _mean(self, call: Callable[[], Tensor], draws: int) -> Tensor:
        return torch.stack([call() for _ in range(draws)]).mean(0) if self.is_random else call()

    def logits_of_one_call(self, batch: Batch) -> Tensor:
        scores = self.scores(batch)
        if self.decision.by_predict:
            return _led_by(scores, torch.as_tensor(self.predicted(batch), device=scores.device))
        return self.decided(scores)

    def decided(self, scores: Tensor) -> Tensor:
        """The scores, shifted by the threshold. A tie is broken as the decision says."""
        decision = self.decision
        if decision.threshold is None:
            return scores
        first = scores[:, 0]
        second = scores[:, 1] - decision.boundary
        nudge = (second == first) * 1e-6 * (1 + first.detach().abs())
        second = second + nudge if decision.tie_winner == 1 else second - nudge
        return torch.stack([first, second], dim=1)

    def chances(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The labels' probabilities, on the CPU, from its own `logits`: the inverse of the decision, with no call."""
        scores = logits.detach().cpu().double()
        if self.decision.by_predict:
            lead, chosen = scores.max(1, keepdim=True)
            scores = scores.scatter(1, chosen, lead + (-(-lead).expm1()).log())  # The inverse of softplus.
        elif self.decision.threshold is not None:
            scores = scores + torch.tensor([0.0, self.decision.boundary], dtype=torch.float64)
        return scores.softmax(1).gather(1, labels.cpu()[:, None])[:, 0]

    def decision_at(self, rate: float, examples: Examples, batch_size: int, device: torch.device) -> Decision:
        """Its decision, with the lowest threshold that flags at most this share of the negative examples."""
        self.decision.require_two_classes()
        rows = (examples.labels != self.decision.positive).nonzero()[:, 0]
        negatives = [np.empty((0, 2))]
        with self.running(device), torch.no_grad():
            for first in range(0, len(rows), batch_size):
                negatives.append(self.probabilities(examples.batch(rows[first : first + batch_size]).to(device)))
        return self.decision.at_rate(rate, np.concatenate(negatives))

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
        logs = _logarithms(self.probabilities(batch))
        return (logs - logs.amax(1, keepdim=True)).to(batch.labels.device, torch.float32)

    def logits_of_one_call(self, batch: Batch) -> Tensor:
        decision = self.decision
        if decision.by_predict or len(decision.classes) != 2:
            return super().logits_of_one_call(batch)
        chances = self.probabilities(batch)
        logs = _logarithms(chances)
        lead = logs[:, 1] - logs[:, 0] - decision.boundary
        is_second = torch.from_numpy(decision.labels(chances) == 1)
        lead = torch.where(is_second, lead.clamp(min=LEAST_LEAD), lead.clamp(max=-LEAST_LEAD))
        return torch.stack([0 * lead, lead], dim=1).to(batch.labels.device, torch.float32)


def _logarithms(probabilities: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(probabilities, float)).clamp(min=LEAST_PROBABILITY).log()


def _led_by(scores: Tensor, predicted: Tensor) -> Tensor:
    """Logits in which the predicted class leads, and by more where the scores favour it, so they guide a search."""
    chosen = torch.nn.functional.one_hot(predicted.long(), scores.shape[1]).bool()
    relative = scores - scores.masked_fill(chosen, -torch.inf).amax(1, keepdim=True)
    return torch.where(chosen, torch.nn.functional.softplus(relative).clamp(min=LEAST_LEAD), relative)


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
