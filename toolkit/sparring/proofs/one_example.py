"""The strongest proof that a time limit allows, for one example."""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from sparring.proofs.condensed_bounds import CondensedBounds, Tuning
from sparring.proofs.condensing import Condensed, can_condense, condensed
from sparring.proofs.crown import instability, relaxed
from sparring.proofs.layer_bounds import proved_through_layers
from sparring.proofs.layers import ReluNetwork
from sparring.proofs.planes import Planes
from sparring.proofs.regions import Region
from sparring.proofs.splitting import Bounded, Cases, unproved_by_splitting

SLOPE_STEPS = 6  # For the hidden layers of a network that is not condensed.
TIGHTENING_WORK = 400_000_000  # For one stage: its steps, times its functions, times the cost of one walk.
TIGHTENING_STEPS = range(3, 21)
LEAST_PLANE_GAIN = 0.05  # The share of a claim's shortfall that planes must make up, to be worth their cost.


@torch.no_grad()
def proved_within(seconds: float, network: ReluNetwork, region: Region, leads: Tensor, constants: Tensor) -> Tensor:
    """Whether all of the example's claims hold: `leads`, [1, claims, classes], plus `constants` are above 0."""
    deadline = time.monotonic() + seconds
    relaxation = relaxed(network, region, steps=0)
    if not can_condense(relaxation):
        relaxation = relaxed(network, region, steps=SLOPE_STEPS)
        return proved_through_layers(relaxation, leads, constants, most_cases=math.inf, deadline=deadline)

    small = condensed(relaxation)
    for place in range(1, len(small.stages)):
        if time.monotonic() < deadline:
            _tighten(small.up_to(place), small)
    is_open = ~(relaxation.minimum(network.top, leads) + constants > 0)
    holds = _all_hold(small, leads[is_open].cpu(), constants[is_open].cpu(), deadline)
    return torch.tensor([holds], device=leads.device)


def _tighten(earlier: Condensed, whole: Condensed) -> None:
    """Narrow the bounds on the units at the top of `earlier`, in place, if that is little work."""
    low = whole.low[earlier.top.units]
    high = whole.high[earlier.top.units]
    chosen = (instability(low, high) > 0).nonzero()[:, 0]
    cost_of_a_walk = sum(stage.pattern.entries.numel() for stage in earlier.stages) + 10 * earlier.top.reads
    steps = min(TIGHTENING_STEPS[-1], TIGHTENING_WORK // max(1, 2 * len(chosen) * cost_of_a_walk))
    if steps not in TIGHTENING_STEPS or len(chosen) == 0:
        return
    picks = torch.nn.functional.one_hot(chosen, len(low)).float()
    functions = torch.cat([picks, -picks])  # The greatest x is minus the least −x.
    bound = CondensedBounds(earlier, planes=[], first_tuning=Tuning(steps, rate=0.5))
    least, least_negated = _whole(bound, functions, torch.zeros(len(functions))).bounds.chunk(2)
    low[chosen] = low[chosen].fmax(least)
    high[chosen] = high[chosen].fmin(-least_negated)


def _all_hold(network: Condensed, leads: Tensor, constants: Tensor, deadline: float) -> bool:
    """One claim after another, each with planes of its own. The hardest comes first."""
    plain = CondensedBounds(network, planes=[])
    first = _whole(plain, leads, constants)
    for number in first.bounds.argsort().tolist():
        if first.bounds[number] > 0:
            continue
        if time.monotonic() >= deadline:
            return False
        one = slice(number, number + 1)
        claim = Cases.whole(torch.zeros(1, dtype=torch.long), leads[one], constants[one], first.choices[one])
        with_planes = CondensedBounds(network, [Planes(network, stage) for stage in network.stages])
        found = with_planes(claim, are_whole=True)
        if found.bounds > 0:
            continue
        planes_help = found.bounds > (1 - LEAST_PLANE_GAIN) * first.bounds[number]
        bound = plain
        if planes_help:
            bound = with_planes
            claim = replace(claim, choices=found.choices)
        if len(unproved_by_splitting(bound, claim, most_cases=math.inf, deadline=deadline)):
            return False
    return True


def _whole(bound: CondensedBounds, leads: Tensor, constants: Tensor) -> Bounded:
    examples = torch.zeros(len(leads), dtype=torch.long)
    return bound(Cases.whole(examples, leads, constants, bound.first_choices(len(leads))), are_whole=True)
