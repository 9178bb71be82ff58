"""Counts for a model that flags one of two classes: what it catches, at how many false alarms."""

from typing import NotRequired, TypedDict

import numpy as np
from torch import Tensor

from sparring.core.decision import Decision, allowed_false_positives
from sparring.evaluation.verdicts import Verdicts

EVERY_COUNT = 40  # Each number of false positives below this is an operating point,
FURTHER_COUNTS = 80  # as are so many more, evenly spread on a logarithmic scale.


class Detection(TypedDict):
    """At the model's own threshold. `proved` is None where no verifier applies.

    Where the examples have amounts, the values are the sums of those of the positives, the caught and the still caught.
    """

    threshold: float
    positives: int
    caught: int
    still_caught: int
    proved: int | None
    negatives: int
    false_positives: int
    value: NotRequired[float]
    value_caught: NotRequired[float]
    value_still_caught: NotRequired[float]


class OperatingPoints(TypedDict):
    """One entry in each list for each threshold."""

    false_positives: list[int]
    caught: list[int]
    still_caught: list[int]


def detection(verdicts: Verdicts, decision: Decision, verified: bool, amounts: Tensor | None = None) -> Detection:
    positives = verdicts.labels == decision.positive
    counts = Detection(
        threshold=decision.positive_threshold,
        positives=_count(positives),
        caught=_count(verdicts.clean_shares[positives]),
        still_caught=_count(verdicts.robust_shares[positives]),
        proved=_count(verdicts.proved[positives]) if verified else None,
        negatives=_count(~positives),
        false_positives=_count(1 - verdicts.clean_shares[~positives]),
    )
    if amounts is not None:
        counts["value"] = amounts[positives].sum().item()
        counts["value_caught"] = (amounts * verdicts.clean_shares)[positives].sum().item()
        counts["value_still_caught"] = (amounts * verdicts.robust_shares)[positives].sum().item()
    return counts


def _count(shares: Tensor) -> int:
    return round(shares.sum().item())


def towards(positive: int) -> int:
    """The sign that turns z₁ − z₀ into the positive class's lead."""
    return 1 if positive else -1


def false_positive_counts(negatives: int) -> np.ndarray:
    """The operating points, in rising order. They depend on nothing else, so models on one test set share them."""
    round_rates = np.outer([1e-4, 1e-3, 1e-2, 1e-1], [1, 2, 2.5, 3, 4, 5]).ravel()
    at_round_rates = [allowed_false_positives(rate, negatives) for rate in round_rates]
    spread = np.geomspace(1, max(1, negatives), FURTHER_COUNTS)
    counts = np.unique(np.concatenate([np.arange(EVERY_COUNT), at_round_rates, spread]).astype(int))
    return counts[counts < negatives]


def cutoffs(negatives: np.ndarray) -> np.ndarray:
    """For each operating point, the score that an example must exceed to be flagged, from the negatives' scores."""
    return np.sort(negatives)[::-1][false_positive_counts(len(negatives))]


def operating_points(verdicts: Verdicts, positive: int) -> OperatingPoints | None:
    """The positives caught, clean and at their worst scores, at the thresholds that allow so many false positives."""
    clean, worst = (verdicts.lead.numpy() * towards(positive)).T
    positives = (verdicts.labels == positive).numpy()
    if positives.all() or not positives.any():
        return None
    negatives = clean[~positives]

    def caught(scores: np.ndarray) -> list[int]:
        rising = np.sort(np.nan_to_num(scores[positives], nan=-np.inf))
        return (len(rising) - rising.searchsorted(cutoffs(negatives), "right")).tolist()

    return OperatingPoints(
        false_positives=false_positive_counts(len(negatives)).tolist(), caught=caught(clean), still_caught=caught(worst)
    )
