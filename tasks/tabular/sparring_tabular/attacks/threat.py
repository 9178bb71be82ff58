"""The threat to concrete rows, as the evaluator asks it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.threat import Budget, Judge, Threat
from sparring.evaluation.warnings import Caveat
from sparring_tabular.attacks.lessening import lessened_rows
from sparring_tabular.constraints.caveats import threat_caveats
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.formulas import Span

CELLS = Cells._fields
"""The inputs of a batch that an attack changes."""


def cells_of(batch: Batch) -> Cells:
    return Cells(*(batch.inputs[name].cpu().numpy() for name in CELLS))


@dataclass(frozen=True, eq=False, kw_only=True)
class RowThreat(Threat):
    """`attacked` is the only class whose rows may change, if there is one."""

    rules: RowRules
    attacked: int | None

    def reach(self, batch: Batch) -> Reach:
        labels = batch.labels.cpu().numpy()
        chosen = np.ones(len(labels), bool) if self.attacked is None else labels == self.attacked
        return self.rules.reach(*cells_of(batch), chosen, self.eps, self.norm)

    def _reach_towards(self, before: Batch, after: Batch) -> Reach:
        """A blank in an open range goes as far as `after` has filled it."""
        numbers = cells_of(after).numbers
        return self.rules.cells.widened(self.reach(before), Span(numbers, numbers))

    def without(self, names: Collection[str]) -> Self:
        """The same attacker, who cannot change these columns."""
        return replace(self, rules=self.rules.without(names))

    def touches(self, batch: Batch) -> Tensor:
        return torch.from_numpy(self.reach(batch).movable).to(batch.labels.device)

    def provable(self, batch: Batch) -> Tensor:
        if not self.rules.cells.fills_cut_short.any():
            return super().provable(batch)
        cut_short = self.reach(batch).fillable & self.rules.cells.fills_cut_short
        return torch.from_numpy(~cut_short.any(1)).to(batch.labels.device)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        reach = self._reach_towards(before, after)
        allowed = torch.from_numpy(self.rules.allows(reach, *cells_of(after))).to(before.labels.device)
        return allowed & (after.inputs["row"] == before.inputs["row"]) if "row" in before.inputs else allowed

    @property
    def budget(self) -> Budget:
        prices = self.rules.cells.prices
        if prices is None:
            return Budget(1.0 if self.eps else 0.0, "times the budgets")
        return Budget(prices.spend * (self.eps / prices.budget_eps), "price")

    def cost(self, before: Batch, after: Batch) -> Tensor:
        limits = self.rules.cells
        if limits.prices is not None:
            return torch.from_numpy(limits.prices.paid(cells_of(before), cells_of(after)))
        return torch.from_numpy(limits.eps_needed(cells_of(before), cells_of(after), self.norm) / self.eps)

    def lessened(self, before: Batch, after: Batch, judge: Judge) -> Inputs:
        return lessened_rows(self.rules, self._reach_towards(before, after), cells_of(after), judge)

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        return threat_caveats(self.rules, self.attacked, self.eps, examples, robust)
