"""One row's integer programme, after Kantchelian et al. (2016), over the branches that the row can reach.

The splits cut each column into options, of which one is chosen. A unit of flow enters each tree, and may go only the
way that the chosen options say. The leaves that it ends in give the score.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sparring_tabular.constraints.programme import ColumnChoices
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.ensemble import Ensemble
from sparring_tabular.trees.layout import Layout
from sparring_tabular.trees.solver import LinearProgramme


class Splits:
    """The ensemble's splits, in the table's own units.

    Attributes:
        column: each node's; -1 if the attacker cannot change its way.
        boundary: for a node of a number: the greatest value of the column that goes left.
        gap: for each feature, the column's values above the first and up to the second make it a missing one.
    """

    def __init__(self, trees: Ensemble, layout: Layout) -> None:
        self.trees, self.layout = trees, layout
        self.column = np.where(trees.leaf, -1, layout.owner[trees.feature])
        self.numeric = (self.column >= 0) & (self.column < layout.count)
        special = np.flatnonzero(~np.isnan(trees.missing) & (layout.owner >= 0) & (layout.owner < layout.count))
        keys = np.column_stack([trees.feature, trees.threshold, trees.missing_left, trees.set_of])[self.column >= 0]
        self.same = np.full(len(self.column), -1)  # Nodes that split alike share a number.
        self.same[self.column >= 0] = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        pairs, which = np.unique(
            np.column_stack([trees.feature, trees.threshold])[self.numeric], axis=0, return_inverse=True
        )
        features = np.concatenate([pairs[:, 0].astype(int), special, special])
        thresholds = np.concatenate(
            [pairs[:, 1], np.nextafter(trees.missing[special], -np.inf), trees.missing[special]]
        )
        found = layout.boundaries(features, thresholds) if len(features) else thresholds
        self.boundary, self.gap = np.full(len(self.column), np.nan), np.full((len(layout.owner), 2), np.nan)
        self.boundary[self.numeric], self.gap[special] = found[which.ravel()], found[len(pairs) :].reshape(2, -1).T
        self._cuts = layout.owner[features], found

    def cuts(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns and values of all boundaries."""
        finite = np.isfinite(self._cuts[1])
        return self._cuts[0][finite], self._cuts[1][finite]

    def numbers_go_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        gap = self.gap[self.trees.feature[nodes]]
        missing = (values > gap[..., 0]) & (values <= gap[..., 1])
        return np.where(missing, self.trees.missing_left[nodes], values <= self.boundary[nodes])


@dataclass(frozen=True)
class Solution:
    cells: tuple[np.ndarray, np.ndarray]
    leaves: np.ndarray  # The variables of the branches that it ends in.
    low: np.ndarray  # Of the chosen option of each column.
    high: np.ndarray

    def holds(self, numbers: np.ndarray, codes: np.ndarray) -> bool:
        """Whether that row is within the chosen options, and so ends in the same leaves."""
        cells = np.append(numbers, codes)
        return not ((cells < self.low) | (cells > self.high)).any()


