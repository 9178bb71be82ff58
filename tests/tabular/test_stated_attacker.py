"""The attacker that was stated is the one that runs, and the one that reports describe."""

import itertools
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import sparring
from sparring_tabular import AdversarialClassifier, TableSettings, ThreatModel, evaluate_table
from sparring_tabular.constraints.programme import ColumnChoices
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.data.training_schema import training_schema

RANDOM = np.random.default_rng(0)
AMOUNTS = pd.DataFrame({"amount": RANDOM.uniform(100, 200, 200), "balance": RANDOM.uniform(-10, 10, 200)})


def codes(result):
    return [warning.code for warning in result.warnings]


def linear_network(weights, **rules):
    """Its score rises by these weights for each standard deviation, and is far from its boundary."""
    model = AdversarialClassifier("standard", model="linear", epochs=1, **rules).fit(AMOUNTS, np.arange(200) % 2)
    layer = model.network_[0]
    layer.weight.data = layer.weight.new_tensor([[0, 0], weights])
    layer.bias.data = layer.bias.new_tensor([0, 5])
    return model


@pytest.mark.parametrize("kind", ["function", "network"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("ranges", "low", "high"),
    [
        ({}, [0, -np.inf], [np.inf, np.inf]),
        ({"amount": [-20, 250]}, [-20, -np.inf], [250, np.inf]),
        ({"amount": "seen", "balance": "seen"}, AMOUNTS.min(), AMOUNTS.max()),
    ],
)
def test_a_stated_budget_holds_in_full_unless_a_range_is_stated(ranges, low, high, sign, kind):
    def function(rows):
        chance = 0.8 - sign * rows.sum(axis=1) / 1e4
        return np.column_stack([1 - chance, chance])

    model = function if kind == "function" else linear_network([-0.01 * sign] * 2)
    threat = ThreatModel(budgets={"amount": 150, "balance": 30}, ranges=ranges)
    worst = evaluate_table(model, AMOUNTS, [1] * 199 + [0], threat=threat).adversarial
    expected = np.clip(AMOUNTS.to_numpy() + sign * np.array([150, 30]), np.array(low), np.array(high))
    assert worst.to_numpy()[:199] == pytest.approx(expected[:199], abs=1e-3)


@pytest.mark.parametrize(
    ("escape", "proved"), [(lambda x: x > 400, 0), (lambda x: x < 50, 0), (lambda x: x < -50, 200)]
)
def test_trees_are_proved_against_the_whole_budget(escape, proved):
    wide = pd.DataFrame({"amount": np.linspace(-500, 900, 300), "balance": 0.0})
    model = XGBClassifier(n_estimators=5, n_jobs=1).fit(wide, ~escape(wide.amount))
    threat = ThreatModel(mutable=["amount"], budgets={"amount": 500}, attacked_class=1)
    assert evaluate_table(model, AMOUNTS, [1] * 200, threat=threat).detection["proved"] == proved


def test_a_vast_budget_does_not_hide_a_disguise_among_the_values_seen():
    def model(rows):
        chance = np.where(rows.amount.between(190, 500) & rows.balance.between(8, 50), 0.1, 0.9)
        return np.column_stack([1 - chance, chance])

    rows = AMOUNTS[model(AMOUNTS)[:, 1] > 0.5]
    threat = ThreatModel(budgets={"amount": 1e9, "balance": 1e35})
    assert evaluate_table(model, rows, [1] * len(rows), threat=threat, reference=AMOUNTS).robust_accuracy == 0


def as_pickled_before(thing):
    """With no trace of `fill_blanks`."""
    del vars(thing)["fill_blanks"]
    return thing


def test_an_old_pickle_of_a_threat_keeps_its_ranges_and_its_blanks():
    threat = ThreatModel(budgets={"amount": 500, "balance": 1, "fee": 0}, ranges={"balance": [0, 1]})
    assert pickle.loads(pickle.dumps(threat)) == threat
    opened = pickle.loads(pickle.dumps(as_pickled_before(threat)))
    assert opened.ranges == {"amount": "seen", "balance": [0, 1]}
    assert opened.fill_blanks is False


def test_an_old_pickle_of_an_estimator_keeps_them_under_another_budget_too():
    model = linear_network([-0.01, 0], budgets={"amount": 500})
    as_pickled_before(model.threat_)
    opened = pickle.loads(pickle.dumps(as_pickled_before(model)))
    for budget in 500, 600:
        worst = opened.set_params(budgets={"amount": budget}).attack(AMOUNTS, [1] * 199 + [0])
        assert worst.amount[:199].tolist() == pytest.approx([AMOUNTS.amount.max()] * 199)


@pytest.mark.parametrize(
    ("eps", "budgets", "warned"),
    [(0.5, {"amount": 5, "balance": 1}, True), (0.2, {"amount": 5, "balance": 1}, False), (0.5, {"amount": 5}, False)],
)
def test_an_eps_that_changes_nothing_is_named(eps, budgets, warned):
    model = LogisticRegression().fit(AMOUNTS, y := AMOUNTS.amount > 150)
    result = evaluate_table(model, AMOUNTS, y, eps=eps, threat=ThreatModel(budgets=budgets))
    assert ("unused-eps" in codes(result)) == warned


def test_the_search_finds_the_best_bins_of_a_scorecard():
    bins = 40
    random = np.random.default_rng(bins)
    y = (random.random(3000) < 0.05).astype(int)
    X = pd.DataFrame(random.standard_t(2, (3000, 8)) + 1.5 * y[:, None]).add_prefix("c")
    binning = KBinsDiscretizer(bins, encode="onehot-dense", quantile_method="averaged_inverted_cdf")
    model = make_pipeline(binning, LogisticRegression(max_iter=500)).fit(X, y)
    rows = X[y == 1]
    least = np.full(len(rows), model[1].intercept_[0])
    for name, edges, points in zip(X, binning.bin_edges_, model[1].coef_.reshape(8, bins), strict=True):
        first, last = (np.searchsorted(edges[1:-1], rows[name] + move, side="right") for move in (-0.8, 0.8))
        least += [points[start : stop + 1].min() for start, stop in zip(first, last, strict=True)]
    middle = np.sort(least)[len(least) // 2 :][:2].mean()
    threat = ThreatModel(attacked_class=1, budgets=dict.fromkeys(X, 0.8))
    threshold = 1 / (1 + np.exp(-middle))
    result = evaluate_table(model.predict_proba, rows, y[y == 1], threat=threat, reference=X, threshold=threshold)
    assert result.robust.tolist() == (least > middle).tolist()


def test_the_search_finds_the_one_bad_category_among_thousands():
    merchants = pd.DataFrame({"merchant": [f"m{number}" for number in range(2500)], "x": 0.0})

    def model(rows):
        chance = np.where(rows.merchant == "m1234", 0.1, 0.9)
        return np.column_stack([1 - chance, chance])

    threat = ThreatModel(mutable=["merchant"], category_changes=1)
    result = evaluate_table(model, merchants[:20], [1] * 20, threat=threat, reference=merchants, categorical="merchant")
    assert result.robust_accuracy == 0


def test_a_category_that_only_the_model_knows_is_tried():
    X = pd.DataFrame({"n": RANDOM.normal(size=300), "channel": RANDOM.choice(["web", "Web", "shop"], 300)})
    encoder = make_column_transformer((OneHotEncoder(), ["channel"]), remainder="passthrough")
    model = make_pipeline(encoder, RandomForestClassifier(3, max_features=None, random_state=0))
    model.fit(X, X.channel != "Web")
    rows = X[X.channel != "Web"]
    result = evaluate_table(model, rows, [True] * len(rows), threat=ThreatModel(category_changes=1))
    assert not result.certified.any()
    assert {*result.adversarial.channel} == {"Web"}


def one_split(X, column, cut):
    """Trees that flag a row while that column is at most `cut`, which is a float32."""
    ends = pd.concat([X[:1].assign(**{column: cut + side}) for side in (-64, 64)] * 5)
    return RandomForestClassifier(1, bootstrap=False, max_features=None).fit(ends, [1, 0] * 5)


def test_a_sum_of_hundreds_of_columns_is_kept_exactly():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 10, (40, 400))).add_prefix("column_")
    limit = int(X.sum(axis=1).median())
    threat = ThreatModel(mutable=["column_0"], budgets={"column_0": 20}, relations=[f"{' + '.join(X)} <= {limit}"])
    result = evaluate_table(one_split(X, "column_0", 12.5), X, [1] * 40, threat=threat)
    assert result.certified.tolist() == (X.column_0 + (limit - X.sum(axis=1)).clip(0) < 13).tolist()


