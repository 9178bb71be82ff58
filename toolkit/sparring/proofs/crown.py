"""Linear bounds: CROWN (Zhang et al., 2018), with optimised slopes (Xu et al., 2021) and splits (Wang et al., 2021).

A ReLU whose input may have either sign lies below a chord, and above any line through 0 of slope 0 to 1. Putting those
in its place, from the last layer to the first, leaves a linear function of the input that is never too high.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.proofs.intervals import Interval, intervals
from sparring.proofs.layers import Affine, Network, ReLU
from sparring.proofs.regions import Region, dot

ROUNDING = 4 * 2**-24  # Of a float32 sum, as a share of its terms' sizes, for each root of their number.
VALUES_AT_ONCE = 1_500_000
TIGHTENED = 12_000_000  # For one example and layer: the units whose bounds are tightened, times the network's size.


@dataclass(frozen=True, eq=False)
class Relaxation:
    """What is known of a network over each example's region.

    Args:
        low: with `high`, bounds on the input of every ReLU, [examples, units].
        rounding: a bound on the rounding error in any output of each layer, [examples, layers].
    """

    network: Network
    region: Region
    low: Tensor
    high: Tensor
    rounding: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Relaxation":
        return Relaxation(self.network, self.region[rows], self.low[rows], self.high[rows], self.rounding[rows])

    def split(self, signs: Tensor) -> "Relaxation":
        """With the inputs of some ReLUs taken to be positive (1) or negative (-1)."""
        return replace(self, low=self.low * (signs <= 0), high=self.high * (signs >= 0))

    def usual_slopes(self, units: int | None = None) -> Tensor:
        """Those that leave the least area, [examples, 1, units]."""
        return (self.high[:, None, :units] > -self.low[:, None, :units]).float()

    def minimum(
        self,
        top: int,
        coefficients: Tensor,
        slopes: Tensor | None = None,
        pulls: Tensor | None = None,
        losses: Tensor | None = None,
    ) -> Tensor:
        """Lower bounds on functions of layer `top`, [examples, functions, its size], as [examples, functions].

        Only a bound that is taken without gradients allows for rounding.

        Args:
            slopes: of the lower lines, [examples, functions, units].
            pulls: what the splits' multipliers add to the coefficient of each ReLU's input.
            losses: is filled with what the chord of each ReLU costs the bound.
        """
        count, functions = coefficients.shape[:2]
        slopes = self.usual_slopes() if slopes is None else slopes
        own_slopes = self._by_layer(slopes)
        own_pulls = {} if pulls is None else self._by_layer(pulls)
        pending, total = {top: coefficients}, coefficients.new_zeros(count, functions)
        for at in range(top, 0, -1):
            if (a := pending.pop(at, None)) is None:
                continue
            layer = self.network[at]
            if isinstance(layer, ReLU):
                low, high = self.low[:, self.network.units[at]], self.high[:, self.network.units[at]]
                unstable = (low < 0) & (high > 0)
                chord = torch.where(unstable, high / (high - low), (high > 0).float())
                falling, lift = a.clamp(max=0), -low * chord * unstable
                line = torch.addcmul((chord * ~unstable)[:, None], own_slopes[at], unstable[:, None].float())
                total, a = total + dot(falling, lift), torch.addcmul(falling * chord[:, None], a - falling, line)
                a = a if pulls is None else a + own_pulls[at]
                if losses is not None:
                    losses[:, :, self.network.units[at]] = -falling * lift[:, None]
            elif not torch.is_grad_enabled():
                total = total - a.abs().sum(2) * self.rounding[:, at, None]
            if isinstance(layer, Affine):
                if layer.bias is not None:
                    total = total + a @ layer.bias.expand(1, *layer.shape).flatten()
                a = layer.transpose(a.reshape(-1, *layer.shape)).reshape(count, functions, -1)
            for source in layer.sources:
                pending[source] = pending[source] + a if source in pending else a
        if not torch.is_grad_enabled():
            total = total - pending[0].abs().sum(2) * self.rounding[:, :1]
        return total + self.region.minimum(pending[0])

    def by_intervals(self, coefficients: Tensor) -> Tensor:
        """`minimum` for the output, from the bounds on the last ReLU layer alone; -inf if the output reads others."""
        at, total = len(self.network) - 1, coefficients.new_zeros(coefficients.shape[:2])
        while isinstance(layer := self.network[at], Affine):
            total = total - coefficients.abs().sum(2) * self.rounding[:, at, None]
            if layer.bias is not None:
                total = total + coefficients @ layer.bias.expand(1, *layer.shape).flatten()
            coefficients = layer.transpose(coefficients.reshape(-1, *layer.shape)).reshape(*total.shape, -1)
            at = layer.sources[0]
        if not isinstance(layer, ReLU):
            return total - torch.inf
        low, high = (ends[:, self.network.units[at]].relu() for ends in (self.low, self.high))
        return total + dot(coefficients.clamp(min=0), low) + dot(coefficients.clamp(max=0), high)

    def _by_layer(self, values: Tensor) -> dict[int, Tensor]:
        sizes = {at: part.stop - part.start for at, part in self.network.units.items() if part.stop <= values.shape[2]}
        return dict(zip(sizes, values.split(list(sizes.values()), 2) if sizes else (), strict=True))

    def optimised(
        self,
        top: int,
        coefficients: Tensor,
        steps: int,
        slopes: Tensor,
        multipliers: Tensor | None = None,
        signs: Tensor | None = None,
        rate: float = 0.5,
    ) -> None:
        """Raise the bounds by Adam on `slopes` and on the splits' `multipliers`, in place. Any values are sound."""
        free = [part.requires_grad_() for part in (slopes, multipliers) if part is not None]
        groups = [{"params": [part], "lr": lr} for part, lr in zip(free, (rate, rate / 8), strict=False)]
        adam = torch.optim.Adam(groups, betas=(0.8, 0.99), maximize=True, fused=slopes.device.type in ("cpu", "cuda"))
        for _ in range(steps if slopes.numel() else 0):
            with torch.enable_grad():
                pulls = None if multipliers is None or signs is None else -multipliers * signs
                bounds = self.minimum(top, coefficients, slopes, pulls).sum()
            for part, gradient in zip(free, torch.autograd.grad(bounds, free, materialize_grads=True), strict=True):
                part.grad = gradient.contiguous().nan_to_num_(0, 0, 0)
            adam.step()
            for part, group, most in zip(free, adam.param_groups, (1, None), strict=False):
                part.clamp_(0, most)
                group["lr"] *= 0.1 ** (1 / steps)
        for part in free:
            part.requires_grad_(False).grad = None


