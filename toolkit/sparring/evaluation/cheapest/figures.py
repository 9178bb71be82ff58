"""How much attack the examples need."""

import math

import numpy as np
import torch
from torch import Tensor

from sparring.evaluation.cheapest.budgets import REACH
from sparring.evaluation.result import Cheapest, Need
from sparring.evaluation.threat import Budget
from sparring.evaluation.verdicts import Verdicts

CHEAPEST = "cheapest"
PROVED_BELOW = "proved_below"
SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)


def final_columns(verdicts: Verdicts, budget: Budget, *, verified: bool) -> dict[str, Tensor]:
    """The verdicts' columns as they are reported. Unless the verdicts are `verified`, nothing is called proved."""
    columns = dict(verdicts.columns)
    if CHEAPEST in columns:
        # An earlier attack may have broken an example that this one did not.
        within = columns[CHEAPEST].fmin(torch.tensor(budget.amount, dtype=torch.float64))
        columns[CHEAPEST] = torch.where(verdicts.robust, columns[CHEAPEST], within)
        if not verified:
            columns[PROVED_BELOW] = torch.full_like(within, torch.nan)
    return columns


def cheapest_figures(verdicts: Verdicts, budget: Budget) -> Cheapest | None:
    """Over the examples that the model gets right, of the classes that are attacked."""
    if CHEAPEST not in verdicts.columns:
        return None
    right = verdicts.clean == verdicts.labels
    costs = verdicts.columns[CHEAPEST]
    attacked_classes = verdicts.labels[verdicts.movable | (right & ~costs.isnan())]
    counted = right & torch.isin(verdicts.labels, attacked_classes) if len(attacked_classes) else right
    found = np.sort(costs[counted].numpy())  # NaN comes last.
    proved = np.sort(verdicts.columns[PROVED_BELOW][counted].numpy())
    needs = [Need(share=share, cheapest=_at(found, share), proved_below=_at(proved, share)) for share in SHARES]
    return Cheapest(
        unit=budget.unit,
        budget=budget.amount,
        limit=REACH * budget.amount,
        examples=len(found),
        found=int(np.isfinite(found).sum()),
        median=_at(found, 0.5),
        needs=needs,
    )


def _at(rising: np.ndarray, share: float) -> float | None:
    """The least value that this share of them do not exceed."""
    value = rising[math.ceil(share * len(rising) - 1e-9) - 1] if len(rising) else np.nan
    return None if np.isnan(value) else float(value)
