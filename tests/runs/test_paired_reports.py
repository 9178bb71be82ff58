"""Comparisons pair the examples, and a report says how much attack they need, and what to run next."""

import html
import math
import re
import shlex
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import sparring
from sparring.evaluation.pairing import Pairing
from sparring.reports.outcomes import outcomes_of
from sparring_tabular import TableSettings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
THREAT = 'mutable = ["soft"]\nattacked_class = "fraud"\n[budgets]\nsoft = 1.0\n[ranges]\nsoft = [-9, 9]\n'


@pytest.mark.parametrize(
    ("first", "second", "winner"), [(6, 0, "first"), (5, 0, None), (3, 12, "second"), (0, 0, None)]
)
def test_the_p_value_is_the_chance_of_such_uneven_coin_tosses(first, second, winner):
    pairing = Pairing.of([1] * first + [0] * second + [1, 0], [0] * first + [1] * second + [1, 0])
    tosses = first + second
    tail = sum(math.comb(tosses, heads) for heads in range(min(first, second) + 1)) / 2**tosses
    assert pairing == Pairing(first, second, both=1, neither=1)
    assert pairing.p_value == pytest.approx(min(1, 2 * tail))
    assert pairing.winner == winner


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """Of three stumps: on a column that the attacker moves, on one that is safe, and on the first with a low bar."""
    folder = tmp_path_factory.mktemp("the team's audits")
    random = np.random.default_rng(0)
    is_fraud = np.arange(120) % 3 == 0
    rows = pd.DataFrame({name: 2 * is_fraud + random.normal(0, 0.6, 120) for name in ("soft", "hard")})
    labels = np.where(is_fraud, "fraud", "genuine")
    rows.assign(label=labels).to_csv(folder / "rows.csv", index=False)
    (folder / "threat.toml").write_text(THREAT)
    runs = {}
    for name, (column, bar) in {"soft": ("soft", 1), "hard": ("hard", 1), "jumpy": ("soft", -0.5)}.items():
        model = DecisionTreeClassifier(max_depth=1).fit(rows, np.where(rows[column] > bar, "fraud", "genuine"))
        joblib.dump(model, folder / f"{name}.joblib")
        files = {"data": folder / "rows.csv", "model": folder / f"{name}.joblib", "threat": folder / "threat.toml"}
        settings = TableSettings(**files, curve=name == "soft", cheapest=name == "soft", out=folder / name)
        runs[name] = sparring.audit(settings)
    return runs


def still_caught(run):
    examples = run.examples
    return examples.verdict.isin(["proved", "unknown"])[examples.label == "fraud"]


def test_a_comparison_counts_each_models_wins_and_names_the_winner(audits, command, tmp_path):
    soft = still_caught(audits["soft"])
    hard = still_caught(audits["hard"])
    printed = command("report", audits["soft"].folder, audits["hard"].folder, "--out", tmp_path / "both.html")
    assert f"own threshold, hard wins {(hard & ~soft).sum()} and soft {(soft & ~hard).sum()} (McNemar" in printed
    assert "hard is the winner" in printed
    assert "hard is the winner" in (tmp_path / "both.html").read_text()


def test_flagging_more_wins_nothing(audits):
    assert Pairing.of(still_caught(audits["jumpy"]), still_caught(audits["soft"])).winner == "first"
    assert sparring.compare(audits["jumpy"], audits["soft"]).winner != "first"


def test_a_model_does_not_beat_its_copy(audits, tmp_path):
    copy = shutil.copytree(audits["hard"].folder, tmp_path / "copy")
    page = sparring.write_report([audits["hard"], copy], tmp_path / "both.html").read_text()
    assert "There is no winner" in page


def test_examples_with_other_labels_are_not_paired(audits, tmp_path):
    copy = shutil.copytree(audits["hard"].folder, tmp_path / "copy")
    examples = pd.read_csv(copy / "examples.csv")
    examples.assign(label=np.roll(examples.label, 1)).to_csv(copy / "examples.csv", index=False)
    with pytest.raises(sparring.UsageError, match="different labels"):
        sparring.compare(audits["soft"], copy)


def test_examples_with_other_categories_are_not_paired(tmp_path):
    rows = pd.DataFrame({"size": np.arange(8.0), "shop": list("aabbaabb"), "label": [0, 1] * 4})
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough"), DummyClassifier()
    )
    joblib.dump(model.fit(rows.drop(columns="label"), rows.label), tmp_path / "model.joblib")
    runs = []
    for shops in ("aabbaabb", "abababab"):
        rows.assign(shop=list(shops)).to_csv(tmp_path / "rows.csv", index=False)
        files = {"data": tmp_path / "rows.csv", "model": tmp_path / "model.joblib", "out": tmp_path / shops}
        runs.append(sparring.audit(TableSettings(**files, curve=False)))
    with pytest.raises(sparring.UsageError, match="differ in shop"):
        sparring.compare(*runs)


@pytest.mark.parametrize("kind", ["trees", "edits"])
def test_a_run_of_format_1_is_paired_by_its_stored_verdicts(kind):
    run = sparring.Run(FORMAT_1 / kind / "finished")
    counts = run.metrics["detection"]
    outcomes = outcomes_of(run)
    positives = outcomes.labels == run.metrics["positive_class"]
    assert (positives.sum(), outcomes.robust[positives].sum()) == (counts["positives"], counts["still_caught"])


def test_an_audit_of_format_1_has_no_verdicts_and_so_no_winner(command, tmp_path):
    folders = [shutil.copytree(FORMAT_1 / "audit" / "finished", tmp_path / name) for name in "ab"]
    assert "No winner is named. a has no verdict" in command("report", *folders, "--out", tmp_path / "both.html")


def test_an_audit_says_what_half_of_the_examples_need(audits):
    run = audits["soft"]
    model = joblib.load(run.settings.model)
    rows = pd.read_csv(run.settings.data)
    needed = (rows.soft - model.tree_.threshold[0]).clip(lower=0).where(rows.label == "fraud")
    np.testing.assert_allclose(run.examples.cheapest[rows.label == "fraud"], needed.dropna(), atol=1e-6)
    caught = needed[needed > 0].sort_values()
    half = caught.iloc[(len(caught) - 1) // 2]
    sentence = f"Half of the {len(caught)} attacked examples that the model gets right fall to {half:.3g} times the"
    assert sentence in (run.folder / "report.html").read_text()
    recalls = {round(point["eps"] / run.metrics["eps"], 2): point["recall"] for point in run.metrics["curve"]}
    assert recalls == {share: (caught > share).sum() / 40 for share in (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)}
    evasions = pd.read_parquet(run.folder / "evasions.parquet")
    np.testing.assert_allclose(evasions.soft, model.tree_.threshold[0], atol=1e-6)


def closing_command(run):
    page = sparring.write_report([run]).read_text()
    return shlex.split(html.unescape(re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)[-1]))


def test_each_report_closes_with_a_command_that_runs(audits, command, monkeypatch):
    monkeypatch.chdir(audits["soft"].folder.parent)
    program, *words = closing_command(audits["soft"])
    assert [program, *words[:2]] == ["sparring", "harden", "tabular"]
    printed = command("", *(word for word in words if word != "--cheapest"), "--no-curve")
    words = closing_command(sparring.Run(words[-1]))
    assert words == ["sparring", "export", "soft-hardened", "--out", "soft-hardened-served"]
    assert shlex.join(words) in printed
    assert "--cheapest" in closing_command(audits["hard"])
