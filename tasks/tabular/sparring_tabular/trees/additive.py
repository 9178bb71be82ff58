"""One row's integer programme for a linear model, whose lead is a sum of one term for each column.

A category's term is known for each choice, and a number behind scalers alone has a straight one. A number behind a
curve, such as a logarithm, gets a staircase that lies below its term. Where a solution stands on a step that is too far
below, that step is divided, and the programme is solved again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.formulas import Span
from sparring_tabular.trees.features import with_cells
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.milp import Programme
from sparring_tabular.trees.options import Answer, Candidate, RowOptions
from sparring_tabular.trees.solver import Status

PARTS = 12  # Into which a step is divided.
ROUNDS = 16
CLOSE = 1e-6  # In log-odds: a candidate that is this near to the staircase's least lead is the worst version.
OPERATIONS = 16  # More than the scalers of a pipeline make on one number. Each may be off by a last digit.


@dataclass
class _Lead:
    """A lower bound on a version's lead: `constant`, plus each of `variables` times its weight."""

    constant: float
    variables: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)

    def add(self, variables: Sequence[int] | np.ndarray, weights: Sequence[float] | np.ndarray) -> None:
        self.variables.extend(variables)
        self.weights.extend(weights)


@dataclass(frozen=True)
class _Solved:
    status: Status
    candidate: Candidate | None = None
    bound: float = -np.inf  # The lead that the programme gave to its solution.
    steps: dict[int, Span] = field(default_factory=dict)  # By column, the one that the solution stands on.


