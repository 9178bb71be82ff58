"""Operators with weights or windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sparring.onnx_graphs.values import supported

Sizes = Sequence[int]


class _Margins(NamedTuple):
    """The padding of each axis of an image."""

    before: list[int]
    after: list[int]

    def suit_torch(self, kernel: Sizes | None = None) -> bool:
        """torch's own layers pad both sides alike, and its pooling by at most half of a window."""
        too_wide = kernel is not None and any(2 * each > size for each, size in zip(self.before, kernel, strict=True))
        return self.before == self.after and not too_wide

    def around(self, x: Tensor, value: float = 0.0) -> Tensor:
        last_axis_first = zip(reversed(self.before), reversed(self.after), strict=True)
        return functional.pad(x, [size for pair in last_axis_first for size in pair], value=value)


def _margins(x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> _Margins:
    rank = len(kernel)
    if not auto_pad.startswith("SAME"):
        stated = list(pads) or [0] * 2 * rank
        return _Margins(stated[:rank], stated[rank:])
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (window - 1) * dilation + 1 - size)
        for size, window, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return _Margins(smaller, larger) if auto_pad == "SAME_UPPER" else _Margins(larger, smaller)


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    kernel = weight.shape[2:]
    strides = strides or [1] * len(kernel)
    dilations = dilations or [1] * len(kernel)
    margins = _margins(x, kernel, strides, dilations, pads, auto_pad)
    convolve = getattr(functional, f"conv{len(kernel)}d")
    if margins.suit_torch():
        return convolve(x, weight, bias, strides, margins.before, dilations, group)
    return convolve(margins.around(x), weight, bias, strides, 0, dilations, group)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Tensor:
    strides = strides or [1] * len(kernel_shape)
    dilations = dilations or [1] * len(kernel_shape)
    margins = _margins(x, kernel_shape, strides, dilations, pads, auto_pad)
    pool = getattr(functional, f"max_pool{len(kernel_shape)}d")
    if margins.suit_torch(kernel_shape):
        return pool(x, kernel_shape, strides, margins.before, dilations, bool(ceil_mode))
    supported(not ceil_mode, "MaxPool with both ceil_mode and uneven padding")
    return pool(margins.around(x, -math.inf), kernel_shape, strides, 0, dilations)


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    supported(all(each == 1 for each in dilations), "AveragePool with dilations")
    ones = [1] * len(kernel_shape)
    strides = strides or ones
    margins = _margins(x, kernel_shape, strides, ones, pads, auto_pad)
    pool = getattr(functional, f"avg_pool{len(kernel_shape)}d")
    if margins.suit_torch(kernel_shape):
        return pool(x, kernel_shape, strides, margins.before, bool(ceil_mode), bool(count_include_pad))
    supported(not ceil_mode, "AveragePool with both ceil_mode and uneven padding")
    means = pool(margins.around(x), kernel_shape, strides)
    if count_include_pad:
        return means
    share_inside = pool(margins.around(torch.ones_like(x)[:1]), kernel_shape, strides)
    return means / share_inside


def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True)


def general_product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    rows = a.T if transA else a
    weight = b if transB else b.T
    if alpha == beta == 1:
        return functional.linear(rows, weight, c)
    product = alpha * functional.linear(rows, weight)
    return product if c is None else product + beta * c


def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
) -> Tensor:
    supported(query.ndim == 4 and not softcap, "Attention with joined heads or a soft cap")
    return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=bool(is_causal), scale=scale)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    supported(spatial and not training_mode, "BatchNormalization in training mode, or for each pixel")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[axis:]
    return functional.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)


def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return functional.group_norm(x, x.shape[1], scale, bias, epsilon)


def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.group_norm(x, num_groups, scale, bias, epsilon)


def response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    return functional.local_response_norm(x, size, alpha, beta, bias)


def dropout(x: Tensor, ratio: Tensor | float = 0.5, training_mode: Tensor | bool = False, *, seed: int = 0) -> Tensor:
    supported(not training_mode, "Dropout in training mode, which is random")
    return x


def resize(
    x: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """The kinds that torch has. The check against ONNX Runtime refuses any other."""
    supported(x.ndim == 4, "Resize on something other than images")
    size = None
    factors = None
    if sizes is not None:
        size = sizes[2:].tolist()
    elif scales is not None:
        factors = scales[2:].tolist()
    if mode == "nearest":
        nearest = "nearest" if coordinate_transformation_mode == "asymmetric" else "nearest-exact"
        return functional.interpolate(x, size, factors, nearest)
    corners = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(x, size, factors, f"bi{mode}", corners, antialias=bool(antialias))
