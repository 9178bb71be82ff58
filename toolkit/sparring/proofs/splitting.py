"""Branch and bound (Wang et al., 2021): where one bound does not prove a claim, a ReLU's two cases are bounded apart.

A *claim* is that a linear function of the logits, plus a constant, is above 0 all over an example's region. A *case* is
a claim on the part of that region where the inputs of some ReLUs have given signs. The claim holds once every one of
its cases has a bound above 0.
"""

import time
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from sparring.proofs.crown import VALUES_AT_ONCE, Relaxation, instability

FIRST_STEPS = 20  # Of Adam, for a whole claim.
FIRST_RATE = 0.5
STEPS = 8  # For a case, which starts from its parent's slopes and multipliers.
RATE = 0.2
MOST_VALUES = 30_000_000  # In the cases that wait.


@dataclass(frozen=True, kw_only=True)
class _Cases:
    """Every tensor has a row for each case.

    Attributes:
        examples: the example that each is about.
        leads: with `constants`, the claim.
        signs: [cases, 1, units], as are `slopes` and `multipliers`. 1 or -1 where a ReLU was split, and else 0.
        bounds: the best lower bound so far.
        next_splits: the unit to split if that bound is not enough.
    """

    examples: Tensor
    leads: Tensor
    constants: Tensor
    signs: Tensor
    slopes: Tensor
    multipliers: Tensor
    bounds: Tensor
    next_splits: Tensor

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor | slice) -> "_Cases":
        return _Cases(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    def __add__(self, other: "_Cases") -> "_Cases":
        names = [field.name for field in fields(self)]
        return _Cases(**{name: torch.cat([getattr(self, name), getattr(other, name)]) for name in names})

    def children(self) -> "_Cases":
        """Two cases for each, which between them cover it: the next unit's input is positive, or it is negative."""
        device = self.signs.device
        children = self + self
        sides = torch.tensor([1, -1], dtype=torch.int8, device=device).repeat_interleave(len(self))
        children.signs[torch.arange(len(children)), 0, children.next_splits] = sides
        return children


@torch.no_grad()
def proved_by_splitting(
    relaxation: Relaxation, leads: Tensor, constants: Tensor, *, most_cases: float, deadline: float
) -> Tensor:
    """Whether all of each example's claims hold: `leads`, [examples, claims, classes], plus `constants` are above 0.

    Args:
        most_cases: how many may be bounded after the whole claims, in all.
        deadline: the `time.monotonic()` at which to stop.
    """
    network = relaxation.network
    holds = relaxation.minimum(network.top, leads) + constants > 0  # Not where a bound is NaN.
    if network.width == 0 or holds.all():
        return holds.all(1)

    at_once = max(2, min(512, VALUES_AT_ONCE // (2 * (network.width + network.inputs))))
    given_up = torch.zeros(len(leads), dtype=torch.bool, device=leads.device)

    def still_open(cases: _Cases, steps: int, rate: float) -> _Cases:
        can_be_split = _bound(relaxation, cases, steps, rate)
        is_open = ~(cases.bounds > 0)
        given_up[cases.examples[is_open & ~can_be_split]] = True
        return cases[is_open]

    first, *later = (
        still_open(_whole_claims(relaxation, leads, constants, positions), FIRST_STEPS, FIRST_RATE)
        for positions in (~holds).nonzero().split(at_once)
    )
    waiting = sum(later, first)
    while True:
        waiting = waiting[~given_up[waiting.examples]]
        if len(waiting) == 0 or most_cases <= 0 or time.monotonic() >= deadline:
            break
        if waiting.slopes.numel() > MOST_VALUES:
            break
        # The examples that are nearest to a proof come first.
        shortfalls = constants.new_zeros(len(leads)).index_add_(0, waiting.examples, -waiting.bounds)
        order = shortfalls[waiting.examples].argsort(stable=True)
        parents = min(at_once // 2, max(16, len(order) // 2))
        children = waiting[order[:parents]].children()
        waiting = waiting[order[parents:]] + still_open(children, STEPS, RATE)
        most_cases -= len(children)

    unproved = given_up.index_fill(0, waiting.examples, True)
    return ~unproved


def _whole_claims(relaxation: Relaxation, leads: Tensor, constants: Tensor, positions: Tensor) -> _Cases:
    """Cases in which nothing is split yet. Each row of `positions` is an example and the number of its claim."""
    examples, claims = positions.T
    slopes = relaxation[examples].usual_slopes()
    return _Cases(
        examples=examples,
        leads=leads[examples, claims, None],
        constants=constants[examples, claims],
        signs=torch.zeros_like(slopes, dtype=torch.int8),
        slopes=slopes,
        multipliers=torch.zeros_like(slopes),
        bounds=slopes.new_full(examples.shape, -torch.inf),
        next_splits=torch.zeros_like(examples),
    )


def _bound(relaxation: Relaxation, cases: _Cases, steps: int, rate: float) -> Tensor:
    """Raise the cases' bounds and choose their next splits, in place. Returns which have an unstable unit left."""
    top = relaxation.network.top
    part = relaxation[cases.examples].split(cases.signs[:, 0])
    signs = cases.signs.float()
    part.optimise(top, cases.leads, steps, cases.slopes, cases.multipliers, signs, rate)

    # Within a case, sign × input ≥ 0. So taking any multiple of it away can only lower the function there.
    pulls = -cases.multipliers * signs
    chord_costs = torch.zeros_like(cases.slopes)
    bounds = part.minimum(top, cases.leads, cases.slopes, pulls, chord_costs)[:, 0] + cases.constants
    cases.bounds.copy_(cases.bounds.fmax(bounds))  # The parent's bound holds too.

    unstable = instability(part.low, part.high)
    cases.next_splits.copy_((chord_costs[:, 0] + 1e-6 * unstable).argmax(1))
    return (unstable > 0).any(1)
