"""Operators that work element by element, and reductions."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from sparring.onnx_graphs.values import DTYPES, Integers, integers, supported


def unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """With a signature that takes no attribute."""
    return lambda x: function(x)


def binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: function(a, b)


def variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *parts: reduce(function, parts)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    return torch.pow(base, exponent).to(base.dtype)


def where(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(condition, chosen, otherwise)


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes are about 8-bit floats only."""
    supported(to in DTYPES, f"Cast to the data type {to}")
    return x.to(DTYPES[to])


def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    least = None if min is None else torch.as_tensor(min).item()
    most = None if max is None else torch.as_tensor(max).item()
    return x if least is None and most is None else x.clamp(least, most)


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x < 0, slope * x, x)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Tensor:
    return gamma * functional.elu(x, alpha)


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * torch.sigmoid(alpha * x)


def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


def along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """A softmax or its like."""

    def apply(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)

    return apply


def from_axis_on(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Before version 13, a softmax took all the later axes together."""

    def apply(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x.flatten(axis), axis).reshape(x.shape)

    return apply


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Integers = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        named = integers(axes)
        if not named and noop_with_empty_axes:
            return x
        return function(x, dim=named or list(range(x.ndim)), keepdim=bool(keepdims))

    return apply
