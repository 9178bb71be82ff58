"""Gradient steps for an attacker whose cells compete: for money, or for a number of changes."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sparring.adversary.balls import Ball
from sparring_tabular.constraints.rows import Cells, Reach, differ
from sparring_tabular.network.tensor_rules import TensorRules

FREE = 1e-30  # The cost that stands in for none, so that free changes come first, in the order of their gains.


class CellBall(Protocol):
    """The ball in which each cell moves on its own."""

    origin: Tensor
    eps: Tensor | float

    @property
    def row_reach(self) -> Reach: ...
    def gaussian(self, sigma: Tensor | float) -> Tensor: ...
    def uniform(self) -> Tensor: ...
    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor: ...
    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor: ...
    def project(self, delta: Tensor) -> Tensor: ...
    def rounded(self, delta: Tensor) -> Tensor: ...
    def decoded(self, delta: Tensor) -> Cells: ...
    def encoded(self, cells: Cells) -> Tensor: ...


class RationedBall(Ball):
    """Every cell takes its step, and the rules then keep the changes that gain most, to first order."""

    def __init__(self, cells: CellBall, tensors: TensorRules) -> None:
        self.cells = cells
        self.tensors = tensors
        self.rules = tensors.rules
        self.origin = cells.origin
        self.eps = cells.eps

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self.cells.gaussian(sigma)

    def uniform(self) -> Tensor:
        return self._at_random(self.cells.uniform())

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        return self._at_random(self.cells.propose(delta, window, signs))

    def _at_random(self, delta: Tensor) -> Tensor:
        wanted = self.cells.decoded(self.project(delta))
        priority = torch.rand(len(delta), len(self.rules.schema.used)).numpy()
        return self.cells.encoded(self._repaired(wanted, priority))

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        stepped = self.project(self.cells.ascend(delta, gradient, size))
        wanted = self.cells.decoded(stepped)
        slope = gradient.nan_to_num(0, 0, 0)
        # A cell is judged by all that it could gain, or those that have gone far would keep better ones out.
        furthest = self.project(self.cells.ascend(delta, gradient, 2 * self.eps))
        kept = self._repaired(wanted, self._by_cell(slope * furthest))
        if (prices := self.rules.cells.prices) is not None:
            # Value for money is the best order for numbers, but one dear category or few changes can defeat it.
            costs = prices.of_cells(self.cells.row_reach.cells, wanted).clip(FREE)
            thrifty = self._repaired(wanted, self._by_cell(slope * stepped) / costs)
            lead = (slope * (self.cells.encoded(thrifty) - self.cells.encoded(kept))).sum(1)
            better = (lead >= 0).cpu().numpy()
            kept.put(better, thrifty.of(better))
        # A part of a whole step is kept, so that short steps add up.
        untouched = torch.from_numpy(~differ(kept.numbers, wanted.numbers) & ~np.isnan(self.cells.row_reach.numbers))
        return torch.where(self.tensors.widened(untouched).to(delta.device) > 0, stepped, self.cells.encoded(kept))

    def project(self, delta: Tensor) -> Tensor:
        return self.cells.project(delta)

    def snap(self, delta: Tensor) -> Tensor:
        """The cells that have gone least of their way give way first."""
        reach = self.cells.row_reach
        wanted = self.cells.decoded(self.cells.rounded(delta))
        moves = wanted.numbers - reach.numbers
        ways = np.where(moves > 0, reach.high, reach.low) - reach.numbers
        shares = np.nan_to_num(moves / np.where(ways == 0, np.inf, ways), nan=1.0)
        return self.cells.encoded(self._repaired(wanted, np.column_stack([shares, np.ones(wanted.codes.shape)])))

    def _repaired(self, wanted: Cells, merits: np.ndarray) -> Cells:
        ranks = merits.argsort(1).argsort(1)
        return self.rules.repaired(self.cells.row_reach, *wanted, ranks / ranks.shape[1])

    def _by_cell(self, encoded: Tensor) -> np.ndarray:
        """Sums over each cell's encoded values, [rows, columns]."""
        encoder = self.tensors.encode
        count = self.tensors.count
        blocks = count + torch.repeat_interleave(encoder.sizes)
        owners = torch.cat([torch.arange(count), encoder.flagged, blocks])
        sums = torch.zeros(len(encoded), len(self.rules.schema.used), dtype=torch.float64)
        return sums.index_add_(1, owners, encoded.detach().cpu().double()).numpy()
