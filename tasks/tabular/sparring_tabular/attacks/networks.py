"""The network that Sparring trains, for the evaluator: attacked by its gradients, and then by the search over cells."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from sparring.adversary.balls import Norm
from sparring.core.batches import Batch
from sparring.evaluation import attacks
from sparring.evaluation.certificates import NetworkVerifier
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.networks import BallThreat, Network
from sparring.evaluation.subject import Subject
from sparring_tabular.attacks import cell_search
from sparring_tabular.attacks.open_fills import with_open_fills
from sparring_tabular.attacks.threat import CELLS, RowThreat
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.network import regions  # noqa: F401  (It registers the region of rows.)
from sparring_tabular.network.adapter import RowAdapter


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedRowThreat(RowThreat, BallThreat):
    """The same, for a network whose encoded input moves by δ."""

    adapter: RowAdapter

    def without(self, names: Collection[str]) -> Self:
        rules = self.rules.without(names)
        adapter = RowAdapter(self.adapter.model, rules, self.adapter.classes).to(self.adapter.device)
        return replace(self, rules=rules, adapter=adapter)

    def applied(self, batch: Batch, delta: Tensor) -> Inputs:
        cells = self.rules.repaired(self.reach(batch), *self.adapter.decoded(batch, delta, self.eps))
        return {name: torch.from_numpy(part).to(delta.device) for name, part in zip(CELLS, cells, strict=True)}


class RowNetwork(Network):
    """A row counts as broken only if it still fools the network once it is encoded anew from its cells."""

    adapter: RowAdapter
    writer: FrameWriter | None = None

    def scores(self, batch: Batch) -> Tensor:
        encoded = self.adapter.tensors.encode(*(batch.inputs[name].cpu() for name in CELLS))
        return self.adapter.model(encoded.to(batch.labels.device)).float()

    def raw(self, batch: Batch) -> Any:
        return super().raw(batch) if self.writer is None else self.writer.as_given(batch)

    def read(self, raw: Any, batch: Batch) -> Inputs:
        assert self.writer is not None
        return self.writer.read(raw, batch)


def _auto(state: GradientState) -> None:
    """The search over cells asks about many rows at once, and so takes the place of the one made for pixels."""
    attacks.by_gradients(state)
    with state.leaving_alone(state.exhausted):
        cell_search.search(state)


def _deepen(state: GradientState) -> None:
    attacks.deepen(state)
    assert isinstance(state.adapter, RowAdapter)
    if state.adapter.tensors.needs_repair:
        cell_search.deepen(state)


@attacks.subject_of.register
def network_subject(adapter: RowAdapter, eps: float, norm: Norm) -> Subject:
    subject = attacks.subject_of.dispatch(object)(adapter, eps, norm)
    if adapter.threat.move_one_hot:  # Its results are not rows.
        return replace(subject, ranking=True, verifier=NetworkVerifier())
    return Subject(
        classifier=RowNetwork(adapter),
        threat=EncodedRowThreat(adapter=adapter, rules=adapter.rules, attacked=adapter.attacked, eps=eps, norm=norm),
        attacks=with_open_fills(attacks.ATTACKS | {"auto": _auto, "deepen": _deepen}),
        begin=GradientState,
        verifier=NetworkVerifier(),
        ranking=True,
        kept_inputs=CELLS,
    )
