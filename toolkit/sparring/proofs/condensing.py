"""Within one example's box, most ReLUs keep their sign, and so are linear. Condensing multiplies those out.

What is left is a network of the unstable units alone. Its *variables* are the elements of the input, each scaled to
[−1, 1], and then the outputs of those units. Each unit's input, and each logit, is linear in the variables before it.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.proofs.crown import ROUNDING, VALUES_AT_ONCE, Linear, Relaxation, instability
from sparring.proofs.patterns import Matrix, Pattern, pattern_of

MOST_WORK = 200_000_000  # The unstable units, times the size of the whole network.
MOST_ENTRIES = 40_000_000  # The unstable units, times the variables.


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """The inputs of one layer's unstable units, or the logits: weights · variables + offset, give or take error.

    Attributes:
        units: its own, among all unstable units.
        reads: how many of the variables come before it.
        pattern: that of `weights`.
    """

    units: slice
    reads: int
    pattern: Pattern
    weights: Matrix
    offset: Tensor
    error: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Condensed:
    """It is on the CPU, as its sums are small.

    Attributes:
        inputs: how many of the variables are the input's.
        low: with `high`, bounds on the units' inputs.
    """

    inputs: int
    stages: list[Stage]
    top: Stage
    low: Tensor
    high: Tensor

    def up_to(self, place: int) -> "Condensed":
        """With the inputs of that stage for its logits."""
        top = self.stages[place]
        earlier = slice(top.units.start)
        return replace(self, stages=self.stages[:place], top=top, low=self.low[earlier], high=self.high[earlier])

    def box(self) -> tuple[Tensor, Tensor]:
        """Each variable's least and greatest value."""
        ones = torch.ones(self.inputs)
        return torch.cat([-ones, self.low.relu()]), torch.cat([ones, self.high.relu()])

    def chord_slopes(self) -> Tensor:
        """A unit that has turned out to be stable is its own chord."""
        is_unstable = instability(self.low, self.high) > 0
        return torch.where(is_unstable, self.high / (self.high - self.low), (self.high > 0).float())


def can_condense(relaxation: Relaxation) -> bool:
    network = relaxation.network
    unstable = int((instability(relaxation.low, relaxation.high) > 0).sum())
    rows = unstable + network.classes
    is_small = rows * (network.width + network.inputs) <= MOST_WORK and rows * (rows + network.inputs) <= MOST_ENTRIES
    return len(relaxation.region) == 1 and relaxation.region.is_box and unstable > 0 and is_small


@torch.no_grad()
def condensed(relaxation: Relaxation) -> Condensed:
    network = relaxation.network
    is_unstable = instability(relaxation.low, relaxation.high)[0] > 0
    stages: list[Stage] = []
    for number, units in network.units.items():
        if is_unstable[units].any():
            (source,) = network.layers[number].sources
            chosen = is_unstable[units].nonzero()[:, 0]
            stages.append(_stage(relaxation, is_unstable, source, chosen, int(is_unstable[: units.start].sum())))
    classes = torch.arange(network.classes, device=is_unstable.device)
    return Condensed(
        inputs=network.inputs,
        stages=stages,
        top=_stage(relaxation, is_unstable, network.top, classes, int(is_unstable.sum())),
        low=relaxation.low[0, is_unstable].cpu(),
        high=relaxation.high[0, is_unstable].cpu(),
    )


def _stage(relaxation: Relaxation, is_unstable: Tensor, layer: int, chosen: Tensor, earlier: int) -> Stage:
    """For the `chosen` outputs of a layer, which follows so many unstable units."""
    network = relaxation.network
    at_once = max(1, VALUES_AT_ONCE // (network.width + network.inputs))
    parts = [_in_variables(relaxation, is_unstable, layer, some, earlier) for some in chosen.split(at_once)]
    weights, offset, error = (torch.cat(each).cpu() for each in zip(*parts, strict=True))

    # The bounds add these weights up again, along a row and down a column, with rounding of their own.
    largest = torch.cat([torch.ones(network.inputs), relaxation.high[0, is_unstable][:earlier].cpu()])
    terms = network.inputs + 2 * int(is_unstable.sum())
    error += ROUNDING * math.sqrt(terms) * (weights.abs() @ largest + offset.abs())

    pattern = pattern_of(weights)
    return Stage(
        units=slice(earlier, earlier + len(chosen)),
        reads=network.inputs + earlier,
        pattern=pattern,
        weights=pattern.matrix(pattern.entries),
        offset=offset,
        error=error,
    )


def _in_variables(relaxation: Relaxation, is_unstable: Tensor, layer: int, chosen: Tensor, earlier: int) -> Linear:
    """Those outputs as functions of the variables, [outputs, variables]."""
    network = relaxation.network
    is_active = ~is_unstable & (relaxation.high[0] > 0)
    variable_of = is_unstable.cumsum(0) - 1
    of_units = relaxation.low.new_zeros(len(chosen), earlier)

    def through_relu(number: int, of_output: Tensor) -> Linear:
        units = network.units[number]
        of_units[:, variable_of[units][is_unstable[units]]] = of_output[0][:, is_unstable[units]]
        return Linear(of_output * is_active[units])

    picks = relaxation.low.new_zeros(len(chosen), network.layers[layer].size).scatter_(1, chosen[:, None], 1.0)
    found = relaxation.pulled_back(layer, picks[None], through_relu)
    low, high = (end.flatten() for end in relaxation.region.box())
    of_input = found.coefficients[0]
    weights = torch.cat([of_input * (high - low) / 2, of_units], dim=1)
    offset = found.constant + of_input @ ((low + high) / 2)
    return Linear(weights, offset[0], torch.as_tensor(found.error)[0])
