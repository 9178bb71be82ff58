"""The rows that an attacker can reach, relaxed for a network's proofs.

A number may lie anywhere between its ends, and of the rules only the counts of changes, the money and the L2 budget are
kept. A rule only forbids rows, so the region holds every valid one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.proofs.regions import Region, region_of
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.network.adapter import RowAdapter
from sparring_tabular.network.tensor_rules import TensorRules

FURTHEST = 1e12  # In standard deviations, which keeps a derived column with no bounds from overflowing.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowRegion(Region):
    """The box and the ellipsoid are the numbers'. A few of the categorical cells that are `free` change as well."""

    tensors: TensorRules
    codes: Tensor  # Of the changeable columns; negative where a cell has no known category.
    free: Tensor

    def box(self) -> tuple[Tensor, Tensor]:
        low, high = super().box()
        slots = self.tensors.slots[self.tensors.real_slots]
        changing = self.free[:, self.tensors.real_slots.nonzero()[:, 0]]
        low[:, slots] = low[:, slots] * ~changing
        high[:, slots] = high[:, slots].maximum(changing.float())
        return low, high

    def minimum(self, coefficients: Tensor) -> Tensor:
        gains = self._category_falls(coefficients)
        return super().minimum(coefficients) - gains.topk(min(self.tensors.changes, gains.shape[2])).values.sum(2)

    def _category_falls(self, coefficients: Tensor) -> Tensor:
        """The most that changing each category lowers each function, [examples, functions, changeable columns]."""
        tensors = self.tensors
        if self.free.shape[1] == 0:
            return coefficients.new_zeros(len(self), coefficients.shape[1], 0)
        best = coefficients[:, :, tensors.slots].masked_fill(~tensors.real_slots, torch.inf).amin(3)
        best = torch.where(tensors.takes_none, best.clamp(max=0), best)
        own = (tensors.slots[:, 0] + self.codes.clamp(min=0))[:, None].expand(-1, coefficients.shape[1], -1)
        present = coefficients.expand(len(self), -1, -1).gather(2, own) * (self.codes >= 0)[:, None]
        return (present - best).clamp(min=0) * self.free[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class RationedRegion(RowRegion):
    """The cells also compete for money, or for a number of changes. Each gives a bound, and the highest holds."""

    direct: Tensor  # The numbers that count as changes. The other encoded values keep to the box alone.
    prices: Tensor  # Of moving each number by one standard deviation; 0 for a blank.
    category_prices: Tensor
    spend: Tensor

    def minimum(self, coefficients: Tensor) -> Tensor:
        count = self.tensors.count
        slopes = coefficients[:, :, :count]
        distances = torch.where(slopes > 0, self.down[:, None, :count], self.up[:, None, :count]) * self.direct[:, None]
        number_falls = slopes.abs() * distances
        falls = torch.cat([number_falls, self._category_falls(coefficients)], dim=2)
        at_rest = Region(origin=self.origin, down=self.down, up=self.up).minimum(coefficients) + number_falls.sum(2)

        bound = super().minimum(coefficients)
        threat = self.tensors.rules.threat
        if threat.max_changes is not None:
            bound = bound.maximum(at_rest - falls.topk(min(threat.max_changes, falls.shape[2])).values.sum(2))
        if threat.prices:
            category_costs = self.category_prices[:, None].expand(-1, falls.shape[1], -1)
            costs = torch.cat([self.prices[:, None] * distances, category_costs], dim=2)
            bound = bound.maximum(at_rest - _most_bought(falls, costs, self.spend[:, None, None]))
        return bound

    def widened(self) -> Self:
        """Rounding moves each number a little for nothing."""
        rounding = (self.prices * 2**-21 * self.origin[:, : self.tensors.count].abs()).sum(1)
        return replace(super().widened(), spend=self.spend * (1 + 1e-4) + rounding)


def _most_bought(gains: Tensor, costs: Tensor, spend: Tensor) -> Tensor:
    """An upper bound on what that money buys, where each gain along the last axis can be had in part.

    At any rate of gain for money, nothing beats `rate * spend` plus what each item gains beyond that rate. The rate of
    the item at which the money runs out makes this exact, and an error in finding it only loosens the bound.
    """
    with torch.no_grad():
        rates, order = torch.where(costs > 0, gains / costs, 0).sort(dim=2, descending=True)
        out_of_reach = costs.gather(2, order).cumsum(2) > spend
        rate = torch.where(out_of_reach, rates, 0).amax(2, keepdim=True)
    return (rate * spend.nan_to_num(posinf=0))[:, :, 0] + (gains - rate * costs).clamp(min=0).sum(2)


@region_of.register
def row_region(adapter: RowAdapter, batch: Batch, eps: float, norm: str) -> Region:
    if adapter.threat.move_one_hot:
        return region_of.dispatch(object)(adapter, batch, eps, norm)
    tensors = adapter.tensors
    numbers, codes = (batch.inputs[name].cpu().numpy() for name in ("numbers", "codes"))
    reach = adapter.rules.reach(numbers, codes, adapter.attacked_rows(batch).cpu().numpy(), eps, norm)
    numeric = _numeric_region(tensors, reach, batch.inputs["x"])
    if not (reach.free.any() or adapter.rules.is_rationed):
        return numeric
    free = torch.from_numpy(reach.free).to(numeric.origin.device)[:, tensors.blocks]
    region = RowRegion(**vars(numeric), tensors=tensors, codes=batch.inputs["codes"][:, tensors.blocks], free=free)
    return _rationed(region, reach) if adapter.rules.is_rationed else region


def _rationed(region: RowRegion, reach: Reach) -> RationedRegion:
    tensors = region.tensors
    cells = tensors.rules.cells
    number_prices = np.zeros(reach.numbers.shape)
    category_prices = np.zeros(reach.codes.shape)
    spend = np.zeros(len(region))
    if cells.prices is not None and reach.spend is not None:
        number_prices += cells.prices.numbers * tensors.encode.std.numpy() * ~np.isnan(reach.numbers)
        category_prices += cells.prices.categories
        # A step or a listed value is paid for as it is written, and float32 may hold it a little further away.
        sizes = np.nan_to_num(np.fmax(np.abs(reach.low), np.abs(reach.high)))
        spend = reach.spend + tolerances.last_digit(2 * sizes, cells.grid.singles) @ cells.prices.numbers

    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(region.origin)

    return RationedRegion(
        **vars(region),
        direct=tensor(np.tile(cells.moves, (len(region), 1))),
        prices=tensor(number_prices),
        category_prices=tensor(category_prices)[:, tensors.blocks],
        spend=tensor(spend),
    )


def _numeric_region(tensors: TensorRules, reach: Reach, origin: Tensor) -> Region:
    """A fillable blank goes from its stand-in to either end, and its flag from 1 to 0, outside the L2 ball."""
    encoder = tensors.encode
    cells = tensors.rules.cells
    blank = np.isnan(reach.numbers)
    values = np.where(blank, encoder.fill.numpy(), reach.numbers)
    extent = tensors.rules.extent(reach)

    def encoded(distances: np.ndarray) -> Tensor:
        deviations = np.nan_to_num(distances / encoder.std.numpy()).clip(0, FURTHEST)
        return tensors.widened(torch.from_numpy(deviations)).to(origin)

    down = encoded(values - extent.low)
    filled = blank & extent.moves(reach.numbers)
    down[:, encoder.flags] = torch.from_numpy(filled[:, encoder.flagged.numpy()]).to(origin)
    axes = None
    if reach.radius is not None:
        units = np.maximum(*cells.budgets.per_eps(reach.numbers))
        shares_the_budget = cells.moves & ~blank & np.isfinite(units)
        axes = encoded(reach.radius * np.where(shares_the_budget, units, 0))
    return Region(origin=origin, down=down, up=encoded(extent.high - values), axes=axes)
