"""Exact answers for tree ensembles: a quick bound proves most rows, and an integer programme settles the rest.

The parts, in the order in which they come in:

    pipelines   accepts the steps in front of the trees, or names the one that it does not understand
    features    cells -> the features that the trees compare, through those steps and the user's dtypes
    layout      which column each feature follows
    splits      each split as a boundary in that column's own units
    checks      the served model checks all that; `replica` puts it together
    margins     the decision, as the sum that the leaves must exceed
    bounds      the quick bound
    milp        one row's integer programme, which `solver` solves
    solving     runs both on some rows, and lets the served model confirm every disguise
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.detection import cutoffs
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Verifier
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.features import with_cells
from sparring_tabular.trees.replica import replicas_of
from sparring_tabular.trees.solving import RowSolver

SECONDS = 20.0  # For one row.
WIDEST = 2.0  # The multiple of ε up to which the model is prepared, for the report's curve.
CPU = torch.device("cpu")


class TreeVerifier(Verifier):
    """Raises `NotExact` for a model that it cannot read, or whose predictions it does not reproduce.

    Args:
        model: the last step of the classifier's model.
        batch: all the rows that it will be asked about.
        seconds: after so long on one row, that row stays unknown.
    """

    attack = "exact"

    def __init__(
        self, classifier: FrameClassifier, model: TreeModel, threat: RowThreat, batch: Batch, seconds: float = SECONDS
    ) -> None:
        if threat.norm != "linf":
            raise NotExact("trees are solved exactly only under L∞")
        if classifier.decision.by_predict:
            raise NotExact("its predict follows no threshold on its probabilities")
        self.classifier = classifier
        self.threat = threat
        self.batch = batch
        self.seconds = seconds
        widest = threat.at(WIDEST * threat.eps).reach(batch)
        self.replicas = replicas_of(classifier, model, threat.rules, batch, widest)
        self._cutoffs: dict[int, np.ndarray] = {}

    def screen(self, state: AttackState) -> None:
        self._prove(state, RowSolver.bounded)

    def settle(self, state: AttackState) -> None:
        self._prove(state, RowSolver.settled)

    def _prove(self, state: AttackState, proves: Callable[[RowSolver], np.ndarray]) -> None:
        """A row is proved once that holds for every replica that concerns it."""
        if state.classifier.decision.by_predict:
            return
        rows = self._covered(state, state.open_rows())
        proved = torch.zeros_like(state.proved)
        proved[rows] = True
        for solver in self._solvers(state, rows):
            proved[solver.rows] &= torch.from_numpy(proves(solver)).to(proved.device)
        state.prove(proved.nonzero()[:, 0])

    def deepen(self, state: AttackState) -> None:
        """Make the figures at every number of false positives exact, as those at the threshold in use are.

        A positive row is caught at the thresholds below the worst probability that has been found for it. It is solved
        for its true worst unless it cannot get down to the highest of those.
        """
        decision = state.classifier.decision
        rows = self._covered(state, (state.movable & (state.labels == decision.positive)).nonzero()[:, 0])
        if len(rows) == 0:
            return
        rising = self._cutoffs_for(decision.positive)
        worst = state.candidates(rows, {name: cells[rows] for name, cells in state.worst.items()})
        next_below = torch.full_like(state.labels, -1)
        chances = self.classifier.probabilities(worst)[:, decision.positive]
        next_below[rows] = torch.from_numpy(np.searchsorted(rising, chances) - 1).to(rows.device)
        for solver in self._solvers(state, (next_below >= 0).nonzero()[:, 0]):
            solver.lower([decision.at(rising[at]) for at in next_below[solver.rows].tolist()])

    def _cutoffs_for(self, positive: int) -> np.ndarray:
        """The thresholds at which a report counts false positives, rising: probabilities of the negative rows."""
        if positive not in self._cutoffs:
            negatives = np.flatnonzero(self.batch.labels.numpy() != positive)
            self._cutoffs[positive] = np.empty(0)
            if len(negatives):
                chances = self.classifier.probabilities(with_cells(self.batch, negatives))[:, positive]
                self._cutoffs[positive] = np.unique(cutoffs(chances))
        return self._cutoffs[positive]

    def _covered(self, state: AttackState, rows: Tensor) -> Tensor:
        """Those that stay within what the replicas were prepared for."""
        reach = self.threat.at(state.eps).reach(state.batch.select(rows))
        return rows[torch.from_numpy(self.replicas[0].layout.covers(reach))]

    def _solvers(self, state: AttackState, rows: Tensor) -> Iterator[RowSolver]:
        batch = state.batch.select(rows).to(CPU)
        reach = self.threat.at(state.eps).reach(batch)
        for replica in self.replicas:
            places = np.flatnonzero(replica.concerns(reach))
            if len(places):
                yield RowSolver(replica, state, rows[places], with_cells(batch, places), reach[places], self.seconds)
