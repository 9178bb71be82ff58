"""Interval bounds (Gowal et al., 2018): each layer's least and greatest output, from those of its inputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.proofs.layers import Affine, Network, ReLU
from sparring.proofs.regions import Region

Interval = tuple[Tensor, Tensor]


def intervals(
    network: Network,
    region: Region,
    tighten: Callable[[int, list[Interval]], Interval] | None = None,
    widen: Callable[[int, list[Interval]], Tensor] | None = None,
) -> list[Interval]:
    """Both functions take a layer's number, and the intervals of all layers before it.

    Args:
        tighten: gives a better interval for the input of a ReLU layer.
        widen: gives the rounding error of any other layer.
    """
    found = [region.box()]
    # Under L2: while a layer only scales and shifts the input, its value at the origin and its squared half-axes.
    plain = region.axes is not None and type(region) is Region and not ((region.axes == 0) & (region.up > 0)).any()
    balls = {0: (region.origin, region.axes.square())} if plain and region.axes is not None else {}
    for at, layer in enumerate(network[1:], 1):
        source = layer.sources[0]
        low, high = found[source]
        if isinstance(layer, ReLU):
            low, high = tighten(at, found) if tighten else (low, high)
            low, high = low.relu(), high.relu()
        elif not isinstance(layer, Affine):
            low, high = low + found[layer.sources[1]][0], high + found[layer.sources[1]][1]
        elif source == 0 and layer.kind == "linear" and len(layer.shape) == 1:
            bias = 0 if layer.bias is None else layer.bias
            low, high = bias + region.minimum(layer.weight[None]), bias - region.minimum(-layer.weight[None])
        else:
            middle, radius = layer((low + high) / 2), layer.apply((high - low) / 2, layer.weight.abs())
            low, high = middle - radius, middle + radius
            if source in balls and layer.kind != "pooling":
                centre, squares = layer(balls[source][0]), layer.apply(balls[source][1], layer.weight.square())
                radius = (squares + 1e-30).sqrt()
                low, high = low.maximum(centre - radius), high.minimum(centre + radius)
                balls |= {at: (centre, squares)} if layer.kind == "elementwise" else {}
        error = widen(at, found) if widen and not isinstance(layer, ReLU) else None
        found.append((low, high) if error is None else (low - error, high + error))
    return found


def least_leads(network: Network, region: Region, leads: Tensor) -> Tensor:
    """Lower bounds on functions of the output, [examples, functions, outputs]. A last linear layer joins them first."""
    last, constant = network[-1], leads.new_zeros(())
    if isinstance(last, Affine) and last.kind == "linear" and len(last.shape) == 1:
        constant, leads = constant if last.bias is None else leads @ last.bias, leads @ last.weight
        if last.sources == (0,):
            return constant + region.minimum(leads)
        network = Network(network[: last.sources[0] + 1])
    low, high = (end.reshape(len(region), -1, 1) for end in intervals(network, region)[-1])
    return constant + torch.baddbmm(leads @ (low + high), leads.abs(), low - high)[:, :, 0] / 2
