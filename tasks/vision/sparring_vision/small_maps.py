"""A faster gradient for the filters of a convolution whose feature maps are small, on a CPU with AMX.

That CPU's kernel sums over a map one row at a time, and a row of 4 or 8 values leaves its matrix unit mostly idle. With
32 images side by side as the last axis of a volume, the same sum has full rows, and takes as little as a sixth of the
time.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv3d_weight

SIDE_BY_SIDE = 32
WIDEST_OUTPUT = 8  # Wider maps have long enough rows.


def suits(maps: Tensor, layer: nn.Conv2d) -> bool:
    if not (maps.is_cpu and torch.is_grad_enabled()) or torch.compiler.is_compiling():
        return False
    in_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    is_small = maps.shape[3] // layer.stride[1] <= WIDEST_OUTPUT
    divides = len(maps) % SIDE_BY_SIDE == 0
    return in_bf16 and is_small and divides and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def convolve(maps: Tensor, filters: Tensor, stride: int) -> Tensor:
    """`conv2d(maps, filters, stride=stride, padding=1)` in the maps' dtype, for a multiple of 32 images."""
    return _Convolution.apply(maps, filters.to(maps.dtype), stride)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, filters: Tensor, stride: int) -> Tensor:
        context.save_for_backward(maps, filters)
        context.stride = stride
        return functional.conv2d(maps, filters, stride=stride, padding=1)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        maps, filters = context.saved_tensors
        stride = context.stride
        of_maps = of_filters = None
        if context.needs_input_grad[0]:
            of_maps = conv2d_input(maps.shape, filters, slope, stride=stride, padding=1)
        if context.needs_input_grad[1]:
            of_volume_filters = conv3d_weight(
                _as_volumes(maps),
                (*filters.shape, 1),
                _as_volumes(slope),
                stride=(stride, stride, 1),
                padding=(1, 1, 0),
            )
            of_filters = of_volume_filters[..., 0]
        return of_maps, of_filters, None


def _as_volumes(maps: Tensor) -> Tensor:
    """From [images, channels, height, width] to [groups, channels, height, width, 32 images]."""
    grouped = maps.unflatten(0, (-1, SIDE_BY_SIDE))
    return grouped.permute(0, 2, 3, 4, 1).contiguous(memory_format=torch.channels_last_3d)