def test_a_long_chain_of_derived_columns_is_exact():
    X = pd.DataFrame({f"b{month}": np.arange(100.0, 140) * 1.01**month for month in range(61)})
    derived = {f"b{month + 1}": f"b{month} + 0.01 * b{month}" for month in range(60)}
    result = evaluate_table(
        one_split(X, "b60", 240), X, [1] * 40, threat=ThreatModel(budgets={"b0": 5}, derived=derived)
    )
    assert result.certified.tolist() == ((X.b0 + 5) * 1.01**60 <= 240).tolist()


@pytest.mark.parametrize("size", [1, 1e3, 1e6, 1e9])
def test_a_relation_in_cents_leaves_its_last_cent_at_any_size(size):
    """`paid` may rise by exactly three cents, though in float64 that difference may come out a little short."""
    cents = np.random.default_rng(0).integers(0, 1000, 30) + int(100 * size)
    X = pd.DataFrame({"paid": cents / 100, "billed": (cents + 3) / 100})
    schema = training_schema(X, print)
    threat = ThreatModel(mutable=["paid"], budgets={"paid": 0.05}, decimals={"paid": 2}, relations=["paid <= billed"])
    rules = RowRules(schema, threat.resolved(schema, ["0", "1"], 1), 1)
    reach = rules.reach(X.to_numpy(), np.empty((30, 0), int), np.ones(30, bool), 1, "linf")
    for row in range(30):
        solver = Enumerated()
        spans = rules.number_spans(reach[row : row + 1], 0, reach.low[row, 0], reach.high[row, 0], np.empty(0))
        choices = {0: ColumnChoices(*spans, solver.variables(1, 1, 1))}
        programme = rules.written_into(solver, reach[row : row + 1], choices)
        assert solver.greatest(programme.move(0).variable) == 3


