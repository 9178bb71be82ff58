"""Interval bounds (Gowal et al., 2018): each layer's least and greatest output, from those of its inputs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.proofs.layers import INPUT, Affine, Larger, ReLU, ReluNetwork
from sparring.proofs.regions import TINY, Region


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    @property
    def magnitude(self) -> Tensor:
        """The largest absolute value within it."""
        return torch.maximum(self.low.abs(), self.high.abs())


class _Ellipsoid(NamedTuple):
    """Where a layer's output lies under L2, as long as the layers have only scaled and shifted the input."""

    centre: Tensor
    squared_axes: Tensor


def intervals(
    network: ReluNetwork,
    region: Region,
    tighten: Callable[[int, list[Interval]], Interval] | None = None,
    widen: Callable[[int, list[Interval]], Tensor] | None = None,
) -> list[Interval]:
    """One for each layer's output. Both functions take a layer's number, and the intervals of all layers before it.

    Args:
        tighten: gives a better interval for the input of a ReLU layer.
        widen: gives the rounding error of any other layer.
    """
    found = [Interval(*region.box())]
    ellipsoids: dict[int, _Ellipsoid] = {}
    if region.axes is not None and region.is_within_ellipsoid:
        ellipsoids[INPUT] = _Ellipsoid(region.origin, region.axes.square())

    for number, layer in enumerate(network.layers[1:], 1):
        source = layer.sources[0]
        before = found[source]
        if isinstance(layer, ReLU):
            before = tighten(number, found) if tighten else before
            found.append(Interval(before.low.relu(), before.high.relu()))
            continue

        if isinstance(layer, Larger):
            other = found[layer.sources[2]]
            after = Interval(before.low.maximum(other.low), before.high.maximum(other.high))
        elif not isinstance(layer, Affine):
            other = found[layer.sources[1]]
            after = Interval(before.low + other.low, before.high + other.high)
        elif source == INPUT and layer.is_matrix:
            after = _over_region(layer, region)
        else:
            after = _over_box(layer, before)
            if source in ellipsoids and layer.kind != "pooling":
                centre = layer(ellipsoids[source].centre)
                squares = layer.apply(ellipsoids[source].squared_axes, layer.weight.square())
                radius = (squares + TINY).sqrt()
                after = Interval(after.low.maximum(centre - radius), after.high.minimum(centre + radius))
                if layer.kind == "elementwise":
                    ellipsoids[number] = _Ellipsoid(centre, squares)

        if widen:
            error = widen(number, found)
            after = Interval(after.low - error, after.high + error)
        found.append(after)
    return found


def _over_region(layer: Affine, region: Region) -> Interval:
    """Each output of a first linear layer is a linear function of the input, which the region can bound itself."""
    bias = 0 if layer.bias is None else layer.bias
    rows = layer.weight[None]
    return Interval(bias + region.minimum(rows), bias - region.minimum(-rows))


def _over_box(layer: Affine, before: Interval) -> Interval:
    centre = layer((before.low + before.high) / 2)
    radius = layer.apply((before.high - before.low) / 2, layer.weight.abs())
    return Interval(centre - radius, centre + radius)


def least_leads(network: ReluNetwork, region: Region, leads: Tensor) -> Tensor:
    """Lower bounds on linear functions of the logits, [examples, functions, classes], as [examples, functions].

    They have gradients, to train on, and do not allow for rounding.
    """
    constant = leads.new_zeros(())
    last = network.layers[network.top]
    if isinstance(last, Affine) and last.is_matrix:
        # A difference of two rows is bounded more tightly than each row alone, so the last layer joins the functions.
        if last.bias is not None:
            constant = leads @ last.bias
        leads = leads @ last.weight
        if last.sources == (INPUT,):
            return constant + region.minimum(leads)
        network = network.up_to(last.sources[0])

    output = intervals(network, region)[-1]
    low = output.low.reshape(len(region), -1, 1)
    high = output.high.reshape(len(region), -1, 1)
    # leads · centre − |leads| · radius, both doubled.
    doubled = torch.baddbmm(leads @ (low + high), leads.abs(), low - high)
    return constant + doubled[:, :, 0] / 2
