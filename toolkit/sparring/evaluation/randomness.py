"""Whether a model gives one input one answer, as every attack here assumes."""

import pickle
import random

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.classifier import Classifier

REPEATS = 24  # A coin tossed per call shows itself in all but one of ten million evaluations.
REPEATS_IF_IT_DRAWS = 400  # For a rarer event, in a model that is seen to draw random numbers.


def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps(([state.numpy().tobytes() for state in states], random.getstate(), np.random.get_state()))


def unsteady_rows(classifier: Classifier, batch: Batch, clean: Tensor, *, thoroughly: bool) -> Tensor:
    """The examples whose logits are not `clean` again in a smaller batch; or, `thoroughly`, on any of many calls."""
    unsteady = torch.zeros_like(batch.labels, dtype=torch.bool)
    tolerance = 1e-3 * clean.std(1) + 1e-5 * (1 + clean.abs().amax(1))

    def call(count: int) -> None:
        change = (classifier.logits(batch.select(slice(count))) - clean[:count]).nan_to_num(0, 0, 0).abs().amax(1)
        unsteady[:count] |= change > tolerance[:count]

    before = _random_state(clean.device) if thoroughly else None
    call(max(2, len(batch) // 2))
    if thoroughly:
        for _ in range(REPEATS if _random_state(clean.device) == before else REPEATS_IF_IT_DRAWS):
            if unsteady.any():
                break
            call(2)
    return unsteady
