"""Adversarial weight perturbation (Wu, Xia and Wang, 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sparring.methods.losses import with_gradients


def at_worst_weights(loss: Callable[[], Tensor], model: nn.Module, gamma: float) -> Tensor:
    """The loss at w + γ‖w‖·d/‖d‖, where d is its gradient, for every weight tensor of rank two or more.

    The gradient is taken there, and `backward` hands it to the original weights, which are back in place on return.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    matrices, buffers = [weight for weight in weights if weight.ndim >= 2], list(model.buffers())
    originals, statistics = ([tensor.detach().clone() for tensor in group] for group in (matrices, buffers))
    directions = torch.autograd.grad(loss(), matrices, materialize_grads=True) if matrices else ()
    try:
        for buffer, before in zip(buffers, statistics, strict=True):  # BatchNorm must count this batch only once.
            buffer.data.copy_(before)
        for weight, direction in zip(matrices, directions, strict=True):
            weight.data.addcmul_(direction, gamma * weight.data.norm() / direction.norm().clamp(min=1e-20))
        value = loss()
        return with_gradients(value, weights, list(torch.autograd.grad(value, weights, allow_unused=True)))
    finally:
        for weight, original in zip(matrices, originals, strict=True):
            weight.data.copy_(original)
