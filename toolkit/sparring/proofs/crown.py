"""Linear bounds: CROWN (Zhang et al., 2018), with optimised slopes (Xu et al., 2021) and splits (Wang et al., 2021).

A ReLU is *unstable* if its input may have either sign. It then lies below a chord, and above any line through 0 of
slope 0 to 1. To bound a linear function of the output from below, walk from the last layer to the first. Put the line
in place of each ReLU whose coefficient is positive, and the chord in place of each other one. That leaves a linear
function of the input that is never too high, and the region gives its minimum.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.proofs.intervals import Interval, intervals
from sparring.proofs.layers import INPUT, Affine, ReLU, ReluNetwork
from sparring.proofs.regions import Region, dot

ROUNDING = 4 * 2**-24  # Of a float32 sum, as a share of its terms' sizes, for each root of their number.
VALUES_AT_ONCE = 1_500_000
TIGHTENED = 12_000_000  # For one example and layer: the units whose bounds are tightened, times the network's size.


class Linear(NamedTuple):
    """Functions of a layer: `coefficients`, [examples, functions, size], plus `constant`, give or take `error`."""

    coefficients: Tensor
    constant: Tensor | float = 0.0
    error: Tensor | float = 0.0


class _Substituted(NamedTuple):
    """A linear function of a ReLU layer's output, once lines and chords stand for the ReLUs."""

    coefficients: Tensor  # Of the layer's input.
    on_chords: Tensor  # The negative coefficients of its output.
    intercepts: Tensor  # Of the chords.


