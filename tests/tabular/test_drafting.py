"""`sparring threat`, on tables that are generated from known rules."""

import math
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from sparring import UsageError
from sparring.cli.commands import run_command
from sparring_tabular import ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 300
ODD_NAMES = [
    'say "hi"',
    "a.b",
    "net income",
    "V*",
    "max",
    "größe [cm]",
    "spend",
    "x=>y",
    "back\\slash",
    "#1",
    "if",
    "2",
]


def drafted(frame, folder, *flags, suffix="csv"):
    data = folder / f"rows.{suffix}"
    labelled = frame.assign(label=np.arange(len(frame)) % 5 == 0)
    getattr(labelled, f"to_{suffix}")(data, index=False)
    run_command(["threat", "--data", str(data), "--out", str(folder / "threat.toml"), *flags])
    return ThreatModel.read(folder / "threat.toml")


def unrelated(random, rows=ROWS):
    return {
        "real": random.normal(size=rows),
        "count": random.poisson(6, rows),
        "cents": random.lognormal(4, 1, rows).round(2),
        "fee": random.uniform(1, 30, rows).round(2),
        "flag": (random.random(rows) < 0.2).astype(int),
        "rare": (random.random(rows) < 0.03) * random.integers(1, 4, rows),
        "term": random.choice([36, 60], rows),
        "shop": random.choice(list("abcdefgh"), rows),
    }


PLANTED = {
    "sum": lambda rows: (rows["cents"] + rows["fee"]).round(2),
    "weighted": lambda rows: 2 * rows["count"] - 0.5 * rows["real"] + rows["fee"] + 7,
    "product": lambda rows: (rows["count"] * rows["fee"]).round(2),
    "ratio": lambda rows: rows["fee"] / rows["cents"],
    "rounded ratio": lambda rows: (rows["real"] / rows["cents"]).round(4),
    "tax": lambda rows: (0.2 * rows["cents"]).round(2),
    "logarithm": lambda rows: np.log1p(rows["cents"]),
}


@pytest.mark.parametrize("seed", [0, 1, 3, 5, 8, 9, 11, 13])
def test_the_planted_rules_are_found_and_the_attacked_rows_keep_them(seed, tmp_path):
    random = np.random.default_rng(seed)
    formula = [*PLANTED.values()][seed % len(PLANTED)]
    rows = unrelated(random)
    rows["computed"] = formula(rows)
    rows["region"] = np.where(rows["shop"] < "d", "north", "south")
    frame = pd.DataFrame(rows)
    if seed >= len(PLANTED):
        frame.loc[random.random(ROWS) < 0.1, ["real", "fee", "computed"]] = np.nan
        frame.loc[3, "cents"] = np.nan
        frame = frame[random.permutation(frame.columns)]
    names = dict(zip(frame, random.permutation(ODD_NAMES).tolist() if seed % 2 else frame, strict=False))
    threat = drafted(frame.rename(columns=names), tmp_path, suffix="parquet" if seed % 3 else "csv")

    assert [*threat.derived] == [names["computed"]]
    assert [{*group} for group in threat.tied] == [{names["shop"], names["region"]}]
    assert threat.decimals == {names["cents"]: 2, names["fee"]: 2}
    assert threat.values == {names["term"]: [36, 60]}
    assert {*threat.integers} == {names[name] for name in ("count", "flag", "rare", "term")}
    assert threat.ranges[names["flag"]] == [0, 1]
    assert threat.ranges[names["cents"]] == [0, math.inf]
    for name, (low, high) in threat.ranges.items():
        assert frame.rename(columns=names)[name].dropna().between(low, high).all()

    def model(table):
        chance = 1 / (1 + np.exp(-table[[names[name] for name in ("real", "fee", "cents")]].sum(axis=1) / 500))
        return np.column_stack([1 - chance, chance])

    X = frame.rename(columns=names)
    attacked = evaluate_table(model, X[:10], [1] * 10, threat=threat, reference=X).adversarial
    attacked = attacked.rename(columns={odd: plain for plain, odd in names.items()}).dropna()
    assert (attacked.cents != frame.cents[attacked.index]).any()
    assert attacked.computed.to_numpy() == pytest.approx(formula(attacked).to_numpy())


@pytest.mark.parametrize("rows", [3, 25, 2000])
def test_unrelated_columns_get_no_tie_and_no_formula_though_rows_repeat(rows, tmp_path):
    random = np.random.default_rng(rows)
    sparse = {f"word{at}": (random.random(rows) < 0.02).astype(int) for at in range(30)}
    frame = pd.DataFrame(unrelated(random, rows) | sparse | {"same": 1.5})
    threat = drafted(pd.concat([frame] * 3), tmp_path)
    assert threat.tied == []
    assert threat.derived == {}
    labels = np.arange(rows) % 2
    assert evaluate_table(DummyClassifier().fit(frame, labels), frame[:2], labels[:2], threat=threat, reference=frame)


def test_a_draft_serves_a_model_that_reads_only_some_of_the_columns(tmp_path):
    frame = pd.DataFrame(unrelated(np.random.default_rng(0)))
    frame["total"] = frame.cents + frame.fee
    frame["zone"] = frame.shop.map(dict(zip("abcdefgh", [1, 1, 2, 2, 3, 3, 4, 4], strict=True)))
    threat = drafted(frame, tmp_path).plus(mutable=["zone"], budgets={"zone": 1})
    assert [*threat.derived] == ["total"]
    assert threat.tied == [["shop", "zone"]]

    def audited(columns):
        model = LogisticRegression().fit(frame[columns], frame.zone > 2)
        return evaluate_table(model, frame[:20], frame.zone[:20] > 2, threat=threat, reference=frame)

    assert audited(["zone", "real"]).robust_accuracy == pytest.approx(frame.zone[:20].isin([1, 4]).mean())
    with pytest.raises(UsageError, match="does not read 'cents'"):
        audited(["zone", "total", "fee"])


def test_one_row_against_a_rule_keeps_it_out(tmp_path):
    frame = pd.DataFrame(unrelated(np.random.default_rng(0), 8000))
    frame["total"] = frame.cents + frame.fee
    frame["region"] = np.where(frame.shop < "d", "north", "south")
    frame.loc[7777, ["total", "cents", "shop", "region"]] = [5.0, 0.12345, "a", "south"]
    threat = drafted(frame, tmp_path)
    assert threat.derived == {}
    assert threat.tied == []
    assert "cents" not in threat.decimals


def test_the_examples_in_its_comments_are_valid_once_uncommented(tmp_path):
    drafted(pd.DataFrame(unrelated(np.random.default_rng(0))).rename(columns={"rare": "a b"}), tmp_path)
    lines = (tmp_path / "threat.toml").read_text().splitlines()
    keys = tomllib.loads("\n".join(line[2:] if line.startswith("# ") and " = " in line else line for line in lines))
    assert ThreatModel(**keys).prices == {"a b": 0.5}


def test_it_replaces_no_file(tmp_path):
    (tmp_path / "threat.toml").write_text("mine")
    with pytest.raises(UsageError, match="replaces nothing"):
        drafted(pd.DataFrame({"a": [1, 2, 3]}), tmp_path)
    assert (tmp_path / "threat.toml").read_text() == "mine"
