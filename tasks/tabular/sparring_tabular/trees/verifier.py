"""Exact answers for tree ensembles: a quick bound proves most rows, and an integer programme settles the rest."""

import time
from typing import Any

import numpy as np
import torch
from scipy import sparse

from sparring.core.batches import Batch
from sparring.evaluation.classifier import log_odds
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Verifier
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.layout import Layout, differ, with_cells
from sparring_tabular.trees.milp import Programme, Solution, Splits
from sparring_tabular.trees.pipelines import check_per_column, transformed

SECONDS = 20.0  # For one row.
CHECKED_ROWS, CHECKED_SPLITS = 500, 3000
WIDEST = 2.0  # The multiple of ε up to which the model is prepared, for the report's curve.
TIES = 20


def spellings_of(classifier: FrameClassifier, batch: Batch, threat: RowThreat) -> list[np.ndarray]:
    schema = threat.rules.schema
    if classifier.writer is None:
        return [np.unique(codes, return_index=True)[1] for codes in batch.inputs["codes"].numpy().T]
    frame = classifier.frame_of(batch)
    return [np.flatnonzero(~frame[schema.locate(block.name, frame)].duplicated()) for block in schema.categorical]


class TreeVerifier(Verifier):
    """Raises `NotExact` for a model that it cannot read, or whose predictions it does not reproduce.

    Args:
        batch: all the rows that it will be asked about.
        seconds: after so long on one row, that row stays unknown.
    """

    attack = "exact"

    def __init__(self, classifier: FrameClassifier, threat: RowThreat, batch: Batch, seconds: float = SECONDS) -> None:
        self.classifier, self.rules, self.seconds, self.widest = (
            classifier,
            threat.rules,
            seconds,
            WIDEST * threat.eps,
        )
        self.steps = classifier.model.model.steps
        model = classifier.model.model.last
        assert isinstance(model, TreeModel)
        if threat.norm != "linf":
            raise NotExact("trees are solved exactly only under L∞")
        reach, names = threat.at(self.widest).reach(batch), self.rules.schema.used
        moving = (np.less(*self.rules.extent(reach))).any(0)
        given = classifier.writer.names if classifier.writer else classifier.model.columns
        check_per_column(classifier.model, {given[at] for at in np.flatnonzero(moving)})
        sample = with_cells(batch, np.arange(0, len(batch), 1 + len(batch) // CHECKED_ROWS))
        inputs = self._inputs(sample)
        self.trees = trees = model.ensemble(sparse.issparse(inputs))
        if trees.raw is not None:
            own = np.asarray(trees.raw(inputs), float).reshape(len(sample), -1)
            trees.base = np.median(own - trees.scores(trees.features(inputs)), axis=0)
        largest = np.maximum.reduceat(np.abs(trees.value).max(1), trees.roots).sum() + np.abs(trees.base).max()
        # XGBoost adds in float32, and the errors of many additions partly cancel.
        self.rounding = 1e-9 * largest + (
            1.2e-7 * largest * np.sqrt(len(trees.roots)) if model.single_precision_sums else 0
        )
        self.layout = Layout(self._features, self.rules, batch, reach, spellings_of(classifier, batch, threat))
        for feature in np.unique(trees.feature[trees.set_of >= 0]):
            if 0 <= self.layout.owner[feature] < self.layout.count:
                raise NotExact(f"the number {names[self.layout.owner[feature]]!r} can move, and is read as categories")
        self.splits = Splits(trees, self.layout)
        self._check(sample)
        self._check(self._beside_thresholds(batch, reach))

    def _inputs(self, batch: Batch) -> Any:
        return transformed(self.steps, self.classifier.model.given(self.classifier.frame_of(batch)))

    def _features(self, batch: Batch) -> np.ndarray:
        return self.trees.features(self._inputs(batch))

    def _check(self, batch: Batch) -> None:
        own, read = self.classifier.probabilities(batch), self.trees.probabilities(self._features(batch))
        if (
            own.shape != read.shape
            or not (np.abs(own - read) <= 5e-7 + self.rounding * np.minimum(read, 1 - read)).all()
        ):
            raise NotExact("its trees, as read here, do not give its own predictions")

    def _beside_thresholds(self, batch: Batch, reach: Reach) -> Batch:
        """Rows with one cell on a split's boundary, or on the next value above it; and with other categories."""
        random, layout = np.random.default_rng(0), self.layout
        columns, cuts = self.splits.cuts()
        chosen = random.permutation(len(cuts))[:CHECKED_SPLITS]
        columns, cuts = np.tile(columns[chosen], 2), np.append(cuts[chosen], np.nextafter(cuts[chosen], np.inf))
        rows = np.append(
            np.tile(random.integers(len(batch), size=len(chosen)), 2), random.integers(len(batch), size=200)
        )
        numbers, codes = reach.numbers[rows], reach.codes[rows]
        numbers[np.arange(len(cuts)), columns] = cuts
        for block, (options, _) in layout.tables.items():
            codes[:, block] = np.where(
                random.random(len(rows)) < 0.3, random.choice(options, len(rows)), codes[:, block]
            )
        return with_cells(batch, rows, numbers, codes)

    def _margin(self, label: int, rival: int) -> tuple[np.ndarray, float, float]:
        """The label's lead is `weights` times the raw scores, plus a constant. Above the last value it surely wins."""
        trees, classifier = self.trees, self.classifier
        if len(trees.base) > 1:
            weights = np.eye(len(trees.base))[label] - np.eye(len(trees.base))[rival]
            return weights, float(weights @ trees.base), 2 * self.rounding + 1e-6
        sign, threshold = 2 * label - 1, 0.5 if classifier.threshold is None else classifier.threshold
        second = threshold if classifier.positive else 1 - threshold  # The second class's probability at the boundary.
        if trees.raw is None:
            return np.array([sign]), -sign * second * len(trees.roots), self.rounding
        # Probabilities near 1 have few digits left, which blurs the boundary.
        blur = 1e-6 + 2.4e-7 / max(1 - second, 1e-30)
        return np.array([sign]), sign * (trees.base[0] - log_odds(second)), self.rounding + blur

    def _bounds(self, batch: Batch, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
        """Whether each rival class may win, by the sum of each tree's worst reachable leaf; and the rows' features."""
        trees, layout, everyone = self.trees, self.layout, np.arange(len(batch))
        own = self._features(batch)
        low, high = (self._features(with_cells(batch, everyone, ends)) for ends in self.rules.extent(reach))
        blank = np.isnan(own) | ((low <= trees.missing) & (trees.missing <= high))
        for block, (_, table) in layout.tables.items():
            cells = np.ix_(reach.free[:, block], features := layout.owner == layout.count + block)
            low[cells] = np.fmin(own[cells], np.fmin.reduce(table[:, features]))
            high[cells] = np.fmax(own[cells], np.fmax.reduce(table[:, features]))
            blank[cells] |= (np.isnan(table) | (table == trees.missing))[:, features].any(0)
        varies = differ(low, high) | differ(low, own) | (blank & ~np.isnan(own) & (own != trees.missing))
        labels, classes = batch.labels.cpu().numpy(), len(self.classifier.classes or ())
        doubtful = np.zeros((len(batch), classes), bool)
        for label in np.unique(labels):
            alike = np.flatnonzero(labels == label)
            for some in np.array_split(alike, 1 + (len(alike) - 1) // trees.rows_at_once):

                def ways(rows: np.ndarray, nodes: np.ndarray, some: np.ndarray = some) -> tuple[np.ndarray, np.ndarray]:
                    left = trees.goes_left(nodes, own[cells := (some[rows], trees.feature[nodes])])
                    right, at = ~left, np.flatnonzero(varies[cells])
                    cells, nodes = (cells[0][at], cells[1][at]), nodes[at]
                    either, default = trees.set_of[nodes] >= 0, trees.missing_left[nodes]
                    left[at] |= either | (low[cells] <= trees.threshold[nodes]) | (blank[cells] & default)
                    right[at] |= either | (high[cells] > trees.threshold[nodes]) | (blank[cells] & ~default)
                    return left, right

                rows, leaves = map(np.concatenate, zip(*trees.leaves(len(some), ways), strict=True))
                for rival in (rival for rival in range(classes) if rival != label):
                    weights, constant, sure = self._margin(label, rival)
                    worst = np.full(len(some) * len(trees.roots), np.inf)
                    np.minimum.at(worst, rows * len(trees.roots) + trees.tree[leaves], trees.value[leaves] @ weights)
                    doubtful[some, rival] = worst.reshape(len(some), -1).sum(1) + constant <= sure
        return doubtful, own

    def _open(self, state: AttackState) -> tuple[torch.Tensor, Batch, Reach]:
        rows = state.open_rows() if state.eps <= self.widest else state.labels[:0]
        batch = state.batch.select(rows).to(torch.device("cpu"))
        return rows, batch, state.threat.reach(batch)  # type: ignore[attr-defined]

    def screen(self, state: AttackState) -> None:
        rows, batch, reach = self._open(state)
        if len(rows):
            state.prove(rows[torch.from_numpy(~self._bounds(batch, reach)[0].any(1))])

    def settle(self, state: AttackState) -> None:
        rows, batch, reach = self._open(state)
        if len(rows) == 0:
            return
        doubtful, features = self._bounds(batch, reach)
        found = {}

        def programme_of(place: int) -> tuple[Programme, int, list[int], float]:
            programme = Programme(self.splits, self.rules, reach[place : place + 1], features[place])
            rivals = np.flatnonzero(doubtful[place]).tolist()
            return programme, int(batch.labels[place]), rivals, time.monotonic() + self.seconds

        for place in range(len(rows)):
            programme, label, rivals, deadline = programme_of(place)
            aims = (self._aim(programme, label, rival) for rival in rivals)
            answers = (programme.solve(*aim, [], deadline, optimal=False) for aim in aims)
            answer = next((each for each in answers if each is not True), True)
            if answer is True:
                state.prove(rows[place : place + 1])
            elif isinstance(answer, Solution):
                found[place] = self.rules.repaired(programme.reach, *answer.cells)
        if found:  # The model confirms nearly all of these, and answers for many rows as fast as for one.
            numbers, codes = map(np.concatenate, zip(*found.values(), strict=True))
            self._offer(state, rows[list(found)], (numbers, codes))
        for place in (place for place in found if state.unbroken[rows[place]]):
            (programme, _, rivals, deadline), row = programme_of(place), rows[place : place + 1]
            safe = [self._holds(state, row, programme, rival, deadline) for rival in rivals]
            if all(safe):
                state.prove(row)

    def _aim(self, programme: Programme, label: int, rival: int) -> tuple[np.ndarray, float]:
        """The rival may win only where the leaves, times these weights, add up to at most this limit."""
        weights, constant, sure = self._margin(label, rival)
        counts_votes = self.trees.raw is None and programme.has_whole_votes()
        return weights, self._most_votes(label, rival) if counts_votes else sure - constant

    def _holds(self, state: AttackState, row: torch.Tensor, programme: Programme, rival: int, deadline: float) -> bool:
        """Whether this rival is proved not to win. A solution is only a candidate, until the model confirms it."""
        (weights, limit), excluded = self._aim(programme, int(state.labels[row]), rival), list[np.ndarray]()
        for attempt in range(TIES):
            if not state.unbroken[row]:
                return False
            solution = programme.solve(weights, limit, excluded, deadline, optimal=attempt > 0)
            if solution is None or solution is True:
                return solution is True
            cells = self.rules.repaired(programme.reach, *solution.cells)
            self._offer(state, row, cells)
            if solution.holds(*cells):  # The model has answered for these leaves.
                excluded.append(solution.leaves)
            elif attempt:  # The rules were met only within the solver's tolerance, or were relaxed.
                inner = programme.solve(weights, limit, excluded, deadline, optimal=True, inside=True)
                if inner not in (None, True):
                    self._offer(state, row, self.rules.repaired(programme.reach, *inner.cells))
                break
        return False

    def _most_votes(self, label: int, rival: int) -> float:
        """A forest of pure leaves counts exactly, so that a tie can be decided. Half a vote is room for the solver."""
        count, classifier = len(self.trees.roots), self.classifier
        if len(self.trees.base) > 1:
            return 0.5 if rival < label else -0.5
        votes = np.arange(count + 1)
        answers = classifier.decision.labels(np.column_stack([count - votes, votes]) / count)
        return ((2 * label - 1) * votes[answers != label]).max(initial=-count - 1) + 0.5

    def _offer(self, state: AttackState, row: torch.Tensor, cells: tuple[np.ndarray, np.ndarray]) -> None:
        numbers, codes = (torch.from_numpy(part).to(row.device) for part in cells)
        state.offer(row, {"numbers": numbers, "codes": codes})
