"""Operators that move elements about, or make tensors of a given shape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sparring.onnx_graphs.values import Integers, integers, supported

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device=x.device)


def size_of(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), device=x.device)


def reshape(x: Tensor, shape: Integers, *, allowzero: int = 0) -> Tensor:
    """A 0 keeps that axis's size."""
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(integers(shape))])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.permute(list(perm or reversed(range(x.ndim))))


def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(integers(axes))


def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    named = integers(axes)
    rank = x.ndim + len(named)
    for axis in sorted(axis % rank for axis in named):
        x = x.unsqueeze(axis)
    return x


def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


def split(x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return x.chunk(num_outputs, axis) if split is None else x.split_with_sizes(integers(split), axis)


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, indices.flatten() % x.shape[axis])
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def slice_of(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    firsts = integers(starts)
    named = range(len(firsts)) if axes is None else integers(axes)
    strides = [1] * len(firsts) if steps is None else integers(steps)
    for axis, first, end, stride in zip(named, firsts, integers(ends), strides, strict=True):
        kept = range(x.shape[axis])[first:end:stride]
        x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64, device=x.device))
    return x


def expand(x: Tensor, shape: Integers) -> Tensor:
    return x.expand(torch.broadcast_shapes(x.shape, integers(shape)))


def tile(x: Tensor, repeats: Integers) -> Tensor:
    return x.repeat(integers(repeats))


def pad(
    x: Tensor, pads: Integers, value: Tensor | float = 0.0, axes: Integers | None = None, *, mode: str = "constant"
) -> Tensor:
    supported(mode in PAD_MODES, f"Pad in the mode {mode}")
    named = range(x.ndim) if axes is None else [axis % x.ndim for axis in integers(axes)]
    sizes = integers(pads)
    margins = {axis: sizes[place :: len(named)] for place, axis in enumerate(named)}
    padded = [axis for axis, margin in margins.items() if any(margin)]
    if not padded:
        return x
    first = min(2, *padded)  # torch's other modes take all the axes of an image.
    last_axis_first = [size for axis in reversed(range(first, x.ndim)) for size in margins.get(axis, (0, 0))]
    return functional.pad(x, last_axis_first, PAD_MODES[mode], float(value) if mode == "constant" else None)


def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    filling = torch.zeros(()) if value is None else value
    return torch.full(integers(shape), filling.item(), dtype=filling.dtype, device=shape.device)


def range_of(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return torch.arange(start.item(), limit.item(), step.item(), dtype=start.dtype, device=start.device)
