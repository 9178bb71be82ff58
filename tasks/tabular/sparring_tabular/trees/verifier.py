"""Exact answers for sums of trees and of linear terms: a quick bound proves many rows, and a solver settles the rest.

The parts, in the order in which they come in:

    pipelines    accepts the steps in front of the model, or names the one that it does not understand
    scorecards   a linear model's bins, as trees
    features     cells -> the features that the trees compare, through those steps and the user's dtypes
    layout       which column each feature follows
    splits       each split as a boundary in that column's own units
    margins      the decision, through any calibration, as the sum that the leaves must exceed
    checks       the served model checks all that; `replica` puts it together
    bounds       the quick bound
    options      the leaves that one row can reach, and the choices of its cells; `plain_rows` is a short cut
    branching    its branch and bound, which `kernel` runs
    milp         its integer programme, which `solver` solves; `additive` is that of a linear model
    row_problem  picks between those
    solving      runs them on some rows, and lets the served model confirm every disguise
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sparring.evaluation.detection import cutoffs
from sparring.evaluation.state import AttackState
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.trees.compiling import compile_search
from sparring_tabular.trees.features import with_cells
from sparring_tabular.trees.layout import Layout
from sparring_tabular.trees.prepared import PreparedVerifier
from sparring_tabular.trees.replica import Replica, members_of
from sparring_tabular.trees.solving import RowSolver

SECONDS = 20.0  # For one row.
NODES_AT_ONCE = 1e7  # Rows times nodes that are settled in some seconds.
CPU = torch.device("cpu")


class ReplicaVerifier(PreparedVerifier):
    """For the models that are read as an `Ensemble`.

    Attributes:
        members: the replicas of each member of a calibration, or of the model alone.
    """

    def _prepare(self, reach: Reach) -> Layout:
        if self.threat.norm != "linf":
            raise NotExact("it is solved exactly only under L∞")
        self.members = members_of(self.classifier, self.threat.rules, self.batch, reach)
        if self.members[0][0].splits.trees.has_forks:
            compile_search()
        self._cutoffs: dict[int, np.ndarray] = {}
        return self.members[0][0].layout

    @property
    def rows_at_once(self) -> int:
        """About as many as it settles in ten seconds."""
        nodes = sum(len(replicas[0].splits.trees.leaf) for replicas in self.members)
        return int(np.clip(NODES_AT_ONCE // nodes, 16, 512))

    def _solvers(self, state: AttackState, rows: Tensor, replicas: list[Replica]) -> Iterator[RowSolver]:
        batch = state.batch.select(rows).to(CPU)
        reach = self.reach_of(state, batch)
        for replica in replicas:
            places = np.flatnonzero(replica.concerns(reach))
            if len(places):
                yield RowSolver(replica, state, rows[places], with_cells(batch, places), reach[places], self.seconds)


class TreeVerifier(ReplicaVerifier):
    """For one model, which may be calibrated."""

    attack = "exact"

    def screen(self, state: AttackState) -> None:
        self._prove(state, RowSolver.bounded)

    def glance(self, state: AttackState) -> None:
        """A short search by the solver, which decides most rows."""
        self._prove(state, RowSolver.glanced)

    def settle(self, state: AttackState) -> None:
        self._prove(state, RowSolver.settled)

    def _prove(self, state: AttackState, proves: Callable[[RowSolver], np.ndarray]) -> None:
        """A row is proved once that holds for every replica that concerns it."""
        if state.classifier.decision.by_predict:
            return
        rows = self.covered(state, state.open_rows())
        proved = torch.zeros_like(state.proved)
        proved[rows] = True
        for solver in self._solvers(state, rows, self.members[0]):
            proved[solver.rows] &= torch.from_numpy(proves(solver)).to(proved.device)
        state.prove(proved.nonzero()[:, 0])

    def glance_deeper(self, state: AttackState) -> Tensor:
        """With two classes: look briefly for each row's worst score. Returns the rows that may have a worse one."""
        is_unfinished = state.movable.clone()
        rows = self.covered(state, state.movable.nonzero()[:, 0])
        is_unfinished[rows] = False
        for solver in self._solvers(state, rows, self.members[0]):
            is_unfinished[solver.rows] |= ~torch.from_numpy(solver.glance_lower()).to(rows.device)
        return is_unfinished.nonzero()[:, 0]

    def leaves_more_to_find(self, state: AttackState, rows: Tensor) -> bool:
        """Whether a search over cells may do better on these rows than a glance, which knows no rule or slope."""
        is_linear = self.layout.features.trees.slopes is not None
        return is_linear or self.threat.rules.joins_columns or len(self.covered(state, rows)) < len(rows)

    def deepen(self, state: AttackState, rows: Tensor) -> None:
        """Make the figures at every number of false positives exact, as those at the threshold in use are.

        A positive one of these rows is caught at the thresholds below the worst probability that has been found for
        it. It is solved for its true worst unless it cannot get down to the highest of those.
        """
        decision = state.classifier.decision
        rows = self.covered(state, rows[state.labels[rows] == decision.positive])
        if len(rows) == 0:
            return
        rising = self._cutoffs_for(decision.positive)
        worst = state.candidates(rows, {name: cells[rows] for name, cells in state.worst.items()})
        next_below = torch.full_like(state.labels, -1)
        chances = self.classifier.probabilities(worst)[:, decision.positive]
        next_below[rows] = torch.from_numpy(np.searchsorted(rising, chances) - 1).to(rows.device)
        for solver in self._solvers(state, (next_below >= 0).nonzero()[:, 0], self.members[0]):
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
