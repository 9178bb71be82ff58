"""The verifier for ReLU networks: intervals first, then linear bounds, then splitting within a limit."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject, Verifier
from sparring.proofs.checking import SLACK, check_copy, slack_of
from sparring.proofs.crown import relaxed
from sparring.proofs.layer_bounds import proved_through_layers
from sparring.proofs.layers import ReluNetwork
from sparring.proofs.one_example import proved_within
from sparring.proofs.regions import Region, region_of
from sparring.proofs.tracing import NotProvable, traced
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded

SECONDS = 8.0
MOST_UNITS = 250_000
VALUES_AT_ONCE = 4_000_000
CASES_PER_BATCH = 600
TRACED_EXAMPLES = 5  # More than one, so that a step across the examples of a batch shows.
PROBABILITY_ERROR = 4 * 2**-23  # Of a softmax or a sigmoid in float32.


@dataclass(frozen=True, kw_only=True)
class _Claims:
    """For some examples of a batch: that all over `region`, `leads` times the logits, plus `constants`, are above 0.

    Attributes:
        leads: [examples, rival classes, classes].
        constants: [examples, rival classes].
    """

    rows: Tensor
    region: Region
    leads: Tensor
    constants: Tensor


@dataclass(frozen=True)
class NetworkVerifier(Verifier):
    """Proves that the label leads every other class, by more than rounding, wherever the attacker can go.

    Args:
        seconds: for splitting one example. With None, as for Sparring's own table networks, a batch's examples share
            a small, fixed number of splits, so that the figure does not depend on the machine.
        quick: intervals only, for choosing an epoch.
    """

    seconds: float | None = None
    quick: bool = False

    def screen(self, state: AttackState) -> None:
        assert isinstance(state, GradientState)
        network = self._read(state)
        for claims in _open_claims(state, network):
            relaxation = relaxed(network, claims.region)
            # A network trained on intervals is often bounded better by them than by lines.
            bounds = relaxation.minimum(network.top, claims.leads).fmax(relaxation.by_intervals(claims.leads))
            self._record(state, network, claims, (bounds + claims.constants > 0).all(1))
        if self.quick:
            return
        for claims in _open_claims(state, network):
            bounds = relaxed(network, claims.region, steps=0).minimum(network.top, claims.leads)
            self._record(state, network, claims, (bounds + claims.constants > 0).all(1))

    def settle(self, state: AttackState) -> None:
        assert isinstance(state, GradientState)
        if self.quick or len(state.open_rows()) == 0:
            return
        network = self._read(state)
        for claims in _open_claims(state, network, one_by_one=self.seconds is not None):
            if self.seconds is None:
                relaxation = relaxed(network, claims.region, steps=0)
                holds = proved_through_layers(
                    relaxation, claims.leads, claims.constants, most_cases=CASES_PER_BATCH, deadline=math.inf
                )
            else:
                holds = proved_within(self.seconds, network, claims.region, claims.leads, claims.constants)
            self._record(state, network, claims, holds)

    def _record(self, state: GradientState, network: ReluNetwork, claims: _Claims, holds: Tensor) -> None:
        """A bound is about the copy. It is a proof once the module itself agrees, within that example's region."""
        rows = claims.rows[holds]
        if len(rows) == 0:
            return
        regions = claims.region[holds]
        counts = [len(rows)]
        if self.seconds is not None and len(rows) > 1:
            counts.append(1)  # A user's module may treat a single example, as it is often served, in another way.
        for count in counts:
            some = rows[:count]
            check_copy(network, regions[:count], state.labels[some], partial(state.adapter, state.batch.select(some)))
        state.prove(rows)

    def _read(self, state: GradientState) -> ReluNetwork:
        read = _copy_of if self.seconds is None else read_network
        return read(state.adapter, state.batch)


def certified(subject: Subject, seconds: float = SECONDS) -> Subject:
    return replace(subject, verifier=NetworkVerifier(seconds))


def read_network(adapter: Adapter, batch: Batch) -> ReluNetwork:
    """The layers of a network that may be anyone's. Raises `NotProvable`, also if it is too large."""
    draws_before = _global_draws()
    network = _copy_of(adapter, batch)
    if _global_draws() != draws_before:
        raise NotProvable("it draws from Python's or NumPy's random numbers")
    if network.width > MOST_UNITS:
        raise NotProvable(f"it has {network.width:,} ReLU units, and the limit is {MOST_UNITS:,}")
    return network


def _global_draws() -> object:
    """Changes with each draw from the two generators that the tracer cannot see."""
    _, key, position, *normal = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position, normal


@torch.no_grad()
def _copy_of(adapter: Adapter, batch: Batch) -> ReluNetwork:
    device = batch.labels.device
    batch = batch.select(torch.arange(TRACED_EXAMPLES, device=device) % len(batch))
    with eval_mode(adapter), full_precision(device), seeded(device, "tracing"):
        return traced(adapter.model, adapter.domain(batch).origin, partial(adapter, batch))


def _open_claims(state: GradientState, network: ReluNetwork, *, one_by_one: bool = False) -> Iterator[_Claims]:
    """About the examples that are neither broken nor proved, as many at a time as the memory allows."""
    open_rows = state.open_rows()
    values_per_example = network.classes * (network.width + network.inputs + network.classes)
    at_once = 1 if one_by_one else max(1, VALUES_AT_ONCE // values_per_example)
    for first in range(0, len(open_rows), at_once):
        rows = open_rows[first : first + at_once]
        labels = state.labels[rows]
        needed = needed_leads(state.classifier.decision, labels, network.classes)
        yield _Claims(
            rows=rows,
            region=region_of(state.adapter, state.batch.select(rows), state.eps, state.norm).widened(),
            leads=network.leads(labels),
            constants=-needed - slack_of(state.clean[rows]),
        )


def needed_leads(decision: Decision, labels: Tensor, classes: int) -> Tensor:
    """The lead over each rival above which the label is certainly given, [examples, classes - 1].

    A tie is never enough. Nor is a lead at which the rounding of a probability, or of 1 − p, would decide.
    """
    if classes > 2:
        return torch.zeros(len(labels), classes - 1, device=labels.device)
    first_below, second_above = decision.logit_band(PROBABILITY_ERROR)
    by_label = torch.tensor([-first_below, second_above], device=labels.device)
    return (by_label + SLACK * abs(decision.boundary))[labels, None]
