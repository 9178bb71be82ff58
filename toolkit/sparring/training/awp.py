"""Training at perturbed weights: AWP (Wu, Xia and Wang, 2020) and RWP (Yu et al., 2022).

Both move the weight tensors of rank two or more up the loss's gradient, and take the update's gradient there.
`backward` hands it to the original weights, which are back in place on return.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sparring.methods.losses import with_gradients

RWP_STEPS = 10
RWP_LOSS_LIMIT = 1.7


def at_worst_weights(loss: Callable[[], Tensor], model: nn.Module, gamma: float) -> Tensor:
    """AWP: the loss at w + γ‖w‖·d/‖d‖, where d is its gradient, and the norms are each tensor's own."""
    with _Offset.of(model) as offset:
        if offset.matrices:
            directions = offset.gradient(loss())
            sizes = torch.stack(torch._foreach_norm(offset.originals)) * gamma
            sizes /= torch.stack(torch._foreach_norm(directions)).clamp(min=1e-20)
            offset.move_to(torch._foreach_mul(directions, sizes.unbind()))
        return offset.delivered(loss())


def at_robust_weights(loss: Callable[[float | None], Tensor], model: nn.Module, gamma: float) -> Tensor:
    """RWP: the loss at w + γ‖w‖·D/‖D‖, with norms over all tensors together.

    D sums the gradients of ten steps, each taken at the offset so far, on the examples whose loss is below 1.7.

    Args:
        loss: of the examples whose own loss is below a limit; or with None, of all.
    """
    with _Offset.of(model) as offset:
        summed = [torch.zeros_like(weight) for weight in offset.originals]
        for _ in range(RWP_STEPS if summed else 0):
            torch._foreach_add_(summed, offset.gradient(loss(RWP_LOSS_LIMIT)))
            size, length = (torch.stack(torch._foreach_norm(group)).norm() for group in (offset.originals, summed))
            offset.move_to(torch._foreach_mul(summed, gamma * size / length.clamp(min=1e-20)))
        return offset.delivered(loss(None))


class _Offset:
    def __init__(self, model: nn.Module) -> None:
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.matrices = [weight for weight in self.weights if weight.ndim >= 2]
        self.live = [weight.data for weight in self.matrices]
        self.buffers = [each.data for each in model.buffers()]
        self.originals, self.statistics = ([tensor.clone() for tensor in group] for group in (self.live, self.buffers))

    @classmethod
    @contextmanager
    def of(cls, model: nn.Module) -> Iterator["_Offset"]:
        offset = cls(model)
        try:
            yield offset
        finally:
            if offset.live:
                torch._foreach_copy_(offset.live, offset.originals)

    def gradient(self, loss: Tensor) -> list[Tensor]:
        found = list(torch.autograd.grad(loss, self.matrices, materialize_grads=True))
        for buffer, before in zip(self.buffers, self.statistics, strict=True):  # BatchNorm must count a batch once.
            buffer.copy_(before)
        return found

    def move_to(self, offsets: "tuple[Tensor, ...] | list[Tensor]") -> None:
        torch._foreach_copy_(self.live, torch._foreach_add(self.originals, offsets))

    def delivered(self, loss: Tensor) -> Tensor:
        return with_gradients(loss, self.weights, list(torch.autograd.grad(loss, self.weights, allow_unused=True)))
