"""Some rows of an attack, against one replica: bounded, solved, and their candidates put to the model."""

import time
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.evaluation.state import AttackState
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.trees.bounds import Bounds
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.milp import Answer, Candidate, Programme
from sparring_tabular.trees.replica import Replica
from sparring_tabular.trees.solver import Status

TIES = 20  # The most sets of leaves within rounding of the boundary that the model is asked about, for one row.


class RowSolver:
    """A place counts within `rows`, which are the state's.

    Args:
        batch, reach: those of `rows`.
        seconds: after so long on one row, that row stays unknown.
    """

    def __init__(
        self, replica: Replica, state: AttackState, rows: Tensor, batch: Batch, reach: Reach, seconds: float
    ) -> None:
        self.replica = replica
        self.state = state
        self.rows = rows
        self.reach = reach
        self.seconds = seconds
        self.labels = batch.labels.numpy()
        self.decision = state.classifier.decision
        self.bounds = Bounds(replica.layout, batch, reach)

    def bounded(self) -> np.ndarray:
        """The rows that the quick bound proves."""
        return ~np.any(self._doubtful(), axis=1)

    def _doubtful(self) -> np.ndarray:
        """Whether each rival class may win, for all that the quick bound can tell, [rows, classes]."""
        classes = max(2, self.bounds.trees.outputs)
        doubtful = np.zeros((len(self.labels), classes), bool)
        for label in np.unique(self.labels).tolist():
            places = np.flatnonzero(self.labels == label)
            rivals = [rival for rival in range(classes) if rival != label]
            margins = [self.replica.margins.of(self.decision, label, rival) for rival in rivals]
            leads = self.bounds.least_leads(places, np.array([margin.weights for margin in margins]))
            doubtful[places[:, None], rivals] = ~(leads > [margin.sure for margin in margins])
        return doubtful

    def settled(self) -> np.ndarray:
        """The rows that are proved. Most of the others are broken on the way."""
        rivals = [np.flatnonzero(doubtful).tolist() for doubtful in self._doubtful()]
        proved = np.zeros(len(self.rows), bool)
        candidates = {}
        for place in range(len(self.rows)):
            answer = self._first_answer(place, rivals[place])
            proved[place] = answer.status is Status.INFEASIBLE
            if answer.candidate is not None:
                candidates[place] = answer.candidate
        self._offer(candidates)  # The model confirms nearly all, and answers for many rows as fast as for one.

        for place in filter(self._is_unbroken, candidates):
            programme = self._programme(place)
            deadline = time.monotonic() + self.seconds
            # A rival that is not ruled out ends the proof, but another may still break the row.
            ruled_out = [self._rules_out(place, programme, rival, deadline) for rival in rivals[place]]
            proved[place] = all(ruled_out)
        return proved

    def _first_answer(self, place: int, rivals: list[int]) -> Answer:
        """It is infeasible only if it is so for every rival."""
        if rivals:
            programme = self._programme(place)
            deadline = time.monotonic() + self.seconds
            for rival in rivals:
                answer = programme.solve(self._margin(place, programme, rival), deadline, optimal=False)
                if answer.status is not Status.INFEASIBLE:
                    return answer
        return Answer(Status.INFEASIBLE)

    def _rules_out(self, place: int, programme: Programme, rival: int, deadline: float) -> bool:
        """For a row whose first candidate did not fool the model: whether this rival is proved not to win."""
        margin = self._margin(place, programme, rival)
        answered: list[np.ndarray] = []
        for attempt in range(TIES):
            if not self._is_unbroken(place):
                break
            is_first = attempt == 0
            answer = programme.solve(margin, deadline, optimal=not is_first, excluded=answered)
            if answer.candidate is None:
                return answer.status is Status.INFEASIBLE
            self._offer({place: answer.candidate})
            if answer.candidate.is_faithful and self.replica.serves(answer.candidate.cells):
                answered.append(answer.candidate.flows)  # The model has now answered for these leaves.
            elif not is_first:
                inner = programme.solve(margin, deadline, optimal=True, excluded=answered, inside=True)
                if inner.candidate is not None:
                    self._offer({place: inner.candidate})
                break
        return False

    def lower(self, decisions: list[Decision]) -> None:
        """With two classes: find the worst version of each row that might escape under its own one of `decisions`."""
        label = int(self.labels[0])
        margins = [self.replica.margins.of(decision, label, 1 - label) for decision in decisions]
        leads = self.bounds.least_leads(np.arange(len(self.rows)), margins[0].weights[None])[:, 0]
        candidates = {}
        for place in np.flatnonzero(leads <= [margin.sure for margin in margins]).tolist():
            programme = self._programme(place)
            deadline = time.monotonic() + self.seconds
            margin = self.replica.margins.of(decisions[place], label, 1 - label, whole_votes=programme.has_whole_votes)
            candidate = programme.solve(margin, deadline, optimal=True).candidate
            if candidate is not None and not candidate.is_faithful:
                self._offer({place: candidate})
                candidate = programme.solve(margin, deadline, optimal=True, inside=True).candidate
            if candidate is not None:
                candidates[place] = candidate
        self._offer(candidates)

    def _programme(self, place: int) -> Programme:
        return Programme(self.replica.splits, self.reach[place : place + 1], self.bounds.own[place])

    def _margin(self, place: int, programme: Programme, rival: int) -> Margin:
        label = int(self.labels[place])
        return self.replica.margins.of(self.decision, label, rival, whole_votes=programme.has_whole_votes)

    def _is_unbroken(self, place: int) -> bool:
        return bool(self.state.unbroken[self.rows[place]])

    def _offer(self, candidates: Mapping[int, Candidate]) -> None:
        if not candidates:
            return
        cells = {
            "numbers": np.concatenate([candidate.cells.numbers for candidate in candidates.values()]),
            "codes": np.concatenate([candidate.cells.codes for candidate in candidates.values()]),
        }
        inputs = {name: torch.from_numpy(part).to(self.rows.device) for name, part in cells.items()}
        self.state.offer(self.rows[list(candidates)], inputs)
