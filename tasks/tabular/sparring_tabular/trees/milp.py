"""One row's integer programme, after Kantchelian et al. (2016), over the branches that the row can reach.

The splits cut each column into choices, of which one is taken. A unit of flow enters each tree, and may go only the
way that the taken choices say. The leaves that it ends in give the score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparring_tabular.constraints.programme import ColumnChoices, RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.solver import LinearProgramme, Status
from sparring_tabular.trees.splits import Splits


@dataclass(frozen=True)
class Candidate:
    """A version of the row that the programme takes for a disguise. Only the model can say that it is one.

    Attributes:
        cells: a row that the rules allow, as near to the solver's solution as they let it be.
        flows: the variables of the branches that the solution ends in.
        is_faithful: `cells` lie in the solution's choices, and so end in those branches. They may not where a rule was
            loosened, or was met only within the solver's tolerance.
    """

    cells: Cells
    flows: np.ndarray
    is_faithful: bool


@dataclass(frozen=True)
class Answer:
    status: Status
    candidate: Candidate | None = None  # If a solution was found.


@dataclass(frozen=True)
class _Forks:
    """The nodes at which the row may go either way, with the variables of the flow into each, and out of it."""

    nodes: np.ndarray
    inflow: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["_Forks"]) -> "_Forks":
        return cls(
            nodes=np.concatenate([part.nodes for part in parts]),
            inflow=np.concatenate([part.inflow for part in parts]),
            left=np.concatenate([part.left for part in parts]),
            right=np.concatenate([part.right for part in parts]),
        )


class Programme:
    """`reach` is that of one row, whose own `features` are given.

    Attributes:
        leaves: those that the row can reach.
        flows: for each of them, the variable that is 1 if the row ends there.
        choices: by column, of each cell that can change and matters.
    """

    def __init__(self, splits: Splits, reach: Reach, features: np.ndarray) -> None:
        self.splits = splits
        self.trees = splits.trees
        self.rules = splits.layout.rules
        self.reach = reach
        self.features = features

        extent = self.rules.extent(reach)
        self.low = extent.low[0]
        self.high = extent.high[0]
        self.number_count = len(self.low)
        self.moves = extent.moves(reach.numbers)[0]

        self.solver = LinearProgramme()
        forks = self._walk()
        self.choices = self._number_choices(forks) | self._category_choices()
        for choices in self.choices.values():
            self.solver.constraint(choices.variables, 1, low=1, high=1)
        self._follow_choices(forks)
        self._conserve_flow(forks)

    def _walk(self) -> _Forks:
        """Go down all trees at once, and give each side of each fork a variable."""
        trees = self.trees
        nodes = trees.roots
        flows = np.repeat(self.solver.variables(1, low=1.0, high=1.0), len(nodes))
        levels = []
        leaves = []
        leaf_flows = []
        while len(nodes):
            arrived = trees.leaf[nodes]
            leaves.append(nodes[arrived])
            leaf_flows.append(flows[arrived])
            nodes = nodes[~arrived]
            flows = flows[~arrived]

            goes_left = self._own_way_is_left(nodes)
            is_fork = self._is_fork(nodes, goes_left)
            sides = self.solver.variables(2 * int(is_fork.sum()))
            forks = _Forks(nodes[is_fork], inflow=flows[is_fork], left=sides[::2], right=sides[1::2])
            levels.append(forks)

            onward = np.where(goes_left, trees.left[nodes], trees.right[nodes])
            nodes = np.concatenate([onward[~is_fork], trees.left[forks.nodes], trees.right[forks.nodes]])
            flows = np.concatenate([flows[~is_fork], forks.left, forks.right])
        self.leaves = np.concatenate(leaves)
        self.flows = np.concatenate(leaf_flows)
        return _Forks.joined(levels)

    def _own_way_is_left(self, nodes: np.ndarray) -> np.ndarray:
        return self.trees.goes_left(nodes, self.features[self.trees.feature[nodes]])

    def _is_fork(self, nodes: np.ndarray, goes_left: np.ndarray) -> np.ndarray:
        splits = self.splits
        can_change = np.concatenate([self.moves, self.reach.free[0], [False]])  # The last is for `NOBODY`.
        is_fork = can_change[splits.column[nodes]]

        on_numbers = np.flatnonzero(is_fork & splits.on_number[nodes])
        nodes = nodes[on_numbers]
        low = self.low[splits.column[nodes]]
        high = self.high[splits.column[nodes]]
        filling_turns_it = splits.goes_left(nodes, low) != goes_left[on_numbers]
        is_fork[on_numbers] = splits.is_cut_between(nodes, low, high) | filling_turns_it
        return is_fork

    def _number_choices(self, forks: _Forks) -> dict[int, ColumnChoices]:
        found = {}
        for column in np.flatnonzero(self.moves).tolist():
            nodes = forks.nodes[self.splits.column[forks.nodes] == column]
            if len(nodes) or self.rules.joins_columns:
                cuts = self.splits.cuts_of(nodes)
                spans = self.rules.number_spans(self.reach, column, self.low[column], self.high[column], cuts)
                found[column] = ColumnChoices(spans.low, spans.high, self.solver.variables(len(spans.low), whole=True))
        return found

    def _category_choices(self) -> dict[int, ColumnChoices]:
        found = {}
        for block in np.flatnonzero(self.reach.free[0]).tolist():
            own = self.reach.codes[0, block]
            others = self.splits.layout.tables[block].codes
            codes = np.append(own, others[others != own])
            found[self.number_count + block] = ColumnChoices(
                codes, codes, self.solver.variables(len(codes), whole=True)
            )
        return found

    def _follow_choices(self, forks: _Forks) -> None:
        """Each kind of split gets a variable that is 1 if the taken choice goes left, and the flows obey that."""
        _, first, kind = np.unique(self.splits.kind[forks.nodes], return_index=True, return_inverse=True)
        examples = forks.nodes[first]
        goes_left = self.solver.variables(len(examples))
        for column, choices in self.choices.items():
            mine = np.flatnonzero(self.splits.column[examples] == column)
            if len(mine):
                sums, leftward = np.nonzero(self._sides(column, examples[mine], choices))
                self._compare_sums(sums, choices.variables[leftward], goes_left[mine], sign=-1, low=0, high=0)

        # The flows of all nodes that split alike within one tree are limited together, which is tighter.
        tree_and_kind = self.trees.tree[forks.nodes] * len(examples) + kind
        _, first, group = np.unique(tree_and_kind, return_index=True, return_inverse=True)
        self._compare_sums(group, forks.left, goes_left[kind[first]], sign=-1, low=-np.inf, high=0)
        self._compare_sums(group, forks.right, goes_left[kind[first]], sign=1, low=-np.inf, high=1)

    def _compare_sums(
        self, sums: np.ndarray, terms: np.ndarray, others: np.ndarray, *, sign: int, low: float, high: float
    ) -> None:
        """One constraint for each of `others`: on the `terms` that `sums` assigns to it, plus `sign` times itself."""
        count = len(others)
        weights = np.append(np.ones(len(terms)), np.full(count, sign))
        self.solver.constraints(count, np.append(sums, np.arange(count)), np.append(terms, others), weights, low, high)

    def _conserve_flow(self, forks: _Forks) -> None:
        count = len(forks.nodes)
        variables = np.column_stack([forks.inflow, forks.left, forks.right])
        self.solver.constraints(count, np.arange(count)[:, None], variables, [-1, 1, 1], low=0, high=0)

    def _sides(self, column: int, nodes: np.ndarray, choices: ColumnChoices) -> np.ndarray:
        """Whether each choice goes left at each node, [nodes, choices]."""
        own_way = self._own_way_is_left(nodes)[:, None]
        if column < self.number_count:
            stays_blank = np.isnan(choices.high)
            return np.where(stays_blank, own_way, self.splits.goes_left(nodes[:, None], choices.high))
        table = self.splits.layout.tables[column - self.number_count]
        values = table.features[np.ix_(table.codes != choices.low[0], self.trees.feature[nodes])].T
        other_ways = self.trees.goes_left(np.repeat(nodes, values.shape[1]), values.ravel()).reshape(values.shape)
        return np.hstack([own_way, other_ways])

    @property
    def has_whole_votes(self) -> bool:
        return self.trees.counts_votes and bool((self.trees.value[self.leaves] % 1 == 0).all())

    def solve(
        self,
        margin: Margin,
        deadline: float,
        *,
        optimal: bool,
        excluded: Sequence[np.ndarray] = (),
        inside: bool = False,
        cheapest: bool = False,
    ) -> Answer:
        """Look for a version of the row whose lead is not sure.

        Args:
            optimal: find the least lead.
            excluded: the `flows` of candidates that the model is known to get right.
            inside: keep a little within the rules, which finds a candidate, and proves nothing.
            cheapest: under a threat model with prices, look for a low price in place of a low lead.
        """
        solver = self.solver.copy()
        written = self.rules.written_into(solver, self.reach, self.choices, inside=inside)
        leads = np.bincount(self.flows, self.trees.value[self.leaves] @ margin.weights)
        solver.constraint(np.arange(len(leads)), leads, high=margin.sure)
        for flows in excluded:
            solver.constraint(flows, 1, high=len(flows) - 0.5)
        costs = leads
        if cheapest:
            assert written.price is not None
            costs = np.bincount(written.price.variables, written.price.weights, minlength=1).astype(float)
        result = solver.solve(costs, deadline, optimal=optimal)
        if result.status is Status.FOUND:
            return Answer(Status.FOUND, self._candidate(result.values, written))
        return Answer(Status.UNKNOWN if inside else result.status)

    def _candidate(self, values: np.ndarray, written: RowProgramme) -> Candidate:
        columns = list(self.choices)
        taken = [(choices, values[choices.variables].argmax()) for choices in self.choices.values()]
        low = np.array([choices.low[at] for choices, at in taken], float)
        high = np.array([choices.high[at] for choices, at in taken], float)

        wanted = np.append(self.reach.numbers, self.reach.codes)
        solved = [written.value_of(column, values, wanted[column]) for column in columns]
        wanted[columns] = np.clip(solved, low, high)  # NaN where a blank stays.
        numbers, codes = np.split(wanted[None], [self.number_count], axis=1)
        cells = self.rules.repaired(self.reach, numbers, codes.astype(np.int64))

        got = np.append(cells.numbers, cells.codes)[columns]
        is_inside = np.where(np.isnan(low), np.isnan(got), (got >= low) & (got <= high))
        flows = np.unique(self.flows)
        return Candidate(cells, flows[values[flows] > 0.5], is_faithful=bool(is_inside.all()))
