"""Bounds on cases of a condensed network. Tensors here have a column for each case.

The walk is `crown`'s, from the last stage to the first. A unit with a positive coefficient gives way to a line, and one
with a negative coefficient to a mix of its chord and its plane. A case makes two choices for each unit:

    the first    the slope of its line, from 0 to 1; or once it is split, the split's multiplier, 0 or more
    the second   the plane's part in the mix, from 0 to 1

Any such choices give a sound bound. Their gradients come from a pass forwards, from the corner at which the bound is
reached, through those same lines, chords and planes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.proofs.ascent import Ascent
from sparring.proofs.condensing import Condensed
from sparring.proofs.crown import instability
from sparring.proofs.planes import Planes
from sparring.proofs.splitting import Bounded, Cases

MOMENTUM = 0.5
LAST_RATE = 0.1  # As a share of the first.
LEAST_MIX = 0.02  # A plane that has no part gets no gradient.
RECENT = 0.2  # The weight of the latest pass forwards, in the mean from which splits are chosen.


class Tuning(NamedTuple):
    steps: int
    rate: float
    plane_rate: float = 0.0


FOR_WHOLE_CLAIMS = Tuning(steps=25, rate=0.3, plane_rate=0.2)
FOR_CASES = Tuning(steps=10, rate=0.3, plane_rate=0.1)


class _Units(NamedTuple):
    """In each case. A unit is *free* if it is unstable and not split. Any other is its own chord and its own line."""

    signs: Tensor
    free: Tensor
    fixed_slopes: Tensor
    chord_slopes: Tensor
    intercepts: Tensor


class _Walk(NamedTuple):
    """A bound, and the coefficients in it: of the input's elements, of the units' outputs, and of their planes."""

    bounds: Tensor
    of_input: Tensor
    of_outputs: Tensor
    of_planes: Tensor


class _Corner(NamedTuple):
    """Where a bound is reached: the variables, the units' inputs, and how far each plane lies above its chord."""

    variables: Tensor
    inputs: Tensor
    plane_excess: Tensor


