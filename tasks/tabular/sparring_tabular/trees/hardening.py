"""Adversarial training of a tree ensemble, in a few ordinary fits.

Retraining on counterexamples does little for trees, which carve around each one. So each movable number that pushes
the answer one way is made monotone. The attacker's best move in it is then a known end of its range, and the attacked
rows are trained there. For other numbers, categories and rules, the worst rows that a search finds are added.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from sparring.core.batches import Batch
from sparring.evaluation.state import AttackState
from sparring_tabular.attacks.cell_search import worst_rows
from sparring_tabular.attacks.threat import RowThreat, cells_of
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.features import dense
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.layout import differ, with_cells
from sparring_tabular.trees.pipelines import transformed

METHODS = ("standard", "at", "a3t")
SAMPLE, LEVELS = 200, 9
TURNING = 0.75  # A column has no one direction if its effect comes back by this share of the way that it went,
MATTERS = 0.5  # and by this much in log odds.
ROUNDS = 2


@dataclass
class Hardening:
    """One hardening of a model that has been fitted plainly.

    Args:
        pilot: the classifier of a plain fit, whose preprocessing is kept.
        batch: the training rows.
        fit: fits a last step on transformed rows, their positions in `batch`, and their shares of those rows' weight.
    """

    pilot: FrameClassifier
    threat: RowThreat
    batch: Batch
    fit: Callable[[Any, Any, np.ndarray, np.ndarray | None], Any]
    random: np.random.Generator

    def run(self, method: str) -> tuple[Any, dict[str, int]]:
        """The new last step, and each movable number's direction: 1 if it speaks for the second class, -1, or 0."""
        rules, labels = self.threat.rules, self.batch.labels.numpy()
        self.steps = self.pilot.model.model.steps
        trees = self.pilot.model.model.last
        assert isinstance(trees, TreeModel)
        last = trees.served
        reach = self.threat.reach(self.batch)
        attacked = np.flatnonzero(reach.movable)
        if len(attacked) == 0:
            return last, {}
        reach, others = reach[attacked], np.setdiff1d(np.arange(len(labels)), attacked)
        rows = with_cells(self.batch, attacked)
        aims = self.pilot.logits(rows).argmax(1).numpy() if method == "a3t" else labels[attacked]
        moving = np.flatnonzero((reach.low < reach.high).any(0))
        shaped = np.union1d(moving, list(rules.derived)).astype(int)
        model, directions = self._monotone(trees, shaped)
        away = directions * np.where(aims == 1, -1, 1)[:, None]
        corner = np.where(away > 0, reach.high, np.where(away < 0, reach.low, reach.numbers))
        if reach.radius is not None:
            corner = rules.furthest(reach, away * rules.cells.units * reach.radius, 1.0)
        copies = [rules.repaired(reach, corner, reach.codes)]

        def fitted() -> Any:
            order = np.concatenate([others, *[attacked] * len(copies)])
            numbers, codes = (
                np.concatenate([own[others], *parts])
                for own, parts in zip(cells_of(self.batch), zip(*copies, strict=True), strict=True)
            )
            shares = np.append(np.ones(len(others)), np.full(len(order) - len(others), 1 / len(copies)))
            back = np.argsort(order, kind="stable")
            inputs = self._inputs(with_cells(self.batch, order[back], numbers[back], codes[back]))
            return self.fit(clone(model), inputs, order[back], shares[back] if len(copies) > 1 else None)

        exact = directions[moving].all() and not (reach.free.any() or rules.joins_columns or reach.radius)
        for number in range(0 if exact else ROUNDS):
            rival = fitted() if number else last
            copies.append(
                self._worst(rival, replace(rows, labels=torch.from_numpy(aims)), reach, copies[0], directions)
            )
        return fitted(), {rules.schema.numeric[at].name: int(directions[at]) for at in moving}

    def _inputs(self, batch: Batch) -> Any:
        return transformed(self.steps, self.pilot.model.given(self.pilot.frame_of(batch)))

    def _monotone(self, model: TreeModel, columns: np.ndarray) -> tuple[Any, np.ndarray]:
        """From the plain fit's mean score as each column runs through its values."""
        numbers = cells_of(self.batch)[0]
        directions = np.zeros(numbers.shape[1], int)
        constraints = model.monotone_constraints(self._inputs(with_cells(self.batch, np.arange(1))))
        if len(self.pilot.classes or ()) != 2 or constraints is None:
            return clone(model.served), directions
        labels = self.batch.labels.numpy()
        rows = np.concatenate([self.random.choice(np.flatnonzero(labels == label), SAMPLE // 2) for label in (0, 1)])
        for at in columns:
            levels = _levels(numbers[:, at], labels)
            tried = np.tile(numbers[rows], (len(levels), 1))
            tried[:, at] = np.repeat(levels, len(rows))
            batch = with_cells(self.batch, np.tile(rows, len(levels)), tried)
            logits = self.pilot.scores(batch).clamp(min=-12)
            steps = np.diff((logits[:, 1] - logits[:, 0]).numpy().reshape(len(levels), -1).mean(1))
            turned, went = sorted([steps.clip(0).sum(), -steps.clip(max=0).sum()])
            ends = self._inputs(batch.select(torch.tensor([0, len(batch) - len(rows)])))
            features = np.flatnonzero(differ(*dense(ends)))
            if len(features) == 1 and (constraints[features[0]] or turned < max(TURNING * went, MATTERS)):
                rises = np.sign(np.diff(dense(ends)[:, features[0]]))[0]
                constraints[features[0]] = constraints[features[0]] or rises * (1 if steps.sum() >= 0 else -1)
                directions[at] = constraints[features[0]] * rises
        return model.with_monotone(constraints), directions

    def _worst(self, last: Any, aimed: Batch, reach: Reach, corner: Any, directions: np.ndarray) -> Any:
        """Each row's worst for that model, with the monotone numbers at their corner."""
        classifier = FrameClassifier(self.pilot.model.with_last(last), self.pilot.frame_of)
        classifier.classes, threat = self.pilot.classes, replace(self.threat, attacked=None)
        state = AttackState(classifier, threat, aimed, classifier.logits(aimed))
        pinned = (directions != 0) & (reach.radius is None)
        reach = replace(reach, low=np.where(pinned, corner[0], reach.low), high=np.where(pinned, corner[0], reach.high))
        return worst_rows(state, reach, corner)


def _levels(cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Values across both classes' bulk; and across the rest, in a column that is mostly one value."""
    shares = np.linspace(0.05, 0.95, LEVELS)
    parts = [cells[labels == 0], cells[labels == 1], np.unique(cells)]
    levels = np.unique(
        [
            np.quantile(part, shares, method="nearest")
            for part in (part[~np.isnan(part)] for part in parts[:2])
            if len(part)
        ]
    )
    return levels if len(levels) >= LEVELS else np.union1d(levels, np.nanquantile(parts[2], shares, method="nearest"))