class AdditiveProgramme:
    """It is solved as a `Programme` is."""

    def __init__(self, options: RowOptions) -> None:
        self.options = options
        self.layout = options.splits.layout
        self.slopes = options.trees.slopes
        assert self.slopes is not None
        counts = self.slopes.any(1) & options.bounds.ranges.varies[options.place]
        owners = self.layout.owner[counts]
        self.numbers = np.unique(owners[self.layout.is_number(owners)]).tolist()
        self.is_understood = options.is_understood and {*owners.tolist()} <= {*options.changing}

    def solve(
        self,
        margin: Margin,
        deadline: float,
        *,
        optimal: bool,
        excluded: Sequence[np.ndarray] = (),
        inside: bool = False,
    ) -> Answer:
        """Its candidates have no `flows`, so none is ever `excluded`."""
        if not self.is_understood:
            return Answer(Status.UNKNOWN)
        own = self.options.reach.numbers[0]
        # A choice of its own lets a number stay as it is, and then its term is exact.
        cuts = {column: np.array([np.nextafter(own[column], -np.inf), own[column]]) for column in self.numbers}
        best = Answer(Status.UNKNOWN)
        lowest = np.inf
        for _ in range(ROUNDS):
            solved = self._solve_once(cuts, margin, deadline, inside)
            if solved.candidate is None:
                return Answer(Status.INFEASIBLE) if solved.status is Status.INFEASIBLE and not inside else best
            lead = self._lead_of(solved.candidate, margin.weights)
            if lead < lowest:
                lowest = lead
                best = Answer(Status.FOUND, solved.candidate)
            if lowest <= solved.bound + CLOSE or (lowest <= margin.sure and not optimal) or not solved.steps:
                break
            for column, step in solved.steps.items():
                cuts[column] = np.append(cuts[column], np.linspace(step.low, step.high, PARTS, endpoint=False))
        return best

    def _solve_once(self, cuts: dict[int, np.ndarray], margin: Margin, deadline: float, inside: bool) -> _Solved:
        straight = [column for column in self.numbers if self._is_straight(column)]
        needed = {column: np.empty(0) if column in straight else cuts[column] for column in self.numbers}
        options = RowOptions(self.options.splits, self.options.bounds, self.options.place, needed)
        programme = Programme(options)
        solver = programme.solver
        written = options.rules.written_into(solver, options.reach, programme.choices, inside=inside, reads=straight)

        slopes = self.slopes @ margin.weights
        leaves = programme.leads(margin.weights)
        lead = _Lead(float(options.features @ slopes))
        lead.add(np.arange(len(leaves)), leaves)
        for column, choices in programme.choices.items():
            if column >= options.number_count:
                lead.add(choices.variables, self._terms(options.category_features(column), column, slopes).sum(1))
        stairs = {}
        for column, features in self._at_ends(options).items():
            ends = Span(*(self._terms(each, column, slopes) for each in features))
            if not (column in straight and self._add_line(lead, written, column, ends, slopes)):
                lead.add(programme.choices[column].variables, np.minimum(*ends).sum(1))
                stairs[column] = ends

        costs = np.bincount(lead.variables, lead.weights)
        solver.constraint(np.arange(len(costs)), costs, high=margin.sure - lead.constant)
        result = solver.solve(costs, deadline, optimal=True)
        if result.status is not Status.FOUND:
            return _Solved(result.status)

        taken = programme.taken(result.values)
        values = programme.values(result.values, written)
        steps = {}
        for column, ends in stairs.items():
            at = taken[column]
            span = options.spans[column]
            if span.low[at] < span.high[at]:
                steps[column] = Span(span.low[at], span.high[at])
                if not written.has_move(column):
                    values[column] = span.low[at] if ends.low[at].sum() < ends.high[at].sum() else span.high[at]
        bound = lead.constant + costs @ result.values[: len(costs)]
        return _Solved(Status.FOUND, options.candidate(taken, values), bound, steps)

    def _is_straight(self, column: int) -> bool:
        """A derived cell's change is not always one that the rules can write, so it counts as a curve."""
        return self.layout.features.is_straight(self.layout.owner == column) and column not in self.layout.rules.derived

    def _terms(self, features: np.ndarray, column: int, slopes: np.ndarray) -> np.ndarray:
        """What each of a column's features adds to the lead beyond what it does in the row as it is."""
        mine = self.layout.owner == column
        return (features[:, mine] - self.options.features[mine]) * slopes[mine]

    def _at_ends(self, options: RowOptions) -> dict[int, Span]:
        """For each number that counts, the features at both ends of each choice, from one call of the pipeline."""
        if not self.numbers:
            return {}
        most = max(len(options.spans[column].low) for column in self.numbers)
        numbers = np.repeat(options.reach.numbers, 2 * most, axis=0).reshape(2, most, -1)
        for column in self.numbers:
            span = options.spans[column]
            numbers[:, : len(span.low), column] = span
        hosts = np.full(2 * most, options.place)
        batch = with_cells(options.bounds.batch, hosts, numbers.reshape(2 * most, -1))
        features = self.layout.features(batch).reshape(2, most, -1)
        return {column: Span(*features[:, : len(options.spans[column].low)]) for column in self.numbers}

    def _add_line(self, lead: _Lead, written: RowProgramme, column: int, ends: Span, slopes: np.ndarray) -> bool:
        """The line through the number's two ends, lowered by the pipeline's rounding. False if there is none."""
        choices = written.choices[column]
        first = 0 if choices.blank is None else 1
        low, high = self.layout.features.as_served(column, np.array([choices.low[first], choices.high[-1]]))
        if not low < high:
            return False
        rises = (ends.high[-1] - ends.low[first]) / (high - low)
        slope = rises.sum()
        at_anchor = ends.low[first].sum() + slope * (written.anchor[0, column] - low)
        move = written.move(column)
        lead.constant += at_anchor
        lead.add([move.variable], [slope * move.unit])
        if choices.blank is not None:
            lead.add([choices.blank], [-at_anchor])

        mine = self.layout.owner == column
        size = np.abs(self.options.features[mine] * slopes[mine]).sum() + 4 * np.abs(rises).sum() * max(-low, high)
        digit = tolerances.SINGLE if self.layout.features.is_single else tolerances.DOUBLE
        lead.constant -= OPERATIONS * digit * size
        return True

    def _lead_of(self, candidate: Candidate, weights: np.ndarray) -> float:
        options = self.options
        batch = with_cells(options.bounds.batch, np.array([options.place]), *candidate.cells)
        return float((options.trees.scores(self.layout.features(batch))[0] - options.trees.base) @ weights)
