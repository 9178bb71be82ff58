"""Table attacks against every row that the threat allows, and the warnings where it allows little."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from sparring import AT
from sparring.evaluation import attacks
from sparring_tabular import AdversarialClassifier, ThreatModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS, CATEGORIES = ["a", "b", "c"], {"job": list("pqr"), "city": list("xy")}
LINEAR = {"method": "standard", "model": "linear", "lr": 0.05, "random_state": 0}


def codes(result):
    return {warning.code: warning.message for warning in result.warnings}


def random_threat(draw):
    rising, falling = draw.permutation([*NUMBERS, None, None, None])[:2]
    changes, relations = int(draw.integers(3)), ["a <= b", "b <= c"][: draw.integers(3)]
    return ThreatModel(
        budgets={name: float(draw.choice([1, 1.5, 2, 3])) for name in NUMBERS},
        ranges=dict.fromkeys(NUMBERS, (0, 6)),
        increase_only=[rising] * bool(rising),
        decrease_only=[falling] * bool(falling),
        category_changes=changes,
        new_categories=bool(changes and draw.random() < 0.5),
        relations=draw.permutation(relations).tolist(),
    )


def allowed(threat, norm, row, grid):
    moves = grid[NUMBERS] - row[NUMBERS].astype(int)
    near = np.linalg.norm(moves / pd.Series(threat.budgets), np.inf if norm == "linf" else 2, axis=1) <= 1 + 1e-9
    near &= (moves[threat.increase_only] >= 0).all(axis=1) & (moves[threat.decrease_only] <= 0).all(axis=1)
    for small, large in threat.pairs():
        near &= grid[small] - grid[large] <= max(0, row[small] - row[large])
    changed = grid[list(CATEGORIES)] != row[list(CATEGORIES)]
    near &= changed.sum(axis=1) <= threat.category_changes
    return near & (threat.new_categories | ~(changed & (grid[list(CATEGORIES)] == "new")).any(axis=1))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("seed", range(8))
def test_random_threats_and_networks(seed, norm):
    draw = np.random.default_rng(seed)
    values = [range(7)] * 3 + [[*names, "new"] for names in CATEGORIES.values()]
    grid, threat = pd.DataFrame(itertools.product(*values), columns=[*NUMBERS, *CATEGORIES]), random_threat(draw)
    known = grid[(grid != "new").all(axis=1)]
    model = AdversarialClassifier("standard", norm=norm, threat=threat, hidden=(16,), epochs=1, random_state=seed)
    model.fit(known, np.arange(len(known)) % (2 + seed % 2))
    with torch.no_grad():  # A rough network, with every class near.
        for weight in model.network_.parameters():
            weight.normal_()
        model.network_[-1].bias -= torch.tensor(np.log(model.predict_proba(known)).mean(0))
    predicted, rows = model.predict(grid), grid.iloc[draw.permutation(len(grid))[:60]]
    result = model.evaluate(rows, labels := predicted[rows.index])
    reach = [allowed(threat, norm, row, grid) for _, row in rows.iterrows()]
    assert result.robust.tolist() == [(predicted[near] == y).all() for near, y in zip(reach, labels, strict=True)]
    found = result.adversarial.fillna("new")
    assert all((grid[near] == row).all(axis=1).any() for near, (_, row) in zip(reach, found.iterrows(), strict=True))


@pytest.mark.parametrize("enumerated", [0, attacks.ENUMERATED])
@pytest.mark.parametrize("flips", [1, 2])
def test_an_l2_budget_is_spent_on_whole_steps(flips, enumerated, monkeypatch):
    monkeypatch.setattr(attacks, "ENUMERATED", enumerated)
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (400, 15))).rename(columns=str)
    budgets = dict.fromkeys(X, flips**0.5 + 0.01)
    model = AdversarialClassifier(**LINEAR, norm="l2", budgets=budgets, ranges=dict.fromkeys(X, (0, 1)))
    y = model.fit(X, X.sum(axis=1) > 7).predict(X)
    sets = (columns for count in range(1, flips + 1) for columns in itertools.combinations(X, count))
    exact = np.all([model.predict(X.assign(**{name: 1 - X[name] for name in names})) == y for names in sets], axis=0)
    assert model.evaluate(X, y).robust.tolist() == exact.tolist()
    assert 0.1 < exact.mean() < 0.7


def test_training_spends_an_l2_budget_on_whole_steps_too():
    X, seen = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (256, 9))), []

    class Watched(AT):
        def attack(self, step):
            seen.append(super().attack(step))
            return seen[-1]

    AdversarialClassifier(Watched(), epochs=1, norm="l2", budgets=dict.fromkeys(X, 1)).fit(X, X.sum(axis=1) > 4)
    flips = (torch.cat(seen) != 0).sum(1)
    assert flips.max() == 1
    assert flips.float().mean() > 0.95


@pytest.mark.parametrize("enumerated", [0, attacks.ENUMERATED])
@pytest.mark.parametrize("relations", [["a <= b", "b <= c"], ["b <= c", "a <= b"]])
def test_a_push_crosses_a_chain_of_relations(relations, enumerated, monkeypatch):
    monkeypatch.setattr(attacks, "ENUMERATED", enumerated)
    X = pd.DataFrame(itertools.combinations_with_replacement(range(13), 3), columns=NUMBERS)
    model = AdversarialClassifier(**LINEAR, epochs=1, budgets=dict.fromkeys(X, 3), relations=relations).fit(X, X.a > 5)
    weights, mean, std = np.array([5.0, -1, -1]), X.mean().to_numpy(), X.std(ddof=0).to_numpy()
    model.network_[0].weight.data = torch.tensor(np.array([0 * weights, weights * std]), dtype=torch.float32)
    model.network_[0].bias.data = torch.tensor([0, weights @ mean - 29.5], dtype=torch.float32)
    assert model.attack(pd.DataFrame([[7, 8, 9]], columns=NUMBERS), [False]).iloc[0].tolist() == [10, 10, 10]


def test_a_flag_and_a_real_number_share_an_l2_budget():
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"flag": draw.integers(0, 2, 500), "size": draw.normal(size=500)})
    threat = ThreatModel(budgets={"flag": 1.2, "size": 1}, ranges={"flag": (0, 1)})
    model = AdversarialClassifier(**LINEAR, norm="l2", threat=threat).fit(X, X.flag + X["size"] > 0.5)
    y, left = model.predict(X), (1 - 1 / 1.2**2) ** 0.5
    tries = [
        X.assign(flag=flag, size=X["size"] + sign * reach)
        for sign in (1, -1)
        for flag, reach in ((X.flag, 1), (1 - X.flag, left))
    ]
    assert model.evaluate(X, y).robust.tolist() == np.all([model.predict(rows) == y for rows in tries], 0).tolist()


def test_the_dtype_of_the_evaluated_rows_changes_no_figure():
    X = pd.DataFrame(np.random.default_rng(0).normal(0, 2, (400, 2)), columns=["a", "b"])
    model, rows = AdversarialClassifier(**LINEAR, eps=0.4).fit(X, X.a > -0.4), X.assign(a=X.a.round())
    results = [model.evaluate(rows.astype({"a": kind}), model.predict(rows)) for kind in (float, int, "int8", "Int64")]
    assert len({result.robust_accuracy for result in results}) == 1
    assert results[0].robust_accuracy < 0.8
    assert all(result.adversarial.equals(results[0].adversarial) for result in results)


def test_columns_that_hardly_let_the_attacker_in():
    draw = np.random.default_rng(0)
    flags = pd.DataFrame(draw.integers(0, 2, (300, 5)), columns=list("abcde"))
    for X, options, words in [
        (flags.assign(size=draw.normal(size=300)), {}, "only 1 of the 6 columns: size. Held still"),
        (flags.astype(str).assign(size=draw.normal(size=300)), {}, "only with category_changes"),
        (flags.assign(account=np.arange(300)), {"mutable": ["account"]}, "look like identifiers"),
    ]:
        result = AdversarialClassifier(**LINEAR, **options).fit(X, y := flags.a == 1).evaluate(X, y)
        assert words in codes(result)["little-attack"]


def test_warnings_count_the_rows_of_a_rare_attacked_class():
    x = np.random.default_rng(0).normal(size=(1000, 1))
    model = AdversarialClassifier("standard", hidden=(1,), epochs=1, attacked_class=True).fit(x, y := x[:, 0] > 1.9)
    for layer, weight, bias in (0, [[-1.0]], [1.9]), (2, [[1.0], [0.0]], [0.0, 1e-3]):  # Flat on every positive row.
        model.network_[layer].weight.data, model.network_[layer].bias.data = torch.tensor(weight), torch.tensor(bias)
    assert {"gradient-masking", "few-examples"} <= codes(model.evaluate(x, y, attack="fgsm")).keys()
