"""Prices, `max_changes`, and relative and two-sided budgets, against every row that such an attacker can make.

The enumeration knows only what the docs say. It counts in whole levels, so that no rounding can hide in it.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from sparring import AT
from sparring_tabular import AdversarialClassifier, HardenedTrees, ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = ["a", "b", "c"]
LEVELS = 7
SHOPS = ["east", "north", "south"]
LISTED = [0, 2, 3, 6]
RULES = ["none", "order", "total", "tie", "values", "blanks", "sum"]
KINDS = ["prices", "prices and changes", "changes", "budgets", "prices and budgets"]
AUDITED = 14


class Case:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.rule = RULES[seed % len(RULES)]
        self.kind = KINDS[seed % len(KINDS)]
        self.step, self.dtype = [(1, "float64"), (0.01, "float64"), (0.01, "float32")][seed % 3]
        self.prices = dict(zip([*NUMBERS, "shop"], random.choice([0, 1, 1, 2, 2, 3, 3], 4).tolist(), strict=True))
        self.spend = int(random.integers(2, 6))
        self.most = int(random.integers(1, 3)) if "changes" in self.kind else None
        self.down, self.up = random.integers(0, 3), random.integers(1, 4)
        self.percent = int(random.choice([25, 50]))

        levels = pd.DataFrame(random.integers(LEVELS, size=(300, 3)), columns=NUMBERS, dtype=float)
        levels["shop"] = random.choice(SHOPS, len(levels))
        if self.rule == "tie":
            levels["shop"] = np.array(SHOPS)[(levels.a.astype(int) // 2 + random.integers(2, size=300)) % 3]
        if self.rule == "values":
            levels["b"] = random.choice(LISTED, 300).astype(float)
        score = random.normal(size=LEVELS)[levels.a.astype(int)] + levels[NUMBERS] @ random.normal(size=3)
        score += levels.shop.map(dict(zip(SHOPS, random.normal(size=3), strict=True)))
        if self.rule == "blanks":
            levels.loc[random.random(300) < 0.3, "b"] = np.nan
        self.levels = levels
        self.X = self.table(levels)
        self.y = (score > score.median()).to_numpy(int)

    def table(self, levels):
        X = (levels[NUMBERS] * self.step).round(2).astype(self.dtype)
        if self.rule == "total":
            X["total"] = (X.a.astype(float) + X.b.astype(float)).astype(self.dtype)
        return X.assign(shop=levels.shop)

    def threat(self):
        step = self.step
        keys = {
            "ranges": dict.fromkeys(NUMBERS, (0, round((LEVELS - 1) * step, 2))),
            "decimals": dict.fromkeys(NUMBERS, 0 if step == 1 else 2),
            "max_changes": self.most,
        }
        if "prices" in self.kind:
            keys["prices"] = {name: price / (step if name in NUMBERS else 1) for name, price in self.prices.items()}
            keys["spend"] = self.spend
        if self.kind != "prices" and self.kind != "prices and changes":
            keys["budgets"] = {"a": [-self.down * step, self.up * step], "b": f"{self.percent}%", "c": 2 * step}
            keys["category_changes"] = 1
        keys |= {
            "order": {"relations": ["a <= b"]},
            "sum": {"relations": [f"a + c >= {5.5 * step}"]},
            "total": {"derived": {"total": "a + b"}},
            "tie": {"tied": [["a", "shop"]]},
            "values": {"values": {"b": [round(level * step, 2) for level in LISTED]}},
        }.get(self.rule, {})
        return ThreatModel(**keys)

    def versions(self, row):
        of_b = LISTED if self.rule == "values" else [*range(LEVELS), *[np.nan] * bool(np.isnan(row.b))]
        rows = pd.DataFrame(itertools.product(range(LEVELS), of_b, range(LEVELS), SHOPS), columns=[*NUMBERS, "shop"])
        moves = rows[NUMBERS] - row[NUMBERS].astype(float)
        distances = moves.abs().fillna(0).assign(shop=1 * (rows.shop != row.shop))
        changes = (distances > 0).sum(axis=1) + (np.isnan(row.b) & rows.b.notna())
        allowed = changes <= (self.most or 4)
        if "prices" in self.kind:
            allowed &= distances @ pd.Series(self.prices) <= self.spend
        if self.kind != "prices" and self.kind != "prices and changes":
            allowed &= moves.a.between(-self.down, self.up) & (distances.c <= 2)
            allowed &= ~(100 * distances.b > self.percent * row.b)
        if self.rule == "order":
            allowed &= rows.a - rows.b <= max(0, row.a - row.b)
        if self.rule == "sum":
            allowed &= rows.a + rows.c >= min(5.5, row.a + row.c)
        if self.rule == "tie":
            allowed &= pd.MultiIndex.from_frame(rows[["a", "shop"]]).isin(
                pd.MultiIndex.from_frame(self.levels[["a", "shop"]])
            )
        return rows[allowed]

    def withstands(self, model):
        versions = [self.versions(self.levels.iloc[at]) for at in range(AUDITED)]
        owners = np.repeat(np.arange(AUDITED), [len(each) for each in versions])
        right = model.predict(self.table(pd.concat(versions, ignore_index=True))) == self.y[owners]
        return pd.Series(right).groupby(owners).all().to_numpy()

    def allows(self, attacked):
        def is_a_version(at):
            versions = self.table(self.versions(self.levels.iloc[at]))
            return len(attacked.iloc[[at]].merge(versions)) > 0

        return all(map(is_a_version, range(AUDITED)))

    def trees(self):
        last = XGBClassifier(n_estimators=8, max_depth=3, learning_rate=0.6, n_jobs=1)
        if self.random.random() < 0.5:
            last = LGBMClassifier(n_estimators=8, num_leaves=8, learning_rate=0.5, verbose=-1, n_jobs=1)
        return make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough"), last)

    def evaluated(self, model, **options):
        rows = self.X[:AUDITED]
        return evaluate_table(model, rows, self.y[:AUDITED], threat=self.threat(), reference=self.X, **options)


def no_attack(target):
    return target.inputs


@pytest.mark.parametrize("seed", range(14))
def test_the_verdicts_on_trees_are_those_of_enumeration(seed):
    case = Case(seed)
    model = case.trees().fit(case.X, case.y)
    result = case.evaluated(model, attack=no_attack)
    holds = case.withstands(model).tolist()
    assert result.certified.tolist() == holds
    assert result.robust.tolist() == holds
    assert case.allows(result.adversarial)


@pytest.mark.parametrize("seed", [21])
def test_the_search_without_gradients_finds_what_enumeration_finds(seed):
    case = Case(seed)
    model = case.trees().fit(case.X, case.y)
    result = case.evaluated(lambda rows: model.predict_proba(rows))
    assert result.robust.tolist() == case.withstands(model).tolist()
    assert case.allows(result.adversarial)


@pytest.mark.parametrize("seed", [29, 33])
def test_a_network_is_broken_where_enumeration_breaks_it_and_proved_nowhere_else(seed):
    case = Case(seed)
    model = AdversarialClassifier("at", threat=case.threat(), hidden=(8,), epochs=3, steps=2, lr=0.05, random_state=0)
    result = model.fit(case.X, case.y).evaluate(case.X[:AUDITED], case.y[:AUDITED])
    holds = case.withstands(model)
    assert result.robust.tolist() == holds.tolist()
    assert not (result.certified.numpy() & ~holds).any()
    assert case.allows(result.adversarial)


RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=8)
X = pd.DataFrame(RANDOM.normal(size=(400, 8)), columns=[f"V{at}" for at in range(8)])
Y = (X @ WEIGHTS + RANDOM.normal(size=400) > 0).astype(int).to_numpy()
ROWS = X[:40]
LABELS = Y[:40]
PRICES = dict(zip(X, RANDOM.uniform(1, 4, 8).tolist(), strict=True))
RATIONED = {
    "prices": ThreatModel(prices=PRICES, spend=3, budgets={"V*": 0.4}),
    "changes": ThreatModel(max_changes=3, budgets={"V*": 0.4}),
}


def greatest_fall(weights, threat):
    """Of a linear score: the fractional knapsack, or the largest few."""
    falls = 0.4 * np.abs(weights)
    if threat.max_changes:
        return np.sort(falls)[-threat.max_changes :].sum()
    costs = 0.4 * np.array([*PRICES.values()])
    order = np.argsort(-falls / costs)
    return np.interp(threat.spend, np.append(0, costs[order].cumsum()), np.append(0, falls[order].cumsum()))


@pytest.mark.parametrize("name", RATIONED)
def test_the_search_and_the_proofs_reach_the_optimum_of_a_linear_model(name):
    model = LogisticRegression().fit(X, Y)
    threat = RATIONED[name]
    holds = model.decision_function(ROWS) * (2 * LABELS - 1) > greatest_fall(model.coef_[0], threat)
    searched = evaluate_table(lambda rows: model.predict_proba(rows), ROWS, LABELS, threat=threat, reference=X)
    assert searched.robust.tolist() == holds.tolist()
    solved = evaluate_table(model, ROWS, LABELS, threat=threat, reference=X, attack=no_attack)
    assert solved.certified.tolist() == holds.tolist()


@pytest.mark.parametrize("name", RATIONED)
def test_a_linear_network_trains_at_its_optimum_and_its_gradient_attack_and_proofs_are_exact(name):
    threat = RATIONED[name]
    seen = []

    class Watched(AT):
        def attack(self, step):
            seen.append(super().attack(step))
            return seen[-1]

    model = AdversarialClassifier(Watched(), threat=threat, model="linear", epochs=2, lr=0.1, random_state=0).fit(X, Y)
    moves = np.abs(seen[-1].numpy()) * X.std(ddof=0).to_numpy()
    used = (moves > 1e-6).sum(1) if threat.max_changes else moves @ [*PRICES.values()]
    assert used == pytest.approx(3, abs=1e-4)

    weights = model.network_[0].weight.detach().numpy()
    chances = model.predict_proba(ROWS)
    leads = np.log(chances[:, 1] / chances[:, 0]) * (2 * LABELS - 1)
    holds = leads > greatest_fall((weights[1] - weights[0]) / X.std(ddof=0).to_numpy(), threat)
    assert model.evaluate(ROWS, LABELS, attack="pgd").robust.tolist() == holds.tolist()
    assert model.evaluate(ROWS, LABELS, attack=no_attack).certified.tolist() == holds.tolist()


def test_hardening_against_prices_trains_on_rows_within_the_spend():
    threat = ThreatModel(prices=PRICES, spend=1.5, attacked_class=1)
    trained_on = []

    class Watched(XGBClassifier):
        def fit(self, X, y, **options):
            trained_on.append(np.asarray(X)[np.asarray(y) == 1])
            return super().fit(X, y, **options)

    HardenedTrees(Watched(n_estimators=10, max_depth=2, learning_rate=0.5, n_jobs=1), threat=threat).fit(X, Y)
    versions = trained_on[-1].reshape(Y.sum(), -1, 8)
    paid = np.abs(versions - X[Y == 1].to_numpy()[:, None]) @ [*PRICES.values()]
    assert paid.max() == pytest.approx(1.5)
    assert np.median(paid.max(1)) > 1
