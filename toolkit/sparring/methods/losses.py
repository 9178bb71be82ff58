"""The per-example losses that the methods' equations are written in. Logits are [examples, classes]."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """`targets` are class numbers or class probabilities."""
    return functional.cross_entropy(logits, targets, reduction="none")


def kl_divergence(reference: Tensor, other: Tensor) -> Tensor:
    """KL(softmax(reference) ‖ softmax(other)), with gradients through both."""
    log_reference = reference.log_softmax(1)
    return (log_reference.exp() * (log_reference - other.log_softmax(1))).sum(1)


def at_label(scores: Tensor, labels: Tensor) -> Tensor:
    return scores.gather(1, labels[:, None])[:, 0]


def without_label(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """max_{j≠y} z_j − z_y: positive where the example is misclassified."""
    return without_label(logits, labels).max(1).values - at_label(logits, labels)


def soft_margin(logits: Tensor, labels: Tensor) -> Tensor:
    """logsumexp_{j≠y} z_j − z_y."""
    return without_label(logits, labels).logsumexp(1) - at_label(logits, labels)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, value, gradients, *weights):  # type: ignore[no-untyped-def]
        context.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(context, outer):  # type: ignore[no-untyped-def]
        return None, None, *torch._foreach_mul(context.gradients, outer)


def with_gradients(value: Tensor, weights: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> Tensor:
    """A loss whose `backward` delivers gradients that were already computed, to the weights that have one."""
    known = [(weight, gradient) for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None]
    if not known:
        return value.detach()
    return _KnownGradient.apply(value.detach(), [pair[1] for pair in known], *(pair[0] for pair in known))
