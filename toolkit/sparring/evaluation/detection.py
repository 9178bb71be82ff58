"""Counts for a model that flags one of two classes: what it catches, at how many false alarms."""

from typing import Any

import numpy as np

from sparring.core.decision import allowed_false_positives
from sparring.evaluation.verdicts import Verdicts

EVERY_COUNT, FURTHER_COUNTS = 40, 80


def detection(verdicts: Verdicts, positive: int, threshold: float | None, verified: bool) -> dict[str, Any]:
    positives, flagged = verdicts.labels == positive, verdicts.clean == positive
    return {
        "threshold": 0.5 if threshold is None else threshold,
        "positives": int(positives.sum()),
        "caught": int((positives & flagged).sum()),
        "still_caught": int((positives & verdicts.robust).sum()),
        "proved": int((positives & verdicts.proved).sum()) if verified else None,
        "negatives": int((~positives).sum()),
        "false_positives": int((~positives & flagged).sum()),
    }


def false_positive_counts(negatives: int) -> np.ndarray:
    """The operating points, in rising order. They depend on nothing else, so models on one test set share them."""
    round_rates = np.outer([1e-4, 1e-3, 1e-2, 1e-1], [1, 2, 2.5, 3, 4, 5]).ravel()
    at_round_rates = [allowed_false_positives(rate, negatives) for rate in round_rates]
    spread = np.geomspace(1, max(1, negatives), FURTHER_COUNTS)
    counts = np.unique(np.concatenate([np.arange(EVERY_COUNT), at_round_rates, spread]).astype(int))
    return counts[counts < negatives]


def operating_points(verdicts: Verdicts, positive: int) -> dict[str, list[int]] | None:
    """The positives caught, clean and at their worst scores, at the thresholds that allow so many false positives.

    The counts of false positives depend on the number of negatives alone, so that models on one test set share them.
    """
    scores = verdicts.lead.numpy() * (1 if positive else -1)
    positives = (verdicts.labels == positive).numpy()
    negatives = np.sort(scores[~positives, 0])[::-1]
    if len(negatives) == 0 or not positives.any():
        return None
    counts = false_positive_counts(len(negatives))
    clean, worst = (np.sort(np.nan_to_num(column, nan=-np.inf)) for column in scores[positives].T)
    caught, still_caught = (len(each) - each.searchsorted(negatives[counts], "right") for each in (clean, worst))
    return {"false_positives": counts.tolist(), "caught": caught.tolist(), "still_caught": still_caught.tolist()}