@pytest.mark.parametrize(("cents", "dtype"), [(1000, "float32"), (10**8, "float64")])
def test_a_strict_relation_in_cents_hides_no_disguise(cents, dtype):
    def amounts(steps):
        return pd.DataFrame((steps + cents) / 100, columns=["a", "b", "c"]).astype(dtype)

    steps = np.random.default_rng(1).integers(1, 9, (300, 3))
    y = np.sin(0.6 * steps[:, 0]) + 0.3 * (steps[:, 1] - steps[:, 2]) > 0
    model = RandomForestClassifier(3, max_depth=4, random_state=0).fit(amounts(steps), y)
    rows = np.flatnonzero(steps[:, 1] != steps[:, 2])[:80]
    tries = [steps[rows] + move for move in itertools.product([-1, 0, 1], repeat=3)]
    truth = np.all([(model.predict(amounts(each)) == y[rows]) | (each[:, 1] == each[:, 2]) for each in tries], axis=0)
    threat = ThreatModel(budgets=dict.fromkeys("abc", 0.01), decimals=dict.fromkeys("abc", 2), relations=["b != c"])
    assert evaluate_table(model, amounts(steps[rows]), y[rows], threat=threat).robust.tolist() == truth.tolist()


class Enumerated:
    """A solver for a few whole variables."""

    def __init__(self):
        self.ranges = []
        self.constraints = []

    def variables(self, count, low=0, high=1, whole=True):
        self.ranges += [range(int(low), int(high) + 1)] * count
        return np.arange(len(self.ranges) - count, len(self.ranges))

    def constraint(self, variables, weights, low=-np.inf, high=np.inf):
        self.constraints.append((variables, weights, low, high))

    def greatest(self, variable):
        points = np.array(list(itertools.product(*self.ranges)))
        for variables, weights, low, high in self.constraints:
            sums = (points[:, variables] * np.array(weights)).sum(1)
            points = points[(sums >= low - 1e-9) & (sums <= high + 1e-9)]
        return points[:, variable].max()


@pytest.fixture
def audit(tmp_path):
    rows = AMOUNTS.assign(shop=np.resize(["a", "b", "c"], 200))
    encoder = make_column_transformer(("drop", ["shop"]), remainder="passthrough")
    joblib.dump(
        make_pipeline(encoder, DecisionTreeClassifier()).fit(rows, rows.amount > 150), tmp_path / "model.joblib"
    )
    rows.assign(label=rows.amount > 150).to_csv(tmp_path / "test.csv", index=False)
    rows[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    rows.assign(amount=2 * rows.amount).to_csv(tmp_path / "wide.csv", index=False)

    def run(name, reference=None, **flags):
        files = {"model": tmp_path / "model.joblib", "data": tmp_path / "test.csv", "out": tmp_path / name}
        settings = TableSettings(**{key: str(path) for key, path in files.items()}, curve=False, test_size=30, **flags)
        return sparring.audit(settings, reference=reference and str(tmp_path / reference))

    return run


@pytest.mark.parametrize(("reference", "rows"), [(None, "the audited rows"), ("wide.csv", "the reference rows")])
def test_a_report_says_where_its_ranges_came_from(reference, rows, audit):
    description = " ".join(audit("audit", reference).metrics["threat"]["description"])
    assert f"Ranges taken from {rows}: amount from" in description
    assert "training" not in description


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({}, {"reference": "wide.csv"}, False),
        ({"budgets": ("amount=5",)}, {"budgets": ("amount=5",), "reference": "wide.csv"}, True),
        ({"mutable": ("amount",)}, {"immutable": ("balance",), "reference": "reversed.csv"}, True),
    ],
)
def test_two_threats_are_the_same_if_the_attacker_can_do_the_same(first, second, same, audit, tmp_path):
    runs = [audit("first", **first), audit("second", **second)]
    page = sparring.write_report(runs, tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert ("share one threat model" in page) == same
    assert ("threat models differ" in page) != same
