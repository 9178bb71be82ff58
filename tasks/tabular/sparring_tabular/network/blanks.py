"""Filling blank numbers, as a δ of the encoded row."""

import numpy as np
import torch
from torch import Tensor, nn

from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.network.encoding import Encoder


class BlankFills(nn.Module):
    """A blank is encoded as a stand-in value, and as a flag if its column had blanks in training.

    A δ that fills it moves the value and clears the flag. Arguments named `fillable` mark the cells that are blank and
    may be filled, [rows, numeric columns].
    """

    columns: Tensor  # Whether blanks may be filled in each numeric column.
    least: Tensor  # The δ of each column's least value.
    most: Tensor
    stand_ins: Tensor
    stds: Tensor
    integers: Tensor
    flagged: Tensor

    def __init__(self, limits: CellLimits, encoder: Encoder) -> None:
        super().__init__()
        columns = ~np.isnan(limits.fills.low)
        self.possible = bool(columns.any())
        self.count = len(columns)
        self.flags = encoder.flags
        least, most = (((torch.tensor(ends) - encoder.fill) / encoder.std).nan_to_num(0) for ends in limits.fills)
        buffers = {
            "columns": torch.tensor(columns),
            "least": least.float(),
            "most": most.float(),
            "stand_ins": encoder.fill,
            "stds": encoder.std,
            "integers": torch.tensor(limits.grid.integers),
            "flagged": encoder.flagged,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def _filled(self, delta: Tensor, fillable: Tensor) -> Tensor:
        """With no flag, a cell that is filled with its stand-in looks blank, and may as well be."""
        filled = delta[:, : self.count] != 0
        filled[:, self.flagged] = delta[:, self.flags] < -0.5
        return filled & fillable

    def _written(self, delta: Tensor, fillable: Tensor, filled: Tensor, moves: Tensor) -> Tensor:
        result = delta.clone()
        result[:, : self.count] = torch.where(fillable, moves * filled, delta[:, : self.count])
        result[:, self.flags] = -filled[:, self.flagged].float()
        return result

    def cleared(self, delta: Tensor, fillable: Tensor) -> Tensor:
        """`delta`, with every blank left blank."""
        return self._written(delta, fillable, torch.zeros_like(fillable), delta[:, : self.count])

    def copied(self, delta: Tensor, source: Tensor, fillable: Tensor) -> Tensor:
        """`delta`, with the blanks as `source` fills them, each within its range."""
        moves = source[:, : self.count].clamp(self.least, self.most)
        return self._written(delta, fillable, self._filled(source, fillable), moves)

    def drawn(self, delta: Tensor, fillable: Tensor) -> Tensor:
        """`delta`, with about half of the blanks filled at random."""
        shares, coins = torch.rand(2, *fillable.shape, device=delta.device)
        return self._written(delta, fillable, fillable & (coins < 0.5), self.least + shares * (self.most - self.least))

    def ascended(self, delta: Tensor, start: Tensor, gradient: Tensor, share: Tensor, fillable: Tensor) -> Tensor:
        """`delta`, with the fills of `start` after a step of that share of a budget.

        A whole budget is half the range. A blank is then filled if, to first order, that beats leaving it.
        """
        slope = gradient.nan_to_num(0, 0, 0)
        step = share * (self.most - self.least) / 2 * slope[:, : self.count].sign()
        moves = (start[:, : self.count] + step).clamp(self.least, self.most)
        gain = slope[:, : self.count] * moves
        gain[:, self.flagged] -= slope[:, self.flags]
        return self._written(delta, fillable, fillable & (gain > 0), moves)

    def numbers(self, numbers: Tensor, delta: Tensor, fillable: Tensor) -> Tensor:
        """`numbers`, with the blanks that δ fills, in their own units."""
        values = self.stand_ins + delta[:, : self.count].double() * self.stds
        return torch.where(self._filled(delta, fillable), torch.where(self.integers, values.round(), values), numbers)
