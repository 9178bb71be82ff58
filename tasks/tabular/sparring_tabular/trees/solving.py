"""Some rows of an attack, against one replica: bounded, solved, and their candidates put to the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from threading import Event

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.evaluation.state import AttackState
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.trees.bounds import Bounds
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.options import Answer
from sparring_tabular.trees.plain_rows import PlainRows
from sparring_tabular.trees.replica import Replica
from sparring_tabular.trees.row_problem import RowProblem
from sparring_tabular.trees.solver import Status
from sparring_tabular.trees.workers import for_each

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
        self.seconds = seconds
        self.labels = batch.labels.numpy()
        self.decision = state.classifier.decision
        self.bounds = Bounds(replica.layout, batch, reach)

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(self.replica.shared_spans, self.bounds)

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

    def glanced(self) -> np.ndarray:
        """The rows that a short search proves. It breaks most of those that can be broken."""
        answers = self._first_answers(self._rivals(), RowProblem.glance)
        return np.array([answer.status is Status.INFEASIBLE for answer in answers.values()])

    def settled(self) -> np.ndarray:
        """The rows that are proved. Most of the others are broken on the way."""
        rivals = self._rivals()
        answers = self._first_answers(rivals, RowProblem.solve)
        proved = np.array([answer.status is Status.INFEASIBLE for answer in answers.values()])
        for place, answer in answers.items():
            if answer.candidate is not None and self._is_unbroken(place):
                problem = self._problem(place, Event())
                # A rival that is not ruled out ends the proof, but another may still break the row.
                ruled_out = [self._rules_out(place, problem, rival) for rival in rivals[place]]
                proved[place] = all(ruled_out)
        return proved

    def _rivals(self) -> list[list[int]]:
        return [np.flatnonzero(doubtful).tolist() for doubtful in self._doubtful()]

    def _first_answers(self, rivals: list[list[int]], solve: Callable[..., Answer]) -> dict[int, Answer]:
        """A row's is infeasible only if it is so for every rival. The candidates are put to the model."""

        def first_answer(place: int, stop: Event) -> Answer:
            status = Status.INFEASIBLE
            if rivals[place]:
                problem = self._problem(place, stop)
                for rival in rivals[place]:
                    answer = solve(problem, self._margin(self.decision, place, problem, rival), optimal=False)
                    if answer.status is Status.FOUND:
                        return answer
                    if answer.status is Status.UNKNOWN:
                        status = Status.UNKNOWN
            return Answer(status)

        answers = for_each(range(len(self.rows)), first_answer)
        self._offer(answers)  # The model confirms nearly all, and answers for many rows as fast as for one.
        return answers

    def _rules_out(self, place: int, problem: RowProblem, rival: int) -> bool:
        """For a row whose first candidate did not fool the model: whether this rival is proved not to win."""
        if not self._is_unbroken(place):
            return False
        margin = self._margin(self.decision, place, problem, rival)
        answer = problem.solve(margin, optimal=True)
        answered: list[np.ndarray] = []
        for attempt in range(TIES):
            if answer.candidate is None:
                return answer.status is Status.INFEASIBLE
            self._offer({place: answer})
            if not self._is_unbroken(place):
                return False
            candidate = answer.candidate
            is_answered = candidate.is_faithful and self.replica.serves(candidate.cells)
            if is_answered and candidate.flows is not None:
                answered.append(candidate.flows)  # The model has now answered for these leaves.
            elif attempt > 0:
                inner = problem.programme.solve(margin, problem.deadline, optimal=True, excluded=answered, inside=True)
                self._offer({place: inner})
                return False
            answer = problem.programme.solve(margin, problem.deadline, optimal=True, excluded=answered)
        return False

    def glance_lower(self) -> np.ndarray:
        """With two classes: look briefly for each row's worst version. Returns the rows for which that was found."""
        leads = self._own_leads()

        def lowest(place: int, stop: Event) -> Answer:
            margin = Margin(self._weights(place), leads[place] - self.replica.margins.rounding)
            return self._problem(place, stop).glance(margin, optimal=True)

        answers = for_each(range(len(self.rows)), lowest)
        self._offer(answers)
        return np.array([answer.is_least or answer.status is Status.INFEASIBLE for answer in answers.values()])

    def lower(self, decisions: Sequence[Decision]) -> None:
        """With two classes: find the worst version of each row that might escape under its own one of `decisions`."""
        label = int(self.labels[0])
        margins = [self.replica.margins.of(decision, label, 1 - label) for decision in decisions]
        leads = self.bounds.least_leads(np.arange(len(self.rows)), margins[0].weights[None])[:, 0]

        def lowest(place: int, stop: Event) -> list[Answer]:
            problem = self._problem(place, stop)
            margin = self._margin(decisions[place], place, problem, 1 - label)
            answer = problem.solve(margin, optimal=True)
            if answer.candidate is None or answer.candidate.is_faithful or stop.is_set():
                return [answer]
            return [answer, problem.programme.solve(margin, problem.deadline, optimal=True, inside=True)]

        found = for_each(np.flatnonzero(leads <= [margin.sure for margin in margins]).tolist(), lowest)
        self._offer({place: answers[0] for place, answers in found.items()})
        self._offer({place: answers[1] for place, answers in found.items() if len(answers) > 1})

    def least_leads(self, *, searched: bool) -> np.ndarray:
        """With two classes: a lower bound on each row's lead, with `base`. A search's candidates go to the model."""
        least = np.zeros(len(self.rows))
        for label in (0, 1):
            places = np.flatnonzero(self.labels == label)
            least[places] = self.bounds.least_leads(places, self.replica.margins.weights(label, 1 - label)[None])[:, 0]
        if searched:
            own = self._own_leads()
            found = for_each(
                range(len(self.rows)),
                lambda place, stop: self._problem(place, stop).least_lead(self._weights(place), own[place]),
            )
            self._offer({place: answer for place, (_, answer) in found.items()})
            least = np.maximum(least, [lead for lead, _ in found.values()])
        return least + [self._weights(place) @ self.bounds.trees.base for place in range(len(self.rows))]

    def _own_leads(self) -> np.ndarray:
        """With two classes: of the rows as they are, without `base`."""
        trees = self.bounds.trees
        of_second = (trees.scores(self.bounds.ranges.own) - trees.base) @ self.replica.margins.weights(1, 0)
        return np.where(self.labels == 1, of_second, -of_second)

    def _weights(self, place: int) -> np.ndarray:
        label = int(self.labels[place])
        return self.replica.margins.weights(label, 1 - label)

    def _problem(self, place: int, stop: Event) -> RowProblem:
        return RowProblem(self.replica.splits, self._plain_rows, place, self.seconds, stop)

    def _margin(self, decision: Decision, place: int, problem: RowProblem, rival: int) -> Margin:
        label = int(self.labels[place])
        return self.replica.margins.of(decision, label, rival, whole_votes=problem.has_whole_votes)

    def _is_unbroken(self, place: int) -> bool:
        return bool(self.state.unbroken[self.rows[place]])

    def _offer(self, answers: Mapping[int, Answer]) -> None:
        found = {place: answer.candidate.cells for place, answer in answers.items() if answer.candidate is not None}
        if not found:
            return
        cells = {
            "numbers": np.concatenate([each.numbers for each in found.values()]),
            "codes": np.concatenate([each.codes for each in found.values()]),
        }
        inputs = {name: torch.from_numpy(part).to(self.rows.device) for name, part in cells.items()}
        self.state.offer(self.rows[list(found)], inputs)
