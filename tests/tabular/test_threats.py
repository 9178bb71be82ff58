"""Attacked rows obey the threat model, and the attack finds the worst of them."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from sparring import AT, UsageError
from sparring_tabular import AdversarialClassifier, ThreatModel

pytestmark = pytest.mark.filterwarnings("ignore:.*missing cell")


def payments(seed, rows=150):
    draw = np.random.default_rng(seed)
    billed = draw.uniform(10, 500, rows).round(2)
    frame = pd.DataFrame(
        {
            "billed": billed,
            "paid": (billed * draw.choice([1, 0.95, 0.5], rows)).round(2),
            "count": draw.poisson(3, rows).astype(np.uint8),
            "age": pd.array(np.where(draw.random(rows) < 0.1, None, draw.integers(18, 80, rows)), "Int64"),
            "score": draw.normal(size=rows).astype(np.float32),
            "stamp": draw.integers(10**9, 2 * 10**9, rows),
            "job": pd.Categorical(draw.choice(list("abc"), rows)),
            "city": draw.choice(["x", "y", None], rows),
            "member": draw.random(rows) < 0.5,
        },
        index=draw.permutation(rows) + 1000,
    )
    signal = frame["score"] + (frame["job"] == "c") + (frame["paid"] - frame["billed"]) / 100 + frame["count"] / 4
    return frame, np.where(signal > signal.median(), "fraud", "genuine")


@pytest.mark.parametrize("seed", range(6))
def test_attacked_rows_always_satisfy_the_threat_model(seed):
    (frame, y), draw = payments(seed), np.random.default_rng(seed)
    immutable, rising, falling = draw.permutation(["billed", "paid", "age", "score", "stamp"])[:3]
    budgets = {name: amount for name, amount in {"paid": 25.0, "count": 2.5}.items() if name != immutable}
    eps, changes, only = draw.choice([0.1, 0.5, 3.0]), seed % 3, [None, "fraud"][seed % 2]
    model = AdversarialClassifier(
        epochs=4, hidden=(16,), lr=0.02, eps=eps, norm=["linf", "l2"][seed // 3], immutable=[immutable],
        increase_only=[rising], decrease_only=[falling], ranges={"count": (0, 6)}, relations=["billed >= paid"],
        budgets=budgets, category_changes=changes, attacked_class=only, random_state=seed,
    ).fit(frame, y)  # fmt: skip
    frame = frame[frame.columns[::-1]]
    result = model.evaluate(frame, y)
    rows, numeric = result.adversarial, ["billed", "paid", "count", "age", "score", "stamp"]
    before, after = frame[numeric].astype(float), rows[numeric].astype(float)
    moves = (after - before).fillna(0)
    limits = eps * before.std(ddof=0)
    limits.update(pd.Series(budgets))

    assert rows.index.equals(frame.index)
    assert rows.dtypes.equals(frame.dtypes)
    assert rows.drop(columns="city").isna().equals(frame.drop(columns="city").isna())
    assert np.linalg.norm(moves / limits, np.inf if seed < 3 else 2, axis=1).max() <= 1 + (1e-12 if seed < 3 else 1e-5)
    assert (moves[immutable] == 0).all()
    assert (moves[rising] >= 0).all()
    assert (moves[falling] <= 0).all()
    assert (after.min() >= before.min().mask(before.columns.isin(budgets), 0)).all()
    assert (after.max() <= before.max()).drop("paid").all()
    assert (after["count"] <= before["count"].clip(lower=6)).all()
    assert (after["paid"] <= after["billed"]).all()
    categories = ["job", "city", "member"]
    assert (rows[categories].astype(str).fillna("") != frame[categories].astype(str).fillna("")).sum(
        axis=1
    ).max() == changes
    assert only is None or rows[y != only].equals(frame[y != only])
    assert (model.predict(rows) == y).tolist() == result.robust.tolist()
    assert result.robust_accuracy < result.clean_accuracy


@pytest.mark.parametrize("changes", [0, 1, 2])
@pytest.mark.parametrize("relation", [False, True])
def test_the_attack_matches_the_optimum_found_by_enumeration(changes, relation):
    draw = np.random.default_rng(0)
    columns = {"a": range(10), "b": range(10), "job": list("pqr"), "city": list("xyz")}
    grid = pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))
    grid = grid[grid["a"] <= grid["b"]] if relation else grid
    signal = (
        np.sin(grid["a"] / 2)
        + 0.4 * (grid["b"] - 5) * np.where(grid["job"] == "q", 0.3, 1)
        + 0.6 * (grid["city"] == "z")
    )
    labels = (signal > signal.median()).to_numpy()
    threat = ThreatModel(budgets={"a": 2, "b": 1}, category_changes=changes, relations=["a <= b"] * relation)
    threat = threat.plus(ranges={"a": "seen", "b": "seen"})
    model = AdversarialClassifier("standard", hidden=(32, 32), epochs=30, lr=0.01, threat=threat, random_state=0).fit(
        grid, labels
    )
    predicted, chosen = model.predict(grid), draw.permutation(len(grid))[:200]

    def withstands(row, label):
        near = ((grid["a"] - row.a).abs() <= 2) & ((grid["b"] - row.b).abs() <= 1)
        near &= (grid["job"] != row.job).astype(int) + (grid["city"] != row.city) <= changes
        return (predicted[near] == label).all()

    exact = [withstands(row, label) for row, label in zip(grid.iloc[chosen].itertuples(), labels[chosen], strict=True)]
    assert model.evaluate(grid.iloc[chosen], labels[chosen]).robust.tolist() == exact
    assert 0 < np.mean(exact) < 0.9


@pytest.mark.parametrize(("changes", "job"), [(1, "c"), (0, "a")])
def test_one_category_change_finds_the_category_that_flips_the_label(changes, job):
    frame = pd.DataFrame({"job": list("abc") * 40})
    model = AdversarialClassifier("standard", lr=0.01, category_changes=changes, random_state=0).fit(
        frame, frame["job"] == "c"
    )
    assert model.attack(frame.head(1), [False])["job"].tolist() == [job]


def test_training_obeys_the_threat_model_from_the_random_start_on():
    (frame, y), seen = payments(0), []

    class Watched(AT):
        def attack(self, step):
            ball = step.domain.ball(step.adversary.eps, "linf")
            seen.extend((step.labels, delta) for delta in (ball.snap(step.adversary.begin(ball)), super().attack(step)))
            return seen[-1][1]

    AdversarialClassifier(Watched(), eps=1.0, epochs=2, immutable="billed", attacked_class="fraud", random_state=0).fit(
        frame, y
    )
    labels, deltas = (torch.cat(parts) for parts in zip(*seen, strict=True))
    counts = deltas[:, 2] * frame["count"].std(ddof=0)
    assert not deltas[:, 0].any()
    assert not deltas[:, 6:].any()
    assert not deltas[labels == 1].any()
    assert deltas[:, 1].any()
    assert torch.allclose(counts, counts.round(), atol=1e-4)
    assert counts.any()


def test_average_precision_is_attacked_beyond_the_boundary():
    from sklearn.metrics import average_precision_score

    x = np.random.default_rng(0).normal(size=(400, 3))
    y = x.sum(1) > 2
    unbounded = dict.fromkeys(range(3), (None, None))
    model = AdversarialClassifier(model="linear", lr=0.1, eps=0.3, ranges=unbounded, random_state=0).fit(x, y)
    worst = (
        x - 0.3 * x.std(0) * np.where(y, 1, -1)[:, None] * model.network_[0].weight.detach().diff(dim=0).sign().numpy()
    )
    expected = average_precision_score(y, model.predict_proba(worst)[:, 1])
    assert model.evaluate(x, y).robust_metrics["average_precision"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"immutable": ["biled"]}, "'biled'. Did you mean 'billed'"),
        ({"immutable": ["paid"], "budgets": {"PAID": 5}}, "'paid' has a budget, but is immutable"),
        ({"increase_only": ["age"], "decrease_only": ["age"]}, "'age' may only rise, and may only fall"),
        ({"ranges": {"age": (80, 18)}}, "'age' is empty"),
        ({"ranges": {"age": (200, 300)}}, "'age' holds no training row"),
        ({"ranges": {"age": "sen"}}, "range of 'age' must be"),
        ({"fill_blanks": "no"}, "fill_blanks is true or false"),
        ({"derived": {"paid": "billed", "billed": "paid + 1"}}, "computed from itself"),
        ({"budgets": {"job": 1}}, "'job', which is not a numeric column"),
        ({"budgets": {"age": -1}}, "budget of 'age'"),
        ({"relations": ["paid billed"]}, "paid billed"),
        ({"relations": ["stamp <= age"]}, "wrong way round"),
        ({"attacked_class": "scam"}, "fraud, genuine"),
        ({"category_changes": 1, "mutable": ["age"]}, "no categorical column"),
        ({"budgets": {"age": 1}, "eps": 0}, "eps=0"),
    ],
)
def test_unknown_columns_and_contradictions_are_named(rules, message):
    with pytest.raises(UsageError, match=message):
        AdversarialClassifier(**rules).fit(*payments(0))


def test_a_toml_file(tmp_path):
    path = tmp_path / "threat.toml"
    path.write_text('immutable = "age"\ncategory-changes = 1\n[ranges]\npaid = [0, inf]\n', encoding="utf-8-sig")
    model = AdversarialClassifier(threat=path, immutable=["score"], epochs=1).fit(*payments(0))
    assert model.threat_.to_dict() == {
        "immutable": ["age", "score"],
        "ranges": {"paid": [0, None]},
        "category_changes": 1,
    }
    path.write_text('imutable = ["age"]')
    with pytest.raises(UsageError, match="Did you mean 'immutable'"):
        ThreatModel.read(path)


@pytest.mark.parametrize("table", ["budgets", "ranges"])
@pytest.mark.parametrize(
    "rule", ["category_changes = 1", "category-changes = 1", 'increase-only = ["paid"]', "immutable = [0, 1]"]
)
def test_a_rule_that_toml_puts_among_the_columns_is_named(table, rule, tmp_path):
    (tmp_path / "threat.toml").write_text(f"[{table}]\n{rule}\n")
    with pytest.raises(UsageError, match=rf"move it above \[{table}\]"):
        AdversarialClassifier(threat=tmp_path / "threat.toml").fit(*payments(0))


def test_a_column_may_have_the_name_of_a_rule(tmp_path):
    (tmp_path / "threat.toml").write_text("[budgets]\nrelations = 2\n")
    frame, labels = payments(0)
    model = AdversarialClassifier(threat=tmp_path / "threat.toml", epochs=1)
    assert model.fit(frame.rename(columns={"count": "relations"}), labels).threat_.budgets == {"relations": 2}


def test_rows_of_an_attacker_who_moves_one_hot_values_are_refused_before_any_attack(monkeypatch):
    model = AdversarialClassifier(epochs=1).fit(*payments(0)).set_params(threat=ThreatModel(move_one_hot=True))
    monkeypatch.delattr(AdversarialClassifier, "evaluate")
    with pytest.raises(UsageError, match="not rows"):
        model.attack(*payments(1))
