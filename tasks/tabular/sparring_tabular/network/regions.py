"""The rows that an attacker can reach, relaxed for a network's proofs.

A number may lie anywhere between its ends, and relations and ties are left out, so the region holds every valid row.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.batches import Batch
from sparring.proofs.regions import Region, region_of
from sparring_tabular.constraints.limits import extent
from sparring_tabular.network.adapter import RowAdapter
from sparring_tabular.network.encoding import Rules


@dataclass(frozen=True, eq=False, kw_only=True)
class RowRegion(Region):
    """The box and the ellipsoid are the numbers'. A few of the categorical cells that are `free` change as well."""

    rules: Rules
    codes: Tensor  # Of the changeable columns; negative where a cell has no known category.
    free: Tensor

    def box(self) -> tuple[Tensor, Tensor]:
        low, high = super().box()
        slots, changing = self.rules.slots[self.rules.real_slots], self.free[:, self.rules.real_slots.nonzero()[:, 0]]
        low[:, slots], high[:, slots] = low[:, slots] * ~changing, high[:, slots].maximum(changing.float())
        return low, high

    def minimum(self, coefficients: Tensor) -> Tensor:
        rules, options = self.rules, coefficients[:, :, self.rules.slots]
        best = options.masked_fill(~rules.real_slots, torch.inf).amin(3)
        best = best.clamp(max=0) if rules.new_categories else best
        own = (rules.slots[:, 0] + self.codes.clamp(min=0))[:, None].expand(-1, coefficients.shape[1], -1)
        present = coefficients.expand(len(self), -1, -1).gather(2, own) * (self.codes >= 0)[:, None]
        gains = (present - best).clamp(min=0) * self.free[:, None]
        return super().minimum(coefficients) - gains.topk(min(rules.changes, gains.shape[2])).values.sum(2)


@region_of.register
def row_region(adapter: RowAdapter, batch: Batch, eps: float, norm: str) -> Region:
    if adapter.threat.move_one_hot:
        return region_of.dispatch(object)(adapter, batch, eps, norm)
    rules, x, labels = adapter.rules, batch.inputs["x"], batch.labels.cpu().numpy()
    numbers, codes = (batch.inputs[name].cpu().numpy() for name in ("numbers", "codes"))
    attacked = np.ones(len(labels), bool) if adapter.attacked is None else labels == adapter.attacked
    reach, stds = rules.limits.reach(numbers, codes, attacked, eps, norm), rules.encode.std.numpy()

    def encoded(distances: np.ndarray) -> Tensor:
        values = torch.from_numpy(np.where(np.isnan(numbers), 0, distances / stds).clip(0, 1e12)).to(x)
        return nn.functional.pad(values, (0, x.shape[1] - rules.count))

    low, high = extent(rules.limits, reach)
    own_move = rules.limits.moves & ~np.isin(np.arange(rules.count), list(rules.limits.derived))
    axes = encoded(eps * rules.limits.units * own_move) if norm == "l2" else None
    numeric = Region(origin=x, down=encoded(numbers - low), up=encoded(high - numbers), axes=axes)
    if not reach.free.any():
        return numeric
    free = torch.from_numpy(reach.free).to(x.device)[:, rules.blocks]
    return RowRegion(**vars(numeric), rules=rules, codes=batch.inputs["codes"][:, rules.blocks], free=free)