@dataclass(frozen=True, eq=False, kw_only=True)
class Relaxation:
    """What is known of a network over each example's region.

    Args:
        low: with `high`, bounds on the input of every ReLU, [examples, units].
        rounding: a bound on the rounding error in any output of each layer, [examples, layers].
    """

    network: ReluNetwork
    region: Region
    low: Tensor
    high: Tensor
    rounding: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Relaxation":
        return replace(
            self, region=self.region[rows], low=self.low[rows], high=self.high[rows], rounding=self.rounding[rows]
        )

    def split(self, signs: Tensor) -> "Relaxation":
        """With the inputs of some ReLUs taken to be positive (1) or negative (-1)."""
        return replace(self, low=self.low * (signs <= 0), high=self.high * (signs >= 0))

    def usual_slopes(self, units: int | None = None) -> Tensor:
        """Those that leave the least area under the ReLU, for so many of the first units, [examples, 1, units]."""
        return (self.high[:, None, :units] > -self.low[:, None, :units]).float()

    def minimum(
        self,
        top: int,
        coefficients: Tensor,
        slopes: Tensor | None = None,
        pulls: Tensor | None = None,
        chord_costs: Tensor | None = None,
    ) -> Tensor:
        """Lower bounds on functions of layer `top`, [examples, functions, its size], as [examples, functions].

        Only a bound that is taken without gradients allows for rounding.

        Args:
            slopes: of the lower lines, [examples, functions, units].
            pulls: what the splits' multipliers add to the coefficient of each ReLU's input.
            chord_costs: is filled with what the chord of each ReLU costs the bound.
        """
        slopes_of = self._by_layer(self.usual_slopes() if slopes is None else slopes)
        pulls_of = None if pulls is None else self._by_layer(pulls)

        def through_relu(number: int, of_output: Tensor) -> Linear:
            units = self.network.units[number]
            substituted = self._substitute(units, of_output, slopes_of[number])
            if chord_costs is not None:
                chord_costs[:, :, units] = -substituted.on_chords * substituted.intercepts[:, None]
            of_input = substituted.coefficients if pulls_of is None else substituted.coefficients + pulls_of[number]
            return Linear(of_input, dot(substituted.on_chords, substituted.intercepts))

        below = self.pulled_back(top, coefficients, through_relu)
        return below.constant - below.error + self.region.minimum(below.coefficients)

    def pulled_back(self, top: int, coefficients: Tensor, through_relu: Callable[[int, Tensor], Linear]) -> Linear:
        """Functions of layer `top` as functions of the input. Their `error` is 0 where gradients are on.

        Args:
            through_relu: takes a ReLU layer's number and functions of its output, and gives functions of its input.
        """
        allows_for_rounding = not torch.is_grad_enabled()
        # At each point of the walk, a function is `constant` plus these coefficients times those layers.
        constant = coefficients.new_zeros(coefficients.shape[:2])
        error = torch.zeros_like(constant)
        pending = {top: coefficients}
        for number in range(top, INPUT, -1):
            if number not in pending:
                continue
            coefficients = pending.pop(number)
            layer = self.network.layers[number]
            if isinstance(layer, ReLU):
                of_input = through_relu(number, coefficients)
                constant = constant + of_input.constant
                coefficients = of_input.coefficients
            elif allows_for_rounding:
                error = error + self._rounding_cost(number, coefficients)
            if isinstance(layer, Affine):
                constant = constant + layer.constant_of(coefficients)
                coefficients = layer.pulled_back(coefficients)
            for source in layer.sources[:2]:
                pending[source] = pending[source] + coefficients if source in pending else coefficients

        if allows_for_rounding:
            error = error + self._rounding_cost(INPUT, pending[INPUT])
        return Linear(pending[INPUT], constant, error)

    def _substitute(self, units: slice, coefficients: Tensor, slopes: Tensor) -> _Substituted:
        low = self.low[:, units]
        high = self.high[:, units]
        unstable = (low < 0) & (high > 0)
        # The chord joins (low, 0) to (high, high). A stable ReLU is its own chord and its own line, of slope 0 or 1.
        chord_slopes = torch.where(unstable, high / (high - low), (high > 0).float())
        intercepts = -low * chord_slopes * unstable
        line_slopes = torch.addcmul((chord_slopes * ~unstable)[:, None], slopes, unstable[:, None].float())

        on_chords = coefficients.clamp(max=0)
        on_lines = coefficients - on_chords
        of_input = torch.addcmul(on_chords * chord_slopes[:, None], on_lines, line_slopes)
        return _Substituted(of_input, on_chords, intercepts)

    def _rounding_cost(self, number: int, coefficients: Tensor) -> Tensor:
        """The most that the rounding of this layer's outputs can take from functions of them."""
        return coefficients.abs().sum(2) * self.rounding[:, number, None]

    def _by_layer(self, values: Tensor) -> dict[int, Tensor]:
        """Each ReLU layer's part of [examples, functions, units], which may stop short of the later layers."""
        covered = {number: units for number, units in self.network.units.items() if units.stop <= values.shape[2]}
        if not covered:
            return {}
        sizes = [units.stop - units.start for units in covered.values()]
        return dict(zip(covered, values.split(sizes, 2), strict=True))

    def by_intervals(self, coefficients: Tensor) -> Tensor:
        """`minimum` for the output, from the bounds on the last ReLU layer alone; -inf if the output reads others."""
        constant = coefficients.new_zeros(coefficients.shape[:2])
        number = self.network.top
        while isinstance(layer := self.network.layers[number], Affine):
            constant = constant - self._rounding_cost(number, coefficients) + layer.constant_of(coefficients)
            coefficients = layer.pulled_back(coefficients)
            number = layer.sources[0]
        if not isinstance(layer, ReLU):
            return constant - torch.inf
        units = self.network.units[number]
        least = self.low[:, units].relu()
        most = self.high[:, units].relu()
        return constant + dot(coefficients.clamp(min=0), least) + dot(coefficients.clamp(max=0), most)

    def optimise(
        self,
        top: int,
        coefficients: Tensor,
        steps: int,
        slopes: Tensor,
        multipliers: Tensor | None = None,
        signs: Tensor | None = None,
        rate: float = 0.5,
    ) -> None:
        """Raise the bounds by Adam on `slopes` and on the splits' `multipliers`, in place.

        Any slopes from 0 to 1 and any multipliers of 0 or more give a sound bound, so this cannot make a proof false.
        """
        if slopes.numel() == 0:
            return
        tuned = [slopes] if multipliers is None else [slopes, multipliers]
        groups = [{"params": [slopes.requires_grad_()], "lr": rate}]
        if multipliers is not None:
            groups.append({"params": [multipliers.requires_grad_()], "lr": rate / 8})
        adam = torch.optim.Adam(groups, betas=(0.8, 0.99), maximize=True, fused=slopes.device.type in ("cpu", "cuda"))

        for _ in range(steps):
            with torch.enable_grad():
                pulls = None if multipliers is None or signs is None else -multipliers * signs
                total = self.minimum(top, coefficients, slopes, pulls).sum()
            if not total.requires_grad:  # The earlier ReLUs are all on other branches.
                break
            gradients = torch.autograd.grad(total, tuned, materialize_grads=True)
            for values, gradient in zip(tuned, gradients, strict=True):
                values.grad = gradient.contiguous().nan_to_num_(0, 0, 0)
            adam.step()
            slopes.clamp_(0, 1)
            if multipliers is not None:
                multipliers.clamp_(min=0)
            for group in adam.param_groups:
                group["lr"] *= 0.1 ** (1 / steps)  # To a tenth by the last step.

        for values in tuned:
            values.requires_grad_(False)
            values.grad = None


