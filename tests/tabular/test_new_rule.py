"""A new kind of rule is one class, and one field of the threat model. Everything else must then keep it."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from sparring import AT
from sparring_tabular import AdversarialClassifier, ThreatModel, evaluate_table
from sparring_tabular.constraints.description import describe
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rule import Rule
from sparring_tabular.formulas import NumberCell
from sparring_tabular.threat import enforced_by

BUDGET, MOST = 2, 3
COLUMNS = ["a", "b", "c"]


class CheckedDistance(Rule):
    """The moves of a row's numbers add up to at most `distance`. It has only what a rule must have."""

    @classmethod
    def stated(cls, limits):
        return [cls(limits)]

    def breaks(self, reach, cells):
        return np.abs(cells.numbers - reach.numbers).sum(1) > self.limits.threat.distance

    def words(self):
        return [f"Moves add up to at most {self.limits.threat.distance}."]


class Distance(CheckedDistance):
    def repair(self, repair):
        moves = repair.cells.numbers - repair.reach.numbers
        rows = np.arange(len(moves))
        for column in np.argsort(repair.priority[:, : moves.shape[1]], axis=1).T:
            excess = (np.abs(moves).sum(1) - self.limits.threat.distance).clip(0)
            moves[rows, column] -= moves[rows, column].clip(-excess, excess)
        repair.cells.numbers[:] = repair.reach.numbers + moves

    def add_to(self, programme):
        sizes = programme.solver.variables(programme.count, 0, self.limits.threat.distance)
        for at, size in enumerate(sizes):
            change = programme.change_of(NumberCell(at))
            for sign in (1, -1):
                programme.solver.constraint([size, *change.variables], [1, *(sign * change.weights)], low=0)
        programme.solver.constraint(sizes, 1, high=self.limits.threat.distance)


@dataclass(frozen=True, kw_only=True)
class WithDistance(ThreatModel):
    distance: int = field(default=0, metadata=enforced_by(f"{__name__}:Distance"))


@dataclass(frozen=True, kw_only=True)
class WithCheckedDistance(ThreatModel):
    distance: int = field(default=0, metadata=enforced_by(f"{__name__}:CheckedDistance"))


RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.integers(5, 25, (400, 3)), columns=COLUMNS)
Y = (X @ [1.0, -0.8, 0.6] + RANDOM.normal(size=400) > 12).astype(int)
ROWS, LABELS = X[:60], Y[:60]


def threat(kind=WithDistance):
    return kind(budgets=dict.fromkeys(COLUMNS, BUDGET), distance=MOST)


def withstands(model, most):
    moves = [each for each in itertools.product(range(-BUDGET, BUDGET + 1), repeat=3) if np.abs(each).sum() <= most]
    answers = model.predict(pd.concat([ROWS + list(move) for move in moves])).reshape(len(moves), -1)
    return (answers == LABELS.to_numpy()).all(0)


def distances(rows):
    return (rows - ROWS).abs().sum(axis=1)


def trees():
    return XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1).fit(X, Y)


def test_the_search_keeps_it_and_finds_the_worst_row_within_it():
    model = LogisticRegression().fit(X, Y)
    result = evaluate_table(model.predict_proba, ROWS, LABELS, threat=threat())
    assert withstands(model, MOST).sum() > withstands(model, 3 * BUDGET).sum()
    assert result.robust.tolist() == withstands(model, MOST).tolist()
    assert distances(result.adversarial).max() == MOST


def test_the_tree_verifier_is_exact_under_it():
    model = trees()
    result = evaluate_table(model, ROWS, LABELS, threat=threat())
    assert withstands(model, MOST).sum() > withstands(model, 3 * BUDGET).sum()
    assert result.certified.tolist() == withstands(model, MOST).tolist()
    assert result.robust.tolist() == withstands(model, MOST).tolist()


def test_a_rule_that_only_checks_is_kept_by_attacks_and_left_out_of_proofs():
    model = trees()
    result = evaluate_table(model, ROWS, LABELS, threat=threat(WithCheckedDistance))
    assert distances(result.adversarial).max() <= MOST
    assert result.certified.tolist() == withstands(model, 3 * BUDGET).tolist()


def test_the_evaluator_refuses_a_candidate_that_breaks_it():
    def corner(target):
        return target.inputs + np.where(target.labels.numpy()[:, None] == 1, -1, 1) * [BUDGET, -BUDGET, BUDGET]

    result = evaluate_table(LogisticRegression().fit(X, Y).predict_proba, ROWS, LABELS, threat=threat(), attack=corner)
    assert "invalid-candidates" in [warning.code for warning in result.warnings]
    assert result.robust_accuracy == result.clean_accuracy


def test_a_network_trains_within_it_and_its_proofs_hold():
    seen = []

    class Watched(AT):
        def attack(self, step):
            seen.append(super().attack(step))
            return seen[-1]

    model = AdversarialClassifier(Watched(), threat=threat(), hidden=(8,), epochs=6, lr=0.03, random_state=0).fit(X, Y)
    moves = torch.cat(seen).numpy() * X.std(ddof=0).to_numpy()
    assert np.abs(moves).sum(1).max() == pytest.approx(MOST, abs=1e-3)
    result = model.evaluate(ROWS, LABELS)
    assert result.robust.tolist() == withstands(model, MOST).tolist()
    assert result.certified.any()
    assert not (result.certified.numpy() & ~withstands(model, MOST)).any()
    assert "Moves add up to at most 3." in describe(RowRules(model.schema_, model.threat_, 0.2), 0.2)


def test_its_key_is_read_from_a_file_and_stored(tmp_path):
    (tmp_path / "threat.toml").write_text("distance = 4")
    assert WithDistance.read(tmp_path / "threat.toml").to_dict() == {"distance": 4}
