"""A verifier that has copied a served model, and checked the copy, for the rows of one table up to some budget."""

import copy
import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Self

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import first_line
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Verifier
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.constraints.cells import STRETCHES
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.layout import Layout

WIDEST = 2.0  # The multiple of ε up to which the model is prepared, for the report's curve.


class PreparedVerifier(Verifier, ABC):
    """Raises `NotExact` for a model that it cannot read, or whose predictions it does not reproduce.

    Args:
        batch: all the rows that it will be asked about.
        seconds: after so long on one row, that row stays unknown.
    """

    seconds: float
    stretch = 0.0  # How far it follows a blank into an open range: see `CellLimits.stretched`.

    def __init__(self, classifier: FrameClassifier, threat: RowThreat, batch: Batch, seconds: float) -> None:
        if classifier.decision.by_predict:
            raise NotExact("its predict follows no threshold on its probabilities")
        self.classifier = classifier
        self.threat = threat
        self.batch = batch
        self.seconds = seconds
        try:
            self._prepare_up_to(WIDEST * threat.eps)
        except NotExact:  # The cause may lie beyond the stated budget, as where a logarithm ends.
            self._prepare_up_to(threat.eps)

    @abstractmethod
    def _prepare(self, reach: Reach) -> Layout:
        """Copy the model for all that the rows can reach. Returns where the copy holds."""

    def _prepare_up_to(self, eps: float) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self.layout = self._prepare(self._reach(self.threat.at(eps), self.batch))
        except NotExact:
            raise
        except Exception as error:  # A library may store its model in another way than is read here.
            raise NotExact(f"it could not be read ({first_line(error)})") from error
        self.widest = eps

    def up_to(self, eps: float) -> Self:
        if eps > self.widest:
            with suppress(NotExact):
                wider = copy.copy(self)
                wider._prepare_up_to(eps)
                return wider
        return self

    def with_open_fills(self) -> Self:
        """One that follows blanks into their open ranges, as far as the model can be read."""
        if not self.threat.provable(self.batch).all():
            for stretch in reversed(STRETCHES):
                with suppress(NotExact):
                    further = copy.copy(self)
                    further.stretch = stretch
                    further._prepare_up_to(self.widest)
                    return further
        return self

    def _reach(self, threat: RowThreat, batch: Batch) -> Reach:
        reach = threat.reach(batch)
        return threat.rules.cells.stretched(reach, self.stretch) if self.stretch else reach

    def reach_of(self, state: AttackState, batch: Batch) -> Reach:
        """Under the state's own threat, which may have another budget, or fewer columns."""
        assert isinstance(state.threat, RowThreat)
        return self._reach(state.threat, batch)

    def covered(self, state: AttackState, rows: Tensor) -> Tensor:
        """Those that stay within what the copy was prepared for."""
        reach = self.reach_of(state, state.batch.select(rows))
        return rows[torch.from_numpy(self.layout.covers(reach))]
