"""The classifier and the threat for a network behind an `Adapter`, whose inputs move by δ within a ball."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from sparring.adversary.adapter import Adapter, Bounds, TensorAdapter
from sparring.adversary.balls import ORDERS, Norm, per_example
from sparring.adversary.calling import own_failures
from sparring.adversary.gradients import autograd_on
from sparring.adversary.least_norm import size_of
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.evaluation.classifier import Classifier, Inputs
from sparring.evaluation.shrinking import least_shares
from sparring.evaluation.threat import Judge, Threat
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision


class Network(Classifier):
    """It runs in eval mode and in true fp32."""

    offers = frozenset({"gradients"})

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def scores(self, batch: Batch) -> Tensor:
        with own_failures():
            return self.adapter(batch)

    @contextmanager
    def running(self, device: torch.device) -> Iterator[None]:
        with autograd_on(), eval_mode(self.adapter), full_precision(device):
            yield

    def operations(self, batch: Batch) -> float:
        # The counter's module hooks fail on DeBERTa under no_grad.
        with eval_mode(self.adapter), autograd_on(), FlopCounterMode(display=False) as counter:
            self.adapter(batch)
        return max(1e5, counter.get_total_flops() / len(batch))


class TensorNetwork(Network):
    """A network from one tensor, such as images, to logits."""

    def raw(self, batch: Batch) -> Tensor:
        return batch.inputs["x"].clone()

    def read(self, raw: Any, batch: Batch) -> Inputs:
        x = batch.inputs["x"]
        given = torch.as_tensor(raw).detach()
        require(given.shape == x.shape, f"The attack gave shape {tuple(given.shape)} for inputs of {tuple(x.shape)}.")
        return {"x": given.to(x)}


@dataclass(frozen=True, eq=False, kw_only=True)
class BallThreat(Threat):
    """Any δ within ε, and within the adapter's domain."""

    adapter: Adapter
    norm: Norm

    def touches(self, batch: Batch) -> Tensor:
        return self.adapter.domain(batch).movable(self.eps) & bool(self.eps > 0)

    def applied(self, batch: Batch, delta: Tensor) -> Inputs | None:
        """The concrete inputs that δ stands for; None where there are none, as with word embeddings."""
        return None

    def allows(self, before: Batch, after: Batch) -> Tensor:
        raise NotImplementedError("Only a δ can be checked against this threat, by projecting it.")


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorThreat(BallThreat):
    adapter: TensorAdapter

    def applied(self, batch: Batch, delta: Tensor) -> Inputs:
        return {"x": self.adapter.perturbed(batch.inputs["x"], delta)}

    def cost(self, before: Batch, after: Batch) -> Tensor:
        return size_of(after.inputs["x"] - before.inputs["x"], self.norm, self.adapter.scale)

    def lessened(self, before: Batch, after: Batch, judge: Judge) -> Inputs:
        """Each δ is shortened."""
        x = before.inputs["x"]
        delta = after.inputs["x"] - x

        def shortened(places: Tensor, shares: Tensor) -> Inputs:
            return {"x": self.adapter.perturbed(x[places], delta[places] * per_example(shares, delta))}

        return least_shares(shortened, judge, len(x), tries=1, rounds=12)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        """Up to the rounding of x + δ in the dtype of x."""
        x = before.inputs["x"]
        moved = after.inputs["x"]
        size = ((moved - x).abs() - _rounding(x, moved)).float().clamp(min=0)
        if self.adapter.scale is not None:
            size = size / self.adapter.scale.clamp(min=1e-30)
        size = size.reshape(len(x), -1)
        length = size.sum(1) if self.norm == "l1" else size.norm(ORDERS[self.norm], dim=1)  # `sum` rounds less.
        return (length <= self.eps * (1 + 1e-5)) & within_bounds(x, moved, self.adapter.bounds)


def _rounding(x: Tensor, moved: Tensor) -> Tensor:
    return torch.finfo(x.dtype).eps * torch.maximum(x.abs(), moved.abs())


def within_bounds(x: Tensor, moved: Tensor, bounds: Bounds | None) -> Tensor:
    """Whether each candidate keeps to the bounds, or is at least no further outside them than its example."""
    lower, upper = bounds or (-torch.inf, torch.inf)
    rounding = _rounding(x, moved)
    not_below = (moved + rounding >= lower) | (moved >= x)
    not_above = (moved - rounding <= upper) | (moved <= x)
    return (not_below & not_above).reshape(len(x), -1).all(1)
