"""A module's device, precision and mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def device_of(model: nn.Module, default: torch.device | None = None) -> torch.device:
    tensor = next(model.parameters(), next(model.buffers(), None))
    return (default or torch.device("cpu")) if tensor is None else tensor.device


def has_bf16_weights(model: nn.Module) -> bool:
    """As a frozen base under fp32 adapters has. The two kinds only work together under autocast."""
    return any(weight.dtype == torch.bfloat16 for weight in model.parameters())


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Run in eval mode, then give every module its own mode back, a frozen BatchNorm included."""
    modules = list(model.modules())
    training = [module for module in modules if module.training]
    # A module with a `train` of its own may do more than set the flag.
    special = [module for module in training if type(module).train is not nn.Module.train]
    # cuDNN's recurrent layers have no backward pass in eval mode. Train mode with no dropout computes the same.
    recurrent = {module: module.dropout for module in modules if isinstance(module, nn.RNNBase)}
    resting = [module for module in modules if not module.training] if special or recurrent else []
    try:
        for module in special:
            module.eval()
        _set_flags(training, False)
        for layer in recurrent:
            layer.training = True
            layer.dropout = 0.0
        yield
    finally:
        for layer, dropout in recurrent.items():
            layer.dropout = dropout
        for module in special:
            module.train()
        _set_flags(training, True)
        _set_flags(resting, False)


def _set_flags(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        if "training" in module.__dict__:  # `Module.__setattr__` would cost a table's step a tenth of its time.
            module.__dict__["training"] = training
        else:  # TorchScript keeps the flag elsewhere.
            module.training = training
