"""Adversarial training of a tree ensemble, in a few ordinary fits.

Retraining on counterexamples does little for trees, which carve around each one. So each movable number that pushes
the answer one way is made monotone. The attacker's best move in it is then a known end of its range, and the attacked
rows are trained there. For other numbers, categories and rules, the worst rows that a search finds are added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import BaseEstimator

from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.evaluation.state import AttackState
from sparring_tabular.attacks.cell_search import worst_rows
from sparring_tabular.attacks.threat import RowThreat, cells_of
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.models.libraries import model_of
from sparring_tabular.refitting.inputs import differing_features, feature_of, rows_of
from sparring_tabular.refitting.learner import Learner, weighted
from sparring_tabular.refitting.lessons import Lesson
from sparring_tabular.trees.features import last_inputs, with_cells

METHODS = ("standard", "at", "a3t")
SAMPLE = 200  # The rows on which a column's direction is judged,
LEVELS = 9  # and the values that it runs through, for each class.
TURNING = 0.75  # A column has no one direction if its effect comes back by this share of the way that it went,
MATTERS = 0.5  # and by this much in log-odds.
LEAST_SCORE = -12  # A forest's probability of 0 must not outweigh all other rows.
ROUNDS = 2  # Of the search, each against the model that the round before gave.


@dataclass(frozen=True)
class Fit:
    """What trees are fitted with, beside their inputs.

    Attributes:
        targets, weights: of each training row.
        parameters: further arguments of the library's `fit`.
    """

    targets: np.ndarray
    weights: np.ndarray | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)

    def plainly(self, estimator: BaseEstimator, inputs: ModelInputs) -> BaseEstimator:
        """Fit it, and any steps of a pipeline, on the training rows as they are."""
        model = model_of(estimator)
        steps: Sequence[Any] = model.steps
        for step in steps:
            inputs = step.fit_transform(inputs, self.targets)
        model.last.served.fit(inputs, self.targets, **self.parameters, **weighted(self.weights))
        return estimator


class Hardened(NamedTuple):
    model: BaseEstimator  # The new last step.
    directions: dict[str, int]  # Of each movable number: 1 if it speaks for the second class, -1 if against, or 0.


class Taught(NamedTuple):
    lesson: Lesson
    directions: dict[str, int]


class _Monotone(NamedTuple):
    constraints: np.ndarray | None  # Of every feature.
    directions: np.ndarray  # Of every number.


@dataclass(frozen=True)
class Hardening:
    """One hardening of a model that has been fitted plainly.

    Args:
        pilot: the classifier of a plain fit, whose preprocessing is kept.
        batch: the training rows.
    """

    pilot: FrameClassifier
    threat: RowThreat
    batch: Batch
    fit: Fit
    random: np.random.Generator

    def run(self, method: str) -> Hardened:
        plain = self.pilot.model.model.last
        assert isinstance(plain, TreeModel)
        if not self.threat.reach(self.batch).movable.any():
            return Hardened(plain.served, {})
        learner = Learner(plain, self.fit.parameters)
        taught = self.lesson(method, learner)
        return Hardened(learner.taught(taught.lesson, self.fit.targets, self.fit.weights), taught.directions)

    def lesson(self, method: str, learner: Learner) -> Taught:
        """The rows and the constraints on which that learner gives a hardened last step."""
        rules = self.threat.rules
        everyone = self.threat.reach(self.batch)
        attacked = np.flatnonzero(everyone.movable)
        if len(attacked) == 0:
            return Taught(self._lesson(None, attacked, [everyone[attacked].cells]), {})
        reach = everyone[attacked]
        aimed = with_cells(self.batch, attacked)
        if method == "a3t":
            aimed = replace(aimed, labels=self.pilot.logits(aimed).argmax(1))

        moving = np.flatnonzero(reach.moving.any(0))
        constraints, directions = self._monotone(learner, np.union1d(moving, list(rules.derived)).astype(int))
        corner = self._corner(reach, directions, aimed.labels.numpy())
        versions = [corner]
        only_monotone_numbers = directions[moving].all() and not (reach.free.any() or reach.fillable.any())
        corner_is_worst = only_monotone_numbers and not rules.joins_columns and reach.radius is None
        if not corner_is_worst:
            rival = self.pilot.model.model.last
            for number in range(ROUNDS):
                if number:
                    lesson = self._lesson(constraints, attacked, versions)
                    rival = learner.scorer(learner.taught(lesson, self.fit.targets, self.fit.weights))
                versions.append(self._worst(rival, aimed, reach, corner, directions))
        named = {rules.schema.numeric[at].name: int(directions[at]) for at in moving}
        return Taught(self._lesson(constraints, attacked, versions), named)

    def _inputs(self, batch: Batch) -> ModelInputs:
        return last_inputs(self.pilot, self.pilot.frame_of(batch))

    def _monotone(self, learner: Learner, columns: np.ndarray) -> _Monotone:
        """From the plain fit's mean score as each column runs through its values. The user's own constraints stay."""
        numbers = cells_of(self.batch)[0]
        labels = self.batch.labels.numpy()
        directions = np.zeros(numbers.shape[1], int)
        constraints = learner.constraints(self._inputs(self.batch))
        if len(self.pilot.decision.classes) != 2 or constraints is None:
            return _Monotone(None, directions)

        rows = np.concatenate([self.random.choice(np.flatnonzero(labels == label), SAMPLE // 2) for label in (0, 1)])
        for at in columns:
            levels = _levels(numbers[:, at], labels)
            tried = np.tile(numbers[rows], (len(levels), 1))
            tried[:, at] = np.repeat(levels, len(rows))
            batch = with_cells(self.batch, np.tile(rows, len(levels)), tried)
            ends = self._inputs(batch.select(torch.tensor([0, len(batch) - len(rows)])))
            features = differing_features(rows_of(ends, np.array([0])), rows_of(ends, np.array([1])))
            if len(features) == 1:
                (feature,) = features
                rises = np.sign(np.diff(feature_of(ends, feature))[0])
                if not constraints[feature]:
                    constraints[feature] = rises * self._trend(batch, len(levels))
                directions[at] = rises * constraints[feature]
        return _Monotone(constraints, directions)

    def _trend(self, batch: Batch, levels: int) -> int:
        """1 or -1 if the second class's mean score mostly rises or falls from level to level; 0 if it turns."""
        scores = self.pilot.scores(batch).clamp(min=LEAST_SCORE)
        steps = np.diff((scores[:, 1] - scores[:, 0]).numpy().reshape(levels, -1).mean(1))
        up = steps.clip(min=0).sum()
        down = -steps.clip(max=0).sum()
        if min(up, down) >= max(TURNING * max(up, down), MATTERS):
            return 0
        return 1 if steps.sum() >= 0 else -1

    def _corner(self, reach: Reach, directions: np.ndarray, aims: np.ndarray) -> Cells:
        """Each monotone number at the end that leads away from the row's aim."""
        rules = self.threat.rules
        away = directions * np.where(aims == 1, -1, 1)[:, None]
        if reach.radius is None:
            numbers = np.select([away > 0, away < 0], [reach.high, reach.low], reach.numbers)
        else:
            numbers = rules.furthest(reach, away * rules.cells.units * reach.radius, 1.0)
        return rules.repaired(reach, numbers, reach.codes)

    def _worst(self, rival: object, aimed: Batch, reach: Reach, corner: Cells, directions: np.ndarray) -> Cells:
        """Each row's worst for that last step, with the monotone numbers at their corner."""
        classifier = FrameClassifier(self.pilot.model.with_last(rival), self.pilot.frame_of, self.pilot.writer)
        classifier.decision = Decision(self.pilot.decision.classes)
        state = AttackState(classifier, replace(self.threat, attacked=None), aimed, classifier.logits(aimed))
        pinned = (directions != 0) & (reach.radius is None and not self.threat.rules.is_rationed)
        low = np.where(pinned, corner.numbers, reach.low)
        high = np.where(pinned, corner.numbers, reach.high)
        return worst_rows(state, replace(reach, low=low, high=high), corner)

    def _lesson(self, constraints: np.ndarray | None, attacked: np.ndarray, versions: list[Cells]) -> Lesson:
        """The training rows, where each attacked one is replaced by its versions, which share its weight."""
        own_numbers, own_codes = cells_of(self.batch)
        others = np.setdiff1d(np.arange(len(self.batch)), attacked)
        rows = np.append(others, np.tile(attacked, len(versions)))
        numbers = np.concatenate([own_numbers[others], *(version.numbers for version in versions)])
        codes = np.concatenate([own_codes[others], *(version.codes for version in versions)])
        shares = np.append(np.ones(len(others)), np.full(len(rows) - len(others), 1 / len(versions)))

        order = np.argsort(rows, kind="stable")
        inputs = self._inputs(with_cells(self.batch, rows[order], numbers[order], codes[order]))
        return Lesson(inputs, rows[order], shares[order] if len(versions) > 1 else None, constraints)


def _levels(cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Values across both classes' bulk; and across the rest, in a column that is mostly one value."""
    shares = np.linspace(0.05, 0.95, LEVELS)
    filled = ~np.isnan(cells)
    of_classes = [cells[filled & (labels == label)] for label in (0, 1)]
    levels = np.unique([np.quantile(part, shares, method="nearest") for part in of_classes if len(part)])
    if len(levels) >= LEVELS:
        return levels
    return np.union1d(levels, np.quantile(np.unique(cells[filled]), shares, method="nearest"))
