"""One row's integer programme, after Kantchelian et al. (2016), over the branches that the row can reach.

The splits cut each column into choices, of which one is taken. A unit of flow enters each tree, and may go only the
way that the taken choices say. The leaves that it ends in give the score.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.options import Answer, Candidate, RowOptions, Ways
from sparring_tabular.trees.solver import LinearProgramme, Status


class Programme:
    """It can be solved several times.

    Attributes:
        choices: by column, of each cell that can change and matters.
        flows: for each leaf that the row can reach, the variable that is 1 if the row ends there.
    """

    def __init__(self, options: RowOptions) -> None:
        self.options = options
        self.solver = LinearProgramme()
        self.choices = options.choices_in(self.solver)
        for choices in self.choices.values():
            self.solver.constraint(choices.variables, 1, low=1, high=1)

        reached = options.reached
        forks = np.flatnonzero(~options.is_leaf)
        self._sides = np.zeros((len(reached.nodes), 2), int)  # The flows out of each fork: left, and right.
        self._sides[forks] = self.solver.variables(2 * len(forks)).reshape(-1, 2)
        (source,) = self.solver.variables(1, low=1.0, high=1.0)
        inflow = np.where(reached.entry < 0, source, self._sides.ravel()[reached.entry])
        self.flows = inflow[options.is_leaf]

        conserved = np.column_stack([inflow[forks], self._sides[forks]])
        self.solver.constraints(len(forks), np.arange(len(forks))[:, None], conserved, [-1, 1, 1], low=0, high=0)
        for column, choices in self.choices.items():
            self._follow(options.ways(column), choices.variables)

    def _follow(self, ways: Ways, choices: np.ndarray) -> None:
        """Each kind of split gets a variable that is 1 if the taken choice goes left, and the flows obey that."""
        goes_left = self.solver.variables(len(ways.left))
        sums, leftward = np.nonzero(ways.left)
        self._compare_sums(sums, choices[leftward], goes_left, sign=-1, low=0, high=0)

        # The flows of all nodes that split alike within one tree are limited together, which is tighter.
        tree = self.options.trees.tree[self.options.reached.nodes[ways.forks]]
        _, first, group = np.unique(tree * len(goes_left) + ways.kind, return_index=True, return_inverse=True)
        left, right = self._sides[ways.forks].T
        self._compare_sums(group, left, goes_left[ways.kind[first]], sign=-1, low=-np.inf, high=0)
        self._compare_sums(group, right, goes_left[ways.kind[first]], sign=1, low=-np.inf, high=1)

    def _compare_sums(
        self, sums: np.ndarray, terms: np.ndarray, others: np.ndarray, *, sign: int, low: float, high: float
    ) -> None:
        """One constraint for each of `others`: on the `terms` that `sums` assigns to it, plus `sign` times itself."""
        count = len(others)
        weights = np.append(np.ones(len(terms)), np.full(count, sign))
        self.solver.constraints(count, np.append(sums, np.arange(count)), np.append(terms, others), weights, low, high)

    def leads(self, weights: np.ndarray) -> np.ndarray:
        """What each of the first variables adds to the leaves' sum."""
        return np.bincount(self.flows, self.options.trees.value[self.options.leaves] @ weights)

    def solve(
        self,
        margin: Margin,
        deadline: float,
        *,
        optimal: bool,
        excluded: Sequence[np.ndarray] = (),
        inside: bool = False,
    ) -> Answer:
        """Look for a version of the row whose lead is not sure.

        Args:
            optimal: find the least lead.
            excluded: the `flows` of candidates that the model is known to get right.
            inside: keep a little within the rules, which finds a candidate, and proves nothing.
        """
        options = self.options
        if not options.is_understood:
            return Answer(Status.UNKNOWN)
        solver = self.solver.copy()
        written = options.rules.written_into(solver, options.reach, self.choices, inside=inside)
        leads = self.leads(margin.weights)
        fixed = options.trees.linear_part(options.features[None])[0] @ margin.weights
        solver.constraint(np.arange(len(leads)), leads, high=margin.sure - fixed)
        for flows in excluded:
            solver.constraint(flows, 1, high=len(flows) - 0.5)
        result = solver.solve(leads, deadline, optimal=optimal)
        if result.status is Status.FOUND:
            return Answer(Status.FOUND, self._candidate(result.values, written))
        return Answer(Status.UNKNOWN if inside else result.status)

    def taken(self, solution: np.ndarray) -> dict[int, int]:
        return {column: int(solution[choices.variables].argmax()) for column, choices in self.choices.items()}

    def values(self, solution: np.ndarray, written: RowProgramme) -> dict[int, float]:
        """Of the numbers, before they are clipped to their spans."""
        own = self.options.reach.numbers[0]
        return {column: written.value_of(column, solution, own[column]) for column in self.choices if column < len(own)}

    def _candidate(self, solution: np.ndarray, written: RowProgramme) -> Candidate:
        candidate = self.options.candidate(self.taken(solution), self.values(solution, written))
        flows = np.unique(self.flows)
        return replace(candidate, flows=flows[solution[flows] > 0.5])