def instability(low: Tensor, high: Tensor) -> Tensor:
    """How far a ReLU's input reaches to its nearer side of 0. For a stable one that is 0."""
    return torch.minimum(-low, high).clamp(min=0)


@torch.no_grad()
def relaxed(network: ReluNetwork, region: Region, steps: int | None = None) -> Relaxation:
    """By intervals. With `steps`, each layer's unstable units get linear bounds too, optimised for so many steps."""
    examples = len(region)
    low = region.origin.new_zeros(examples, network.width)
    high = torch.zeros_like(low)
    rounding = low.new_zeros(examples, len(network.layers))
    rounding[:, INPUT] = ROUNDING * Interval(*region.box()).magnitude.flatten(1).amax(1)
    # It is filled in layer by layer. A layer's linear bounds read only the layers before it.
    relaxation = Relaxation(network=network, region=region, low=low, high=high, rounding=rounding)

    def widen(number: int, found: list[Interval]) -> Tensor:
        layer = network.layers[number]
        magnitude = found[layer.sources[0]].magnitude
        if isinstance(layer, Affine):
            terms = layer.terms + 1
            magnitude = layer.apply(magnitude, layer.weight.abs())
            if layer.bias is not None:
                magnitude = magnitude + layer.bias.abs()
        else:
            terms = 1
            magnitude = magnitude + found[layer.sources[1]].magnitude
        rounding[:, number] = ROUNDING * math.sqrt(terms) * magnitude.reshape(examples, -1).amax(1)
        return rounding[:, number].view(-1, *[1] * len(layer.shape))

    def tighten(number: int, found: list[Interval]) -> Interval:
        layer = network.layers[number]
        source = layer.sources[0]
        units = network.units[number]
        low[:, units] = found[source].low.reshape(examples, -1)
        high[:, units] = found[source].high.reshape(examples, -1)
        first_over_a_box = units.start == 0 and region.is_box  # There, lines gain little or nothing on intervals.
        if steps is not None and not first_over_a_box:
            _tighten(relaxation, source, units, 0)
            if steps and units.start > 0:  # Only earlier ReLUs have slopes to optimise.
                _tighten(relaxation, source, units, steps)
        return Interval(low[:, units].reshape(-1, *layer.shape), high[:, units].reshape(-1, *layer.shape))

    intervals(network, region, tighten, widen)
    # A bound that is not a number would pass for a stable unit's, so it spoils the example's proof.
    all_finite = (low.isfinite() & high.isfinite()).all(1)
    rounding[~all_finite] = torch.nan
    return relaxation


def _tighten(relaxation: Relaxation, source: int, units: slice, steps: int) -> None:
    """Narrow the bounds on one ReLU layer's inputs, in place: the most unstable first, as many as the work allows."""
    low = relaxation.low[:, units]
    high = relaxation.high[:, units]
    values_per_unit = max(low.shape[1], units.start + relaxation.network.inputs)
    units_at_once = max(1, VALUES_AT_ONCE // (2 * values_per_unit))

    unstable = instability(low, high)
    counts = (unstable > 0).sum(1).clamp(max=max(1, TIGHTENED // values_per_unit))
    # Examples with about as many units to tighten go together.
    waiting = counts.argsort(descending=True)[: int((counts > 0).sum())]
    while len(waiting):
        count = int(counts[waiting[0]])
        examples_at_once = max(1, units_at_once // count)
        rows = waiting[:examples_at_once]
        waiting = waiting[examples_at_once:]
        part = relaxation[rows]
        for chosen in unstable[rows].topk(count).indices.split(units_at_once, dim=1):
            bounds = _linear_bounds(part, source, units, chosen, steps)
            cells = rows[:, None], chosen
            low[cells] = low[cells].fmax(bounds.low)
            high[cells] = high[cells].fmin(bounds.high)


def _linear_bounds(relaxation: Relaxation, source: int, units: slice, chosen: Tensor, steps: int) -> Interval:
    """On the outputs `chosen`, [examples, some], of layer `source`, which the ReLUs `units` read."""
    picks = relaxation.low.new_zeros(*chosen.shape, units.stop - units.start).scatter_(2, chosen[:, :, None], 1.0)
    functions = torch.cat([picks, -picks], dim=1)  # The greatest x is minus the least −x.
    slopes = relaxation.usual_slopes(units.start)
    if steps:
        slopes = slopes.repeat(1, functions.shape[1], 1)
        relaxation.optimise(source, functions, steps, slopes)
    least, least_negated = relaxation.minimum(source, functions, slopes).chunk(2, dim=1)
    return Interval(least, -least_negated)