class Programme:
    """`reach` is that of one row, whose `features` are given."""

    def __init__(self, splits: Splits, rules: RowRules, reach: Reach, features: np.ndarray) -> None:
        self.splits, self.rules, self.reach, self.features = splits, rules, reach, features
        self.low, self.high = (ends[0] for ends in rules.extent(reach))
        self.programme = LinearProgramme()
        forks, parents, children = self._walk()
        self.options = self._options(forks)
        self._follow_options(forks, children)
        self.programme.constraints(
            len(forks), np.arange(len(forks))[:, None], np.column_stack([parents, children]), [-1, 1, 1], 0, 0
        )

    def _walk(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes at which the row may go either way, with the variables of the flow into each and out of it."""
        splits, trees = self.splits, self.splits.trees
        nodes, flows = trees.roots, np.repeat(self.programme.variables(1, 1.0, 1.0), len(trees.roots))
        moves, forks, ends = np.concatenate([self.low < self.high, self.reach.free[0], [False]]), [], []
        while len(nodes):
            done = trees.leaf[nodes]
            ends.append((nodes[done], flows[done]))
            nodes, flows = nodes[~done], flows[~done]
            left = trees.goes_left(nodes, self.features[trees.feature[nodes]])
            both, at = moves[splits.column[nodes]], np.flatnonzero(splits.numeric[nodes])
            low, high = self.low[splits.column[nodes[at]]], self.high[splits.column[nodes[at]]]
            boundary, gap = splits.boundary[nodes[at]], splits.gap[trees.feature[nodes[at]]]
            both[at] &= ((low <= boundary) & (boundary < high)) | ((gap[:, 0] < high) & (low <= gap[:, 1]))
            children = self.programme.variables(2 * int(both.sum())).reshape(-1, 2)
            forks.append((nodes[both], flows[both], children))
            onward = np.where(left, trees.left[nodes], trees.right[nodes])[~both]
            nodes = np.concatenate([onward, trees.left[nodes[both]], trees.right[nodes[both]]])
            flows = np.concatenate([flows[~both], *children.T])
        self.leaves, self.flows = map(np.concatenate, zip(*ends, strict=True))
        return tuple(map(np.concatenate, zip(*forks, strict=True)))  # type: ignore[return-value]

    def _options(self, forks: np.ndarray) -> dict[int, ColumnChoices]:
        splits, rules, reach, count, found = self.splits, self.rules, self.reach, len(self.low), {}
        ruled = rules.joins_columns
        for column in np.flatnonzero(self.low < self.high):
            nodes = forks[splits.column[forks] == column]
            if len(nodes) or ruled:
                cuts = np.append(splits.boundary[nodes], splits.gap[splits.trees.feature[nodes]])
                low, high = rules.number_spans(reach, int(column), self.low[column], self.high[column], cuts)
                found[int(column)] = ColumnChoices(low, high, self.programme.variables(len(low), whole=True))
        for block in np.flatnonzero(reach.free[0]).tolist():
            codes, own = splits.layout.tables[block][0], reach.codes[0, block]
            codes = np.append(own, codes[codes != own])
            found[count + int(block)] = ColumnChoices(codes, codes, self.programme.variables(len(codes), whole=True))
        for options in found.values():
            self.programme.constraint(options.variables, 1, 1, 1)
        return found

    def _follow_options(self, forks: np.ndarray, children: np.ndarray) -> None:
        """Within one tree, the flows of all nodes that split alike are limited together, which is tighter."""
        splits, trees, programme = self.splits, self.splits.trees, self.programme
        _, first, split = np.unique(splits.same[forks], return_index=True, return_inverse=True)
        nodes, goes_left = forks[first], programme.variables(len(first))
        for column, options in self.options.items():
            if len(mine := np.flatnonzero(splits.column[nodes] == column)):
                rows, which = np.nonzero(self._sides(column, nodes[mine], options))
                variables = np.append(options.variables[which], goes_left[mine])
                weights = np.append(np.ones(len(rows)), -np.ones(len(mine)))
                programme.constraints(len(mine), np.append(rows, np.arange(len(mine))), variables, weights, 0, 0)
        _, first, group = np.unique(trees.tree[forks] * len(nodes) + split, return_index=True, return_inverse=True)
        rows, ones = np.append(group, np.arange(len(first))), np.ones(len(forks))
        for side, sign in (0, -1), (1, 1):
            variables = np.append(children[:, side], goes_left[split[first]])
            programme.constraints(len(first), rows, variables, np.append(ones, np.full(len(first), sign)), high=side)

    def _sides(self, column: int, nodes: np.ndarray, options: ColumnChoices) -> np.ndarray:
        """Whether each option goes left at each node, [nodes, options]."""
        splits, block = self.splits, column - len(self.low)
        if block < 0:
            return splits.numbers_go_left(nodes[:, None], options.high)
        (codes, table), features = splits.layout.tables[block], splits.trees.feature[nodes]
        values = np.vstack([self.features[features], table[codes != options.low[0]][:, features]]).T
        return splits.trees.goes_left(np.repeat(nodes, values.shape[1]), values.ravel()).reshape(values.shape)

    def has_whole_votes(self) -> bool:
        return bool((self.splits.trees.value[self.leaves] % 1 == 0).all())

    def solve(
        self,
        weights: np.ndarray,
        limit: float,
        excluded: list[np.ndarray],
        deadline: float,
        *,
        optimal: bool,
        inside: bool = False,
    ) -> Solution | Literal[True] | None:
        """A row whose leaves, times `weights`, add up to at most `limit`; True if there is none; None if out of time.

        Args:
            excluded: sets of leaves that the model is known to get right.
            inside: keep a little within the rules, which finds a candidate, and proves nothing.
        """
        programme = self.programme.copy()
        rules = self.rules.written_into(programme, self.reach, self.options, inside=inside)
        costs = np.bincount(self.flows, self.splits.trees.value[self.leaves] @ weights)
        programme.constraint(np.arange(len(costs)), costs, high=limit)
        for leaves in excluded:
            programme.constraint(leaves, 1, high=len(leaves) - 0.5)
        values = programme.solve(costs, deadline, optimal=optimal)
        if values is None or values is True:
            return values
        cells = np.append(self.reach.numbers, self.reach.codes)
        low, high = np.append(self.low, self.reach.codes), np.append(self.high, self.reach.codes)
        for column, options in self.options.items():
            chosen = values[options.variables].argmax()
            low[column], high[column] = options.low[chosen], options.high[chosen]
            cells[column] = np.clip(rules.value_of(column, values, cells[column]), low[column], high[column])
        flows, count = np.unique(self.flows), len(self.low)
        return Solution(
            (cells[None, :count], cells[None, count:].astype(np.int64)), flows[values[flows] > 0.5], low, high
        )
