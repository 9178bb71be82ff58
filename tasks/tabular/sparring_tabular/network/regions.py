"""The rows that an attacker can reach, relaxed for a network's proofs.

A number may lie anywhere between its ends, and of the rules only the count of category changes and the L2 budget are
kept. A rule only forbids rows, so the region holds every valid one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.proofs.regions import Region, region_of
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
        tensors = self.tensors
        best = coefficients[:, :, tensors.slots].masked_fill(~tensors.real_slots, torch.inf).amin(3)
        best = torch.where(tensors.takes_none, best.clamp(max=0), best)
        own = (tensors.slots[:, 0] + self.codes.clamp(min=0))[:, None].expand(-1, coefficients.shape[1], -1)
        present = coefficients.expand(len(self), -1, -1).gather(2, own) * (self.codes >= 0)[:, None]
        gains = (present - best).clamp(min=0) * self.free[:, None]
        return super().minimum(coefficients) - gains.topk(min(tensors.changes, gains.shape[2])).values.sum(2)


@region_of.register
def row_region(adapter: RowAdapter, batch: Batch, eps: float, norm: str) -> Region:
    if adapter.threat.move_one_hot:
        return region_of.dispatch(object)(adapter, batch, eps, norm)
    tensors = adapter.tensors
    numbers, codes = (batch.inputs[name].cpu().numpy() for name in ("numbers", "codes"))
    reach = adapter.rules.reach(numbers, codes, adapter.attacked_rows(batch).cpu().numpy(), eps, norm)
    numeric = _numeric_region(tensors, reach, batch.inputs["x"])
    if not reach.free.any():
        return numeric
    free = torch.from_numpy(reach.free).to(numeric.origin.device)[:, tensors.blocks]
    return RowRegion(**vars(numeric), tensors=tensors, codes=batch.inputs["codes"][:, tensors.blocks], free=free)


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
    axes = None if reach.radius is None else encoded(reach.radius * cells.units * cells.moves * ~blank)
    return Region(origin=origin, down=down, up=encoded(extent.high - values), axes=axes)
