"""Max pooling as ReLU layers, since max(a, b) = a + ReLU(b − a). The bounds and the splits then need nothing new."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.proofs.layers import Affine, Larger, Layer, ReLU, Sum, reshaping

Windows = list[list[int]]
"""For each output along one axis, the places that it reads."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Maximum(Layer):
    """Over windows, which are given for each pooled axis of one example. No network holds it: see `append_maximum`."""

    windows: dict[int, Windows]
    device: torch.device


def sliding_windows(*, length: int, count: int, size: int, stride: int, padding: int, dilation: int) -> Windows:
    starts = range(-padding, count * stride - padding, stride)
    spans = (range(start, start + size * dilation, dilation) for start in starts)
    return [[place for place in span if 0 <= place < length] for span in spans]


def adaptive_windows(length: int, count: int) -> Windows:
    return [list(range(each * length // count, math.ceil((each + 1) * length / count))) for each in range(count)]


def append_maximum(layers: list[Layer], maximum: Maximum) -> None:
    """Add the layers that compute it. The last of them gives the result."""

    def appended(layer: Layer) -> int:
        layers.append(layer)
        return len(layers) - 1

    def larger(first: int, second: int) -> int:
        shape = layers[first].shape
        minus_one = -torch.ones((), device=maximum.device)
        negated = appended(
            Affine(sources=(first,), shape=shape, apply=torch.mul, transpose=torch.neg, weight=minus_one)
        )
        difference = appended(Sum(sources=(second, negated), shape=shape))
        excess = appended(ReLU(sources=(difference,), shape=shape))
        return appended(Larger(sources=(first, excess, second), shape=shape))

    # The largest of some ReLUs is the ReLU of their largest input, which has fewer units and is bounded better.
    (current,) = maximum.sources
    follows_relu = isinstance(layers[current], ReLU)
    if follows_relu:
        (current,) = layers[current].sources

    for axis, windows in maximum.windows.items():
        longest = max(map(len, windows))
        filled_up = torch.tensor([each + each[-1:] * (longest - len(each)) for each in windows], device=maximum.device)
        rivals = [appended(_picking(layers, current, axis, places)) for places in filled_up.T]
        while len(rivals) > 1:
            rivals = [*rivals[2:], larger(rivals[0], rivals[1])]
        current = rivals[0]

    if follows_relu:
        current = appended(ReLU(sources=(current,), shape=layers[current].shape))
    if layers[current].shape != maximum.shape:
        appended(reshaping(current, layers[current].shape, maximum.shape))


def _picking(layers: list[Layer], source: int, axis: int, places: Tensor) -> Affine:
    before = layers[source].shape

    def transpose(coefficients: Tensor) -> Tensor:
        return coefficients.new_zeros(len(coefficients), *before).index_add(axis + 1, places, coefficients)

    return Affine(
        sources=(source,),
        shape=(*before[:axis], len(places), *before[axis + 1 :]),
        apply=lambda x, _: x.index_select(axis + 1, places),
        transpose=transpose,
        weight=torch.ones(()),
        kind="pooling",
    )
