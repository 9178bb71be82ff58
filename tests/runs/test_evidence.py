"""examples.csv and the evasions, checked against the model itself; and their replay."""

import shutil
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import sparring
from sparring_nlp import TextThreat, evaluate_text
from sparring_tabular import ThreatModel, evaluate_table

AUDIT = "audit tabular --no-curve --attacked-class =bad --data rows.csv --model"


def warned(folder):
    return {warning["code"]: warning["message"] for warning in sparring.Run(folder).metrics["warnings"]}


def table_model(last):
    columns = make_column_transformer((SimpleImputer(), ["a", "count"]), (OneHotEncoder(), ["kind"]))
    return make_pipeline(columns, last)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """With a label that a spreadsheet would run, rows without one, blanks, and columns that no model reads."""
    monkeypatch.chdir(tmp_path)
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{number:04}" for number in range(120)], "label": "", "a": draw.normal(size=120)})
    frame = frame.assign(count=draw.integers(0, 30, 120), kind=draw.choice(["web", "shop"], 120), row=range(500, 620))
    frame["label"] = np.where(frame.a + (frame["count"] - 15) / 10 + (frame.kind == "web") > 1, "=bad", "good")
    frame.loc[[3, 50], "a"] = np.nan
    joblib.dump(
        table_model(DecisionTreeClassifier(random_state=0)).fit(frame[["a", "count", "kind"]], frame.label),
        "tree.joblib",
    )
    frame.loc[[0, 7], "label"] = np.nan
    frame.to_csv("rows.csv", index=False)
    return frame


def audited(command, flags, status=0):
    return command(f"{AUDIT} {flags}", status=status)


def test_a_tables_evidence_is_the_models_own_answer(rows, command):
    audited(command, "tree.joblib --eps 0.5 --attacked-size 30 --ignore id --out audit")
    model = joblib.load("tree.joblib")
    run = sparring.Run("audit")
    examples = run.examples
    tested = rows.loc[examples.row]
    assert examples.label.tolist() == tested.label.tolist()
    assert examples.prediction.tolist() == model.predict(tested).tolist()
    assert examples.label.value_counts().to_dict() == {"=bad": 30, "good": (rows.label == "good").sum()}
    assert set(pd.read_csv("audit/examples.csv").label) == {"'=bad", "good"}
    assert (examples.verdict == "proved").mean() == run.metrics["certified_accuracy"]
    assert examples.queries.sum() == run.metrics["queries"]

    evasions = pd.read_parquet("audit/evasions.parquet")
    broken = examples[examples.verdict == "broken"]
    assert len(broken) > 5
    assert evasions.columns.tolist() == ["sparring_row", *rows.columns]  # The data has a `row` of its own.
    assert evasions.sparring_row.tolist() == broken.row.tolist()
    assert evasions["count"].dtype == "int64"
    for kept in ("id", "label", "row"):
        assert evasions[kept].tolist() == rows.loc[broken.row, kept].tolist()
    assert set(model.predict(evasions)) == {"good"}
    assert model.predict_proba(evasions)[:, 0] == pytest.approx(broken.attacked_score, abs=1e-6)


