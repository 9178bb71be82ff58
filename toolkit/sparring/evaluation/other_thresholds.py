"""The attack at the other thresholds of a report, by which models are compared at equal false positives."""

import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.detection import cutoffs, towards
from sparring.evaluation.state import AttackState, Step


def cutoffs_among(classifier: Classifier, examples: Examples, batch_size: int, device: torch.device) -> Tensor:
    """The positive class's leads that it must exceed at the operating points, in rising order."""
    positive = classifier.decision.positive
    negatives = (examples.labels != positive).nonzero()[:, 0]
    if len(negatives) == 0:
        return torch.empty(0)
    with classifier.running(device), torch.no_grad():
        logits = [classifier.logits(examples.batch(rows).to(device)).cpu() for rows in negatives.split(batch_size)]
    return torch.from_numpy(cutoffs(_lead(torch.cat(logits), positive).numpy())).unique()


def attack_at_cutoffs(state: AttackState, attack: Step, rising: Tensor, *, repeat: bool) -> None:
    """Attack each positive example at the highest cutoff that it still passes, and go on past that.

    So each operating point gets the attack that it would get as the model's own threshold, at about the cost of one.

    Args:
        repeat: the attack stops where it crosses a cutoff, so it starts again at the next, until it fails there.
    """
    if len(rising) == 0:
        return
    positive = state.classifier.decision.positive
    rising = rising.to(state.logits.device)
    pending = state.movable & (state.labels == positive)
    withstood = torch.where(state.unbroken, 0.0, -torch.inf)  # The highest cutoff that the attack did not get under.
    while True:
        passed = torch.searchsorted(rising, _lead(state.logits, positive).nan_to_num(-torch.inf).contiguous())
        cutoff = rising[(passed - 1).clamp(min=0)]
        pending &= (passed > 0) & (cutoff > withstood) & ~state.exhausted
        if not pending.any():
            return
        attack(state.at_boundaries(towards(positive) * cutoff, pending))
        state.catch_up()
        if not repeat:
            return
        pending &= _lead(state.logits, positive) <= cutoff


def _lead(logits: Tensor, positive: int) -> Tensor:
    return towards(positive) * (logits[:, 1] - logits[:, 0])
