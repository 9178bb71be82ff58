"""Table models for the evaluator: the threat to concrete rows, and the network that Sparring trains."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.adversary.balls import Norm
from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation import attacks
from sparring.evaluation.certificates import NetworkVerifier
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.networks import BallThreat, Network
from sparring.evaluation.subject import Subject
from sparring.evaluation.threat import Threat
from sparring.evaluation.warnings import Caveat
from sparring_tabular.attacks import cell_search as search
from sparring_tabular.constraints.caveats import threat_caveats
from sparring_tabular.constraints.limits import Limits, Reach
from sparring_tabular.constraints.repair import repaired
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.network import regions  # noqa: F401  (It registers the region of rows.)
from sparring_tabular.network.adapter import RowAdapter

CELLS = ("numbers", "codes")


def cells_of(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    return batch.inputs["numbers"].cpu().numpy(), batch.inputs["codes"].cpu().numpy()


@dataclass(frozen=True, eq=False, kw_only=True)
class RowThreat(Threat):
    """`attacked` is the only class whose rows may change, if there is one."""

    limits: Limits
    attacked: int | None

    def reach(self, batch: Batch) -> Reach:
        labels = batch.labels.cpu().numpy()
        chosen = np.ones(len(labels), bool) if self.attacked is None else labels == self.attacked
        return self.limits.reach(*cells_of(batch), chosen, self.eps, self.norm)

    def touches(self, batch: Batch) -> Tensor:
        return torch.from_numpy(self.reach(batch).movable).to(batch.labels.device)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        allowed = torch.from_numpy(self.limits.allows(self.reach(before), *cells_of(after))).to(before.labels.device)
        return allowed & (after.inputs["row"] == before.inputs["row"]) if "row" in before.inputs else allowed

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        return threat_caveats(self.limits, self.attacked, self.eps, examples, robust)


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedRowThreat(RowThreat, BallThreat):
    """The same, for a network whose encoded input moves by δ."""

    adapter: RowAdapter

    def applied(self, batch: Batch, delta: Tensor) -> Inputs:
        numbers, codes = (part.numpy() for part in self.adapter.decoded(batch, delta, self.eps))
        cells = repaired(self.limits, self.reach(batch), numbers, codes)
        return {name: torch.from_numpy(part).to(delta.device) for name, part in zip(CELLS, cells, strict=True)}


class RowNetwork(Network):
    """A row counts as broken only if it still fools the network once it is encoded anew from its cells."""

    adapter: RowAdapter
    writer: FrameWriter | None = None

    def scores(self, batch: Batch) -> Tensor:
        encoded = self.adapter.rules.encode(*(batch.inputs[name].cpu() for name in CELLS))
        return self.adapter.model(encoded.to(batch.labels.device)).float()

    def raw(self, batch: Batch) -> Any:
        return super().raw(batch) if self.writer is None else self.writer.as_given(batch)

    def read(self, raw: Any, batch: Batch) -> Inputs:
        assert self.writer is not None
        return self.writer.read(raw, batch)


def _auto(state: Any) -> None:
    """The search over cells asks about many rows at once, and so takes the place of the one made for pixels."""
    attacks.by_gradients(state)
    with state.leaving_alone(state.exhausted):
        search.search(state)


def _deepen(state: Any) -> None:
    attacks.deepen(state)
    if state.adapter.rules.further:
        search.deepen(state)


@attacks.subject_of.register
def network_subject(adapter: RowAdapter, eps: float, norm: Norm) -> Subject:
    subject = attacks.subject_of.dispatch(object)(adapter, eps, norm)
    if adapter.threat.move_one_hot:  # Its results are not rows.
        return replace(subject, ranking=True, verifier=NetworkVerifier())
    return Subject(
        classifier=RowNetwork(adapter),
        threat=EncodedRowThreat(
            adapter=adapter, limits=adapter.rules.limits, attacked=adapter.attacked, eps=eps, norm=norm
        ),
        attacks=attacks.ATTACKS | {"auto": _auto, "deepen": _deepen},
        begin=GradientState,
        verifier=NetworkVerifier(),
        ranking=True,
        kept_inputs=CELLS,
    )
