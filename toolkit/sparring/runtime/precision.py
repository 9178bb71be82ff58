"""Which arithmetic to use where. fp16 is not offered: it zeroes the input gradients of confident examples."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import nn

from sparring.core.errors import unknown
from sparring.runtime.models import has_bf16_weights


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    flags = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


def wants_bf16(precision: str, model: nn.Module, device: torch.device) -> bool:
    if precision not in ("auto", "fp32", "bf16"):
        raise unknown("precision", precision, ("auto", "fp32", "bf16"))
    if has_bf16_weights(model):
        return True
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
    with _without_tf32() if device.type == "cuda" else nullcontext(), autocast(device, bf16=False):
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """torch has an older and a newer set of switches, and raises when one is read while the two disagree."""
    cudnn: Any = torch.backends.cudnn
    newer = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in newer]
    convolutions = True
    products = "highest"
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    try:
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for switch in newer:
            switch.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32 = convolutions
        torch.set_float32_matmul_precision(products)
        for switch, setting in zip(newer, before, strict=True):
            switch.fp32_precision = setting
