"""Branch and bound (Wang et al., 2021): where one bound does not prove a claim, a ReLU's two cases are bounded apart.

A *claim* is that a linear function of the logits, plus a constant, is above 0 all over an example's region. A *case* is
a claim on the part of that region where the inputs of some ReLUs have given signs. The claim holds once every one of
its cases has a bound above 0.
"""

import time
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

MOST_VALUES = 60_000_000  # In the cases that wait.


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Every tensor has a row for each case.

    Attributes:
        examples: the example that each is about.
        leads: [cases, classes]. With `constants`, the claim.
        signs: [cases, units]. 1 or -1 where a ReLU was split, and else 0.
        choices: [cases, 2, units]. What its bound tunes, such as slopes. A unit's are 0 when it has just been split.
        bounds: the best lower bound so far.
        next_splits: the unit to split if that bound is not enough.
    """

    examples: Tensor
    leads: Tensor
    constants: Tensor
    signs: Tensor
    choices: Tensor
    bounds: Tensor
    next_splits: Tensor

    @classmethod
    def whole(cls, examples: Tensor, leads: Tensor, constants: Tensor, choices: Tensor) -> "Cases":
        """In which nothing is split yet."""
        return cls(
            examples=examples,
            leads=leads,
            constants=constants,
            signs=torch.zeros_like(choices[:, 0], dtype=torch.int8),
            choices=choices,
            bounds=torch.full_like(constants, -torch.inf),
            next_splits=torch.zeros_like(examples),
        )

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Tensor | slice) -> "Cases":
        return Cases(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    def __add__(self, other: "Cases") -> "Cases":
        names = [field.name for field in fields(self)]
        return Cases(**{name: torch.cat([getattr(self, name), getattr(other, name)]) for name in names})

    def children(self) -> "Cases":
        """Two cases for each, which between them cover it: the next unit's input is positive, or it is negative."""
        device = self.signs.device
        children = self + self
        rows = torch.arange(len(children), device=device)
        sides = torch.tensor([1, -1], dtype=torch.int8, device=device).repeat_interleave(len(self))
        children.signs[rows, children.next_splits] = sides
        children.choices[rows, :, children.next_splits] = 0
        return children


class Bounded(NamedTuple):
    """For each case.

    Attributes:
        bounds: on its claim, with the constant.
        choices: as they were tuned.
        gains: [cases, units]. What splitting each unit promises: above 0 if it is unstable, and else 0.
    """

    bounds: Tensor
    choices: Tensor
    gains: Tensor


class CaseBounds(Protocol):
    """A way to bound cases, so many `at_once`."""

    @property
    def at_once(self) -> int: ...

    def __call__(self, cases: Cases, *, are_whole: bool) -> Bounded:
        """Whole claims get more tuning, as all other cases start from their parent's choices."""


@torch.no_grad()
def unproved_by_splitting(bound: CaseBounds, claims: Cases, *, most_cases: float, deadline: float) -> Tensor:
    """The examples for which some claim could not be proved.

    Args:
        most_cases: how many may be bounded after the whole claims, in all.
        deadline: the `time.monotonic()` at which to stop.
    """
    given_up = claims.examples.new_zeros(int(claims.examples.max()) + 1, dtype=torch.bool)

    def still_open(cases: Cases, *, are_whole: bool) -> Cases:
        found = bound(cases, are_whole=are_whole)
        best = found.gains.max(1)
        bounds = cases.bounds.fmax(found.bounds)  # The parent's bound holds too.
        is_open = ~(bounds > 0)
        can_be_split = best.values > 0
        given_up[cases.examples[is_open & ~can_be_split]] = True
        return replace(cases, choices=found.choices, bounds=bounds, next_splits=best.indices)[is_open]

    first, *later = (
        still_open(claims[start : start + bound.at_once], are_whole=True)
        for start in range(0, len(claims), bound.at_once)
    )
    waiting = sum(later, first)
    while True:
        waiting = waiting[~given_up[waiting.examples]]
        if len(waiting) == 0 or most_cases <= 0 or time.monotonic() >= deadline:
            break
        if waiting.choices.numel() > MOST_VALUES:
            break
        # The examples that are nearest to a proof come first.
        shortfalls = torch.zeros_like(given_up, dtype=torch.float32).index_add_(0, waiting.examples, -waiting.bounds)
        order = shortfalls[waiting.examples].argsort(stable=True)
        parents = min(bound.at_once // 2, max(16, len(order) // 2))
        children = waiting[order[:parents]].children()
        waiting = waiting[order[parents:]] + still_open(children, are_whole=False)
        most_cases -= len(children)

    return given_up.index_fill(0, waiting.examples, True).nonzero()[:, 0]