@torch.no_grad()
def relaxed(network: Network, region: Region, steps: int | None = None) -> Relaxation:
    """By intervals. With `steps`, each layer's unstable units get linear bounds too, optimised for so many steps."""
    low, high = (region.origin.new_zeros(len(region), network.width) for _ in range(2))
    relaxation = Relaxation(network, region, low, high, low.new_zeros(len(region), len(network)))
    relaxation.rounding[:, 0] = ROUNDING * _largest(region.box()).flatten(1).amax(1)

    def widen(at: int, found: list[Interval]) -> Tensor:
        layer, terms = network[at], 1
        size, *other = (_largest(found[source]) for source in layer.sources)
        if isinstance(layer, Affine):
            size = layer.apply(size, layer.weight.abs()) + (0 if layer.bias is None else layer.bias.abs())
            terms = layer.terms + 1
        relaxation.rounding[:, at] = ROUNDING * math.sqrt(terms) * sum(other, size).reshape(len(size), -1).amax(1)
        return relaxation.rounding[:, at].view(-1, *[1] * len(layer.shape))

    def tighten(at: int, found: list[Interval]) -> Interval:
        source, units = network[at].sources[0], network.units[at]
        low[:, units], high[:, units] = (end.reshape(len(end), -1) for end in found[source])
        if steps is not None and (units.start or region.axes is not None or type(region) is not Region):
            _tighten(relaxation, source, units, steps)
        return low[:, units].reshape(-1, *network[at].shape), high[:, units].reshape(-1, *network[at].shape)

    intervals(network, region, tighten, widen)
    # A bound that is not a number would pass for a stable unit's, so it spoils the example's proof.
    relaxation.rounding[~(low.isfinite() & high.isfinite()).all(1)] = torch.nan
    return relaxation


def _largest(interval: Interval) -> Tensor:
    return torch.maximum(interval[0].abs(), interval[1].abs())


def _tighten(relaxation: Relaxation, source: int, units: slice, steps: int) -> None:
    """The most unstable units first, as many as the work allows."""
    low, high = relaxation.low[:, units], relaxation.high[:, units]
    width = max(low.shape[1], units.start + relaxation.network[0].size)
    for effort in (0, steps) if steps and units.start else (0,):
        doubt = torch.minimum(-low, high).clamp(min=0)
        counts = (doubt > 0).sum(1).clamp(max=max(1, TIGHTENED // width))
        at_once = max(1, VALUES_AT_ONCE // (2 * width))
        order = counts.argsort(descending=True)[: int((counts > 0).sum())]
        while len(order):
            count = int(counts[order[0]])
            rows, order = order[: max(1, at_once // count)], order[max(1, at_once // count) :]
            part = relaxation[rows]
            for chosen in doubt[rows].topk(count).indices.split(at_once, dim=1):
                picks = low.new_zeros(*chosen.shape, low.shape[1]).scatter_(2, chosen[:, :, None], 1.0)
                picks, slopes = torch.cat([picks, -picks], dim=1), part.usual_slopes(units.start)
                if effort:
                    part.optimised(source, picks, effort, slopes := slopes.repeat(1, picks.shape[1], 1))
                least, most = part.minimum(source, picks, slopes).chunk(2, dim=1)
                cells = rows[:, None], chosen
                low[cells], high[cells] = low[cells].fmax(least), high[cells].fmin(-most)
