"""Which arithmetic to use where. fp16 is not offered: it zeroes the input gradients of confident examples."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from sparring.errors import unknown


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    flags = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


def wants_bf16(precision: str, model: nn.Module, device: torch.device) -> bool:
    if precision not in ("auto", "fp32", "bf16"):
        raise unknown("precision", precision, ("auto", "fp32", "bf16"))
    if precision != "auto":
        return precision == "bf16"
    # In a small dense network the casts cost as much as the products save.
    convolves = any(isinstance(module, nn.Conv2d) for module in model.modules())
    return has_fast_bf16(device) and (convolves or sum(weight.numel() for weight in model.parameters()) > 1_000_000)


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[Any]:
    """For one forward pass.

    The cast cache is off: it would hand a training pass the detached weights of an earlier `no_grad` pass, and hide
    AWP's edits from it.
    """
    if not bf16 and not torch.is_autocast_enabled(device.type):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True fp32: no autocast, and none of the TF32 that CUDA convolutions use by default."""
    switches = [torch.backends.cuda.matmul, torch.backends.cudnn.conv] if device.type == "cuda" else []  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        with autocast(device, bf16=False):
            yield
    finally:
        for switch, setting in zip(switches, before, strict=True):
            switch.fp32_precision = setting