def test_scores_are_probabilities_whatever_the_threshold(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = (X.sum(1) > 0).astype(int)
    joblib.dump(model := LogisticRegression().fit(X, y), "m.joblib")
    pd.DataFrame(X, columns=["a", "b"]).assign(outcome=y).to_csv("rows.csv", index=False)
    audit = "audit tabular --no-curve --model m.joblib --threshold 0.8 --eps 0.5 --data"
    command(f"{audit} rows.csv --out audit")
    assert sparring.Run("audit").examples.score.tolist() == pytest.approx(
        model.predict_proba(X)[range(60), y], abs=1e-6
    )
    command(f"{audit} audit/evasions.parquet --out again")  # By position, so `row` must not be taken for a column.
    assert set(sparring.Run("again").examples.verdict) == {"wrong"}


def test_a_replay_gives_the_audits_figure_and_says_what_it_left_out(rows, command):
    audited(command, "tree.joblib --eps 0.5 --out audit")
    full = sparring.Run("audit").metrics
    evasions = pd.read_parquet("audit/evasions.parquet")
    replay = "tree.joblib --eps 0.5 --attack replay --overwrite --out again --replay"
    audited(command, f"{replay} audit --fail-under 0.01 --accept-warnings collapsed")
    again = sparring.Run("again").metrics
    assert again["attacks"] == {"replay": full["robust_accuracy"]}
    assert again["certified_accuracy"] is None
    assert "replay-only" in warned("again")
    assert again["queries"] == len(evasions)
    labelled = rows.dropna(subset="label")
    stated = {"eps": 0.5, "threat": ThreatModel(attacked_class="=bad"), "attack": "replay", "replay": "audit"}
    direct = evaluate_table(joblib.load("tree.joblib"), labelled.drop(columns="label"), labelled.label, **stated)
    assert labelled.index[direct.evidence.verdict == "broken"].tolist() == evasions.sparring_row.tolist()

    first, second = evasions.sparring_row[:2]
    shutil.copytree("audit", "edited")
    evasions.assign(a=evasions.a.mask(evasions.index == 0, -99)).to_parquet("edited/evasions.parquet")
    moved = rows.assign(a=rows.a.mask(rows.index == second, rows.a + 1e-3))[::-1]
    rows.to_csv("reference.csv", index=False)
    moved.to_csv("rows.csv", index=False)
    audited(command, f"{replay} edited --reference reference.csv".replace("--eps 0.5", "--eps 0.6"))
    (counts,) = sparring.Run("again").metrics["replay"]
    assert (counts["forbidden_rows"], counts["other_data_rows"]) == ([first], [second])
    assert f"(row {first})" in warned("again")["replay-skipped"]
    examples = sparring.Run("again").examples
    assert sorted(moved.index[examples.row[examples.verdict == "broken"]]) == evasions.sparring_row[2:].tolist()

    rows.assign(a=rows.a + 1e-3, count=rows["count"] + 1).to_csv("rows.csv", index=False)
    assert "nothing-replayed" in audited(command, f"{replay} audit --fail-under 0.01", status=3)


def test_what_cannot_be_replayed_or_replaced_is_refused(rows, command, tmp_path):
    assert "--replay FOLDER" in audited(command, "tree.joblib --attack replay --out audit", status=2)
    assert "no folder" in audited(command, "tree.joblib --replay nowhere --out audit", status=2)
    assert "every class" in command("audit tabular --model tree.joblib --data rows.csv --attacked-size 5", status=2)
    assert not (tmp_path / "audit").exists()
    audited(command, "tree.joblib --out audit")
    assert "would be replaced" in audited(command, "tree.joblib --replay audit --overwrite --out audit", status=2)
    (tmp_path / "audit/examples.csv").write_text("my notes")
    assert "examples.csv" in audited(command, "tree.joblib --overwrite --out audit", status=2)
    assert (tmp_path / "audit/examples.csv").read_text() == "my notes"


def test_a_runs_evidence_follows_its_figures_and_none_is_lost(rows, command, tmp_path):
    def in_step():
        run = sparring.Run("run")
        examples = run.examples
        evasions = pd.read_parquet("run/evasions.parquet")
        assert examples.verdict.isin(["proved", "unknown"]).mean() == run.metrics["robust_accuracy"]
        assert (examples.verdict == "proved").mean() == run.metrics["certified_accuracy"]
        assert evasions.sparring_row.tolist() == examples.row[examples.verdict == "broken"].tolist()
        assert evasions.id.tolist() == rows.id[evasions.sparring_row].tolist()
        assert (sparring.load("run").predict(evasions) != evasions.label).all()
        return (tmp_path / "run/evasions.parquet").read_bytes()

    train = "train tabular --data rows.csv --ignore id row --model linear --method standard --epochs 8 --lr 0.1"
    command(f"{train} --eps 0.5 --no-curve --out run")
    own = in_step()
    command("evaluate run --eps 0.9 --attack fgsm")
    assert in_step() != own
    (earlier,) = sparring.Run("run").metrics["earlier"]
    assert (tmp_path / "run" / earlier["evidence"] / "evasions.parquet").read_bytes() == own
    command("evaluate run --attack replay --replay run")
    in_step()
    assert "replay-only" not in warned("run")
    command(f"{train} --no-curve --attack fgsm --overwrite --out run")
    assert not (tmp_path / "run/earlier").exists()


def test_a_text_filters_evasions_fool_it_and_replay(reviews, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(reviews).head(24).assign(stars=range(24))
    joblib.dump(
        model := make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(frame.text, frame.label), "m.joblib"
    )
    frame.loc[2, "label"] = None
    frame.to_csv("texts.csv", index=False)
    audit = "audit nlp --model m.joblib --data texts.csv --edits 1 --no-curve"
    command(f"{audit} --max-queries 40 --out audit")
    examples = sparring.Run("audit").examples
    evasions = pd.read_parquet("audit/evasions.parquet")
    assert len(evasions) > 2
    assert evasions.columns.tolist() == ["row", "text", "label", "stars"]
    assert evasions.stars.tolist() == evasions.row.tolist() == examples.row[examples.verdict == "broken"].tolist()
    assert (model.predict(evasions.text) != evasions.label).all()
    assert examples.queries.max() <= 40
    texts = frame.dropna()
    again = evaluate_text(model, None, texts.text, texts.label, threat=TextThreat(1), attack="replay", replay="audit")
    assert again.evidence.verdict.tolist() == examples.verdict.tolist()


class Brightness(torch.nn.Module):
    def forward(self, x):
        return (x.mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([-20.0, 20.0])


def test_images_evasions_keep_what_8_bits_would_lose(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level in range(122, 134):
        (folder := tmp_path / "images" / str(int(level > 127))).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (level,) * 3).save(folder / f"{level}.png")
    monkeypatch.setitem(sys.modules, "brightness", type(sys)("brightness"))
    sys.modules["brightness"].build = lambda classes: Brightness()
    audit = "audit vision --model brightness:build --data images --no-curve"
    command(f"{audit} --eps 1.6/255 --out audit")
    broken = sparring.Run("audit").examples.query("verdict == 'broken'")
    assert broken.file.tolist() == ["0/126.png", "0/127.png", "1/128.png", "1/129.png"]
    images = torch.from_numpy(np.stack([np.load(f"audit/evasions/{row}.npy") for row in broken.row]))
    assert Brightness()(images).argmax(1).tolist() == [1, 1, 0, 0]

    (tmp_path / "images/0/126.png").unlink()
    (tmp_path / "audit/evasions/7.npy").write_bytes(b"cut short")
    command(f"{audit} --eps 1.6/255 --attack replay --replay audit --out again")
    (counts,) = sparring.Run("again").metrics["replay"]
    assert (counts["other_data_rows"], counts["forbidden_rows"]) == ([4], [7])
    assert sparring.Run("again").examples.query("verdict == 'broken'").file.tolist() == ["0/127.png", "1/128.png"]