@dataclass(frozen=True)
class CondensedBounds:
    """`planes` has one entry for each stage, or none. They go on being tuned, for the cases that are open."""

    network: Condensed
    planes: list[Planes]
    first_tuning: Tuning = FOR_WHOLE_CLAIMS

    @property
    def at_once(self) -> int:
        return 32 if self.planes else 256  # Planes suit a few cases better than many.

    def first_choices(self, cases: int) -> Tensor:
        slopes = self.network.chord_slopes().round()
        return torch.stack([slopes, torch.full_like(slopes, 0.5)]).repeat(cases, 1, 1)

    def __call__(self, cases: Cases, *, are_whole: bool) -> Bounded:
        tuning = self.first_tuning if are_whole else FOR_CASES
        units = self._units(cases.signs.T.float().contiguous())
        choices = cases.choices.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
        ceilings = torch.stack([1 / units.free, torch.ones_like(units.free)])  # A multiplier has none.
        ascent = Ascent(choices, MOMENTUM)
        top = self.network.top
        leads = cases.leads.T.contiguous()
        of_variables = top.weights.transposed @ leads
        constants = cases.constants + top.offset @ leads - top.error @ leads.abs()

        walk = self._walk(of_variables, constants, units, choices)
        bounds = walk.bounds
        scales = self._scales(walk, units)
        mean_inputs = torch.zeros_like(units.free)
        mean_outputs = torch.zeros_like(units.free)
        for step in range(tuning.steps):
            is_open = ~(bounds > 0)
            if not is_open.any():
                break
            corner = self._corner(walk, units, choices)
            mean_inputs.lerp_(corner.inputs, max(RECENT, 1 / (step + 1)))
            mean_outputs.lerp_(corner.variables[self.network.inputs :], max(RECENT, 1 / (step + 1)))

            decay = LAST_RATE ** (step / tuning.steps)
            ascent.step(_gradient(walk, corner, units), tuning.rate * decay, scales)
            choices.clamp_(min=0).clamp_(max=ceilings)
            choices[1].clamp_(min=LEAST_MIX)
            for planes, stage in zip(self.planes, self.network.stages, strict=False):
                coefficients = walk.of_planes[stage.units] * is_open
                planes.tune(coefficients, corner.variables[: stage.reads], tuning.plane_rate * decay)

            walk = self._walk(of_variables, constants, units, choices)
            bounds = bounds.fmax(walk.bounds)

        # A split takes away what a unit's output is above its ReLU, where the bound is reached.
        excess = (mean_outputs - mean_inputs.relu()).clamp(min=0) + 0.1 * units.intercepts
        gains = (1e-9 - walk.of_outputs.clamp(max=0) * excess) * units.free
        return Bounded(bounds, choices.permute(2, 0, 1), gains.T)

    def _units(self, signs: Tensor) -> _Units:
        low = self.network.low[:, None]
        slopes = self.network.chord_slopes()[:, None]
        is_unstable = instability(low, self.network.high[:, None]) > 0
        free = (is_unstable & (signs == 0)).float()
        fixed_slopes = torch.where(is_unstable, (signs > 0).float(), slopes)
        return _Units(signs, free, fixed_slopes, fixed_slopes + free * slopes, -low * slopes * free)

    def _scales(self, walk: _Walk, units: _Units) -> Tensor:
        """Of the steps. A multiplier is of about the size of the coefficients in its stage."""
        sizes = walk.of_outputs.abs()
        for stage in self.network.stages:
            sizes[stage.units] += sizes[stage.units].mean(0) / 2
        return torch.stack([torch.where(units.free > 0, 1, sizes), units.free])

    def _walk(self, of_variables: Tensor, constants: Tensor, units: _Units, choices: Tensor) -> _Walk:
        network = self.network
        line_slopes = torch.addcmul(units.fixed_slopes, choices[0], units.free)
        # Within a case, sign × input ≥ 0. So taking any multiple of it away can only lower the function there.
        pulls = choices[0] * units.signs
        coefficients = of_variables.clone()
        of_outputs = coefficients[network.inputs :]
        of_planes = torch.zeros_like(of_outputs)
        bounds = constants.clone()

        for place, stage in reversed(list(enumerate(network.stages))):
            own = stage.units
            earlier = coefficients[: stage.reads]
            on_lines = of_outputs[own].clamp(min=0)
            on_chords = of_outputs[own].clamp(max=0)
            if self.planes:
                on_planes = of_planes[own] = on_chords * choices[1, own] * units.free[own]
                on_chords -= on_planes
                earlier.addmm_(self.planes[place].weights.transposed, on_planes)
                bounds += (self.planes[place].heights + stage.error) @ on_planes
            of_inputs = on_lines * line_slopes[own] + on_chords * units.chord_slopes[own] - pulls[own]
            earlier.addmm_(stage.weights.transposed, of_inputs)
            bounds += (on_chords * units.intercepts[own]).sum(0)
            bounds += stage.offset @ of_inputs - stage.error @ of_inputs.abs()

        of_input = coefficients[: network.inputs]
        return _Walk(bounds - of_input.abs().sum(0), of_input, of_outputs, of_planes)

    def _corner(self, walk: _Walk, units: _Units, choices: Tensor) -> _Corner:
        network = self.network
        line_slopes = torch.addcmul(units.fixed_slopes, choices[0], units.free)
        variables = torch.cat([-walk.of_input.sign(), walk.of_outputs])  # The outputs are filled in below.
        outputs = variables[network.inputs :]
        inputs = torch.empty_like(outputs)
        plane_excess = torch.zeros_like(outputs)

        for place, stage in enumerate(network.stages):
            own = stage.units
            earlier = variables[: stage.reads]
            inputs[own] = torch.addmm(stage.offset[:, None], stage.weights.plain, earlier)
            above = torch.addcmul(units.intercepts[own], units.chord_slopes[own], inputs[own])
            if self.planes:
                planes = self.planes[place]
                plane_excess[own] = torch.addmm(planes.heights[:, None], planes.weights.plain, earlier) - above
                above += choices[1, own] * units.free[own] * plane_excess[own]
            outputs[own] = torch.where(walk.of_outputs[own] < 0, above, line_slopes[own] * inputs[own])
        return _Corner(variables, inputs, plane_excess)


def _gradient(walk: _Walk, corner: _Corner, units: _Units) -> Tensor:
    """Of each case's bound, by its choices."""
    first = corner.inputs * (walk.of_outputs.clamp(min=0) * units.free - units.signs)
    second = walk.of_outputs.clamp(max=0) * corner.plane_excess
    return torch.stack([first, second])
