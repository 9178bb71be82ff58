"""Bounds on cases from `crown`'s walk through the layers, with a multiplier for each split. They suit any region."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.proofs.crown import VALUES_AT_ONCE, Relaxation, instability
from sparring.proofs.splitting import Bounded, Cases, unproved_by_splitting

FIRST_STEPS = 20  # Of Adam, for a whole claim.
FIRST_RATE = 0.5
STEPS = 8
RATE = 0.2


@dataclass(frozen=True)
class LayerBounds:
    """A case's choices are its slopes and its multipliers."""

    relaxation: Relaxation

    @property
    def at_once(self) -> int:
        network = self.relaxation.network
        return max(2, min(512, VALUES_AT_ONCE // (2 * (network.width + network.inputs))))

    def __call__(self, cases: Cases, *, are_whole: bool) -> Bounded:
        top = self.relaxation.network.top
        part = self.relaxation[cases.examples].split(cases.signs)
        leads = cases.leads[:, None]
        signs = cases.signs[:, None].float()
        slopes = cases.choices[:, :1].clone()
        multipliers = cases.choices[:, 1:].clone()
        steps = FIRST_STEPS if are_whole else STEPS
        rate = FIRST_RATE if are_whole else RATE
        part.optimise(top, leads, steps, slopes, multipliers, signs, rate)

        # Within a case, sign × input ≥ 0. So taking any multiple of it away can only lower the function there.
        pulls = -multipliers * signs
        chord_costs = torch.zeros_like(slopes)
        bounds = part.minimum(top, leads, slopes, pulls, chord_costs)[:, 0] + cases.constants
        gains = chord_costs[:, 0] + 1e-6 * instability(part.low, part.high)
        return Bounded(bounds, torch.cat([slopes, multipliers], dim=1), gains)


@torch.no_grad()
def proved_through_layers(
    relaxation: Relaxation, leads: Tensor, constants: Tensor, *, most_cases: float, deadline: float
) -> Tensor:
    """Whether all of each example's claims hold: `leads`, [examples, claims, classes], plus `constants` are above 0."""
    holds = relaxation.minimum(relaxation.network.top, leads) + constants > 0  # Not where a bound is NaN.
    if relaxation.network.width == 0 or holds.all():
        return holds.all(1)
    examples, numbers = (~holds).nonzero().T
    slopes = relaxation[examples].usual_slopes()
    choices = torch.cat([slopes, torch.zeros_like(slopes)], dim=1)
    claims = Cases.whole(examples, leads[examples, numbers], constants[examples, numbers], choices)
    unproved = unproved_by_splitting(LayerBounds(relaxation), claims, most_cases=most_cases, deadline=deadline)
    return torch.ones_like(holds[:, 0]).index_fill(0, unproved, False)
