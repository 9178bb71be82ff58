"""Branch and bound: where one bound does not prove a claim, a ReLU's two cases are bounded apart."""

import time
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from sparring.proofs.crown import VALUES_AT_ONCE, Relaxation

FIRST_STEPS, STEPS = 20, 8
MOST_VALUES = 30_000_000  # In the cases that wait.


@dataclass(frozen=True)
class _Cases:
    """Claims that are still open, each that a linear function of the output, plus a constant, is above 0."""

    owners: Tensor  # The example of each.
    leads: Tensor
    constants: Tensor
    signs: Tensor
    slopes: Tensor
    multipliers: Tensor
    bounds: Tensor
    branches: Tensor  # The unit to split next.

    def __getitem__(self, rows: Tensor | slice) -> "_Cases":
        return _Cases(*(getattr(self, each.name)[rows] for each in fields(self)))

    def __add__(self, other: "_Cases") -> "_Cases":
        return _Cases(*(torch.cat([getattr(self, each.name), getattr(other, each.name)]) for each in fields(self)))


@torch.no_grad()
def proved_by_splitting(
    relaxation: Relaxation, leads: Tensor, constants: Tensor, *, most: float, deadline: float
) -> Tensor:
    """Whether all of each example's claims hold: `leads`, [examples, claims, outputs], plus `constants` are above 0.

    Args:
        most: the cases that may be bounded after the first ones, in all.
    """
    top, units = len(relaxation.network) - 1, relaxation.network.width
    owners, claims = (~(relaxation.minimum(top, leads) + constants > 0)).nonzero().T
    failed = torch.zeros(len(leads), dtype=torch.bool, device=leads.device)
    if units == 0 or len(owners) == 0:
        return ~failed.index_fill(0, owners, True)
    at_once = max(2, min(512, VALUES_AT_ONCE // (2 * (units + relaxation.network[0].size))))

    def bounded(cases: _Cases, steps: int, rate: float) -> _Cases:
        """Those that stay open."""
        part, signs = relaxation[cases.owners].split(cases.signs[:, 0]), cases.signs.float()
        part.optimised(top, cases.leads, steps, cases.slopes, cases.multipliers, signs, rate)
        losses = torch.zeros_like(cases.slopes)
        bounds = part.minimum(top, cases.leads, cases.slopes, -cases.multipliers * signs, losses)[:, 0]
        cases.bounds.copy_(cases.bounds.fmax(bounds + cases.constants))
        doubt = torch.minimum(-part.low, part.high).clamp(min=0)
        cases.branches.copy_((losses[:, 0] + 1e-6 * doubt).argmax(1))
        failed[cases.owners[~(cases.bounds > 0) & ~(doubt > 0).any(1)]] = True
        return cases[~(cases.bounds > 0)]

    def first(rows: Tensor, which: Tensor) -> _Cases:
        slopes = relaxation[rows].usual_slopes()
        signs, least = torch.zeros_like(slopes, dtype=torch.int8), slopes.new_full(rows.shape, -torch.inf)
        parts = leads[rows, which, None], constants[rows, which], signs, slopes, 0 * slopes, least, 0 * rows
        return bounded(_Cases(rows, *parts), FIRST_STEPS, 0.5)

    waiting = first(owners[:at_once], claims[:at_once])
    for start in range(at_once, len(owners), at_once):
        waiting = waiting + first(owners[start : start + at_once], claims[start : start + at_once])
    while len((waiting := waiting[~failed[waiting.owners]]).owners) and most > 0 and time.monotonic() < deadline:
        if waiting.slopes.numel() > MOST_VALUES:
            break
        # The examples that are nearest to a proof come first.
        debts = constants.new_zeros(len(leads)).index_add_(0, waiting.owners, -waiting.bounds)
        order = debts[waiting.owners].argsort(stable=True)
        parents = order[: min(at_once // 2, max(16, len(order) // 2))]
        children, waiting = waiting[parents.repeat(2)], waiting[order[len(parents) :]]
        sides = torch.tensor([1, -1], dtype=torch.int8, device=leads.device).repeat_interleave(len(parents))
        children.signs[torch.arange(len(sides)), 0, children.branches] = sides
        waiting, most = waiting + bounded(children, STEPS, 0.2), most - len(sides)
    return ~failed.index_fill(0, waiting.owners, True)
