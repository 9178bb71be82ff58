"""Models that do not give one input one answer: how they are found out, and how their answers are counted."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.classifier import CONFIRMING_DRAWS, Classifier
from sparring.runtime.seeds import seeded

REPEATS = 24  # A coin tossed per call shows itself in all but one of ten million evaluations.
REPEATS_IF_IT_DRAWS = 400  # For a rarer event, in a model that is seen to draw random numbers.


@dataclass(frozen=True)
class Steadiness:
    unsteady: Tensor
    """For each example, whether another clean pass gave other logits."""
    is_random: bool
    """The very same call gives other logits. Otherwise an unsteady model only depends on the rest of its batch."""


def steadiness(classifier: Classifier, batch: Batch, clean: Tensor, *, thoroughly: bool) -> Steadiness:
    """Whether the logits are `clean` again in a smaller batch; and `thoroughly`, on each of many calls."""
    tolerance = 1e-3 * clean.std(1) + 1e-5 * (1 + clean.abs().amax(1))
    unsteady = torch.zeros_like(batch.labels, dtype=torch.bool)

    def changed(count: int) -> Tensor:
        change = classifier.logits_of_one_call(batch.select(slice(count))) - clean[:count]
        return change.nan_to_num(0, 0, 0).abs().amax(1) > tolerance[:count]

    before = _random_state(clean.device)
    half = max(2, len(batch) // 2)
    unsteady[:half] = changed(half)
    repeats = REPEATS if _random_state(clean.device) == before else REPEATS_IF_IT_DRAWS
    for _ in range(repeats if thoroughly else 0):
        if unsteady.any():
            break
        unsteady[:2] = changed(2)
    is_random = bool(unsteady.any()) and any(changed(len(batch)).any() for _ in range(repeats))
    return Steadiness(unsteady, is_random)


def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps(([state.numpy().tobytes() for state in states], random.getstate(), np.random.get_state()))


@contextmanager
def over_draws(classifier: Classifier) -> Iterator[None]:
    """Within this block, attacks see a random model's mean over several draws."""
    classifier.is_random = True
    try:
        yield
    finally:
        classifier.is_random = False


@dataclass(frozen=True)
class Answers:
    """What a model says to each example of a batch."""

    usual: Tensor
    """The class that it gives most often."""
    right: Tensor
    """The share of its answers that are right."""


def fresh_answers(call: Callable[[], Tensor], labels: Tensor, seed: int) -> Answers:
    """Over draws that no attack has seen. Inputs that are judged under one seed meet the same draws of torch's."""
    with seeded(labels.device, seed, "fresh draws"):
        answers = torch.stack([_answers(call()) for _ in range(CONFIRMING_DRAWS)]).cpu()
    usual = answers.mode(0).values
    labels = labels.cpu()
    right = (answers == labels).double().mean(0)
    return Answers(torch.where(usual < 0, (labels == 0).long(), usual), right)


def _answers(logits: Tensor) -> Tensor:
    return logits.argmax(1).masked_fill(logits.isnan().any(1), -1)
