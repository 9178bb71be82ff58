"""Compares Sparring's copy of a network with the module itself, where a proof relies on the copy."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from sparring.proofs.crown import relaxed
from sparring.proofs.layers import ReluNetwork
from sparring.proofs.regions import Region
from sparring.proofs.tracing import NotProvable

SLACK = 1e-5  # By how much a claim's lead must exceed its boundary, as a share of 1 + the largest logit.


def slack_of(logits: Tensor) -> Tensor:
    """How far each example's leads may differ from one batch to another, [examples, 1]."""
    return SLACK * (1 + logits.abs().amax(1, keepdim=True))


def check_copy(network: ReluNetwork, region: Region, labels: Tensor, forward: Callable[[Tensor], Tensor]) -> None:
    """Raises `NotProvable` unless the two agree on every lead, at each example's origin and at four corners.

    Leads are differences of logits. Probabilities would not do: those of a confident network are 0 and 1 either way.

    Args:
        forward: the module's own logits at origin + δ.
    """
    leads = network.leads(labels)
    for point in _points(region):
        delta = point - region.origin
        point = region.origin + delta  # As the module will round it.
        own_logits = forward(delta)
        if own_logits.shape[1] != network.classes:
            raise NotProvable(f"it gives {own_logits.shape[1]} logits, and its layers, as read here, {network.classes}")
        own = _leads_of(own_logits, leads)
        copied = _leads_of(network.logits(point), leads)
        slack = slack_of(own_logits)
        # Where large terms cancel, the two may be further apart than the slack. Then the bounds must allow for it.
        apart = ~((own - copied).abs() <= slack).all(1)
        if apart.any() and not _within_bounds(network, point[apart], leads[apart], own[apart], slack[apart]):
            worst = (own - copied).abs().nan_to_num(torch.inf).argmax()
            raise NotProvable(
                "its layers, as read from one pass, do not give its own answers in another: a difference of two "
                f"logits is {own.flatten()[worst]:.6g}, and not {copied.flatten()[worst]:.6g}. It may keep a state, "
                "or depend on the size of the batch"
            )


def _points(region: Region) -> Iterator[Tensor]:
    low, high = region.box()
    generator = torch.Generator().manual_seed(0)  # Its own, so that the attacks' draws stay as they are.
    rises = (torch.rand(low.shape, generator=generator) < 0.5).to(low.device)
    yield region.origin
    yield low
    yield high
    yield torch.where(rises, high, low)
    yield torch.where(rises, low, high)


def _leads_of(logits: Tensor, leads: Tensor) -> Tensor:
    return (leads @ logits[:, :, None])[:, :, 0]


def _within_bounds(network: ReluNetwork, points: Tensor, leads: Tensor, own: Tensor, slack: Tensor) -> bool:
    """Whether the module's leads lie between the bounds that a proof would give for these points alone."""
    still = torch.zeros_like(points)
    relaxation = relaxed(network, Region(origin=points, down=still, up=still))
    least = relaxation.minimum(network.top, leads)
    most = -relaxation.minimum(network.top, -leads)
    return bool(((least - slack <= own) & (own <= most + slack)).all())
