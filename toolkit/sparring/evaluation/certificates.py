"""The verifier for ReLU networks: intervals first, then linear bounds, then splitting within a limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.core.batches import Batch
from sparring.evaluation.subject import Subject, Verifier
from sparring.proofs.crown import relaxed
from sparring.proofs.layers import Network
from sparring.proofs.regions import Region, region_of
from sparring.proofs.splitting import proved_by_splitting
from sparring.proofs.tracing import NotProvable, tracing
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded

SECONDS = 8.0
MOST_UNITS = 250_000
VALUES_AT_ONCE = 4_000_000
SLOPE_STEPS = 6
CASES_PER_BATCH = 600


@dataclass(frozen=True)
class NetworkVerifier(Verifier):
    """Args:
    seconds: for splitting one example. With None, a batch's examples share a small, fixed number of splits, so
        that the figure does not depend on the machine.
    quick: intervals only, for choosing an epoch.
    """

    seconds: float | None = None
    quick: bool = False

    def screen(self, state: Any) -> None:
        for steps in (None,) if self.quick else (None, 0):
            for rows, network, region, leads, constants in self._claims(state):
                relaxation, top = relaxed(network, region, steps), len(network) - 1
                bounds = relaxation.minimum(top, leads)
                if steps is None:  # A network trained on intervals is often bounded better by them than by lines.
                    bounds = bounds.fmax(relaxation.by_intervals(leads))
                state.prove(rows[(bounds + constants > 0).all(1)])

    def settle(self, state: Any) -> None:
        for rows, network, region, leads, constants in (
            () if self.quick else self._claims(state, self.seconds is not None)
        ):
            most, deadline = CASES_PER_BATCH * 1.0, math.inf
            if self.seconds is not None:
                most, deadline = math.inf, time.monotonic() + self.seconds
            relaxation = relaxed(network, region, 0 if self.seconds is None else SLOPE_STEPS)
            state.prove(rows[proved_by_splitting(relaxation, leads, constants, most=most, deadline=deadline)])

    def _claims(self, state: Any, alone: bool = False) -> Iterator[tuple[Tensor, Network, Region, Tensor, Tensor]]:
        """For some open examples at a time: that the label leads each rival by more than rounding."""
        network = read_network(state.adapter, state.batch, limited=self.seconds is not None)
        shift = state.classifier.decided(torch.zeros_like(state.clean[:1]))[0]
        size = 1 if alone else max(1, VALUES_AT_ONCE // (len(shift) * (network.width + network[0].size + len(shift))))
        for rows in state.open_rows().split(size):
            if len(rows):
                labels, (rivals, leads) = state.labels[rows], network.leads(state.labels[rows])
                slack = 1e-5 * (1 + state.clean[rows].abs().amax(1, keepdim=True))
                region = region_of(state.adapter, state.batch.select(rows), state.eps, state.norm).widened()
                yield rows, network, region, leads, shift[labels, None] - shift[rivals] - slack


def certified(subject: Subject, seconds: float = SECONDS) -> Subject:
    return replace(subject, verifier=NetworkVerifier(seconds))


@torch.no_grad()
def read_network(adapter: Adapter, batch: Batch, *, limited: bool = True) -> Network:
    """Its layers, checked against its own answers. Raises `NotProvable`, also past `MOST_UNITS` if `limited`."""
    device = batch.labels.device
    with eval_mode(adapter), full_precision(device), seeded(device, "tracing"):
        batch = batch.select(torch.arange(5, device=device) % len(batch))
        with tracing(adapter.model) as trace:
            adapter(batch)
        network, origin = trace.network, adapter.domain(batch).origin
        if limited and network.width > MOST_UNITS:
            raise NotProvable(f"it has {network.width:,} ReLU units, and the limit is {MOST_UNITS:,}")
        delta = 0.1 * torch.randn_like(origin, dtype=torch.float32) * (origin.float().std() + 0.1)
        own, read = adapter(batch, delta), network.logits(origin.float() + delta)
        if own.shape != read.shape or not torch.allclose(own.softmax(1), read.softmax(1), atol=1e-3):
            raise NotProvable("its layers, as read here, do not give its own answers")
    return network
