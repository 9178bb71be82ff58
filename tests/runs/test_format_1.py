"""Folders and pickles of format 1 give the figures that they stored. None of them is ever regenerated."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import sparring
from sparring.storage.writing import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
FIGURES = ("clean_accuracy", "robust_accuracy", "eps", "norm", "examples", "per_class")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def restored(tmp_path, monkeypatch):
    """Gives a copy of a stored folder, whose config.json names the data where it is now."""

    def restore(name, run="finished"):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        config = folder / run / "config.json"
        config.write_text(config.read_text().replace('"/data/', f'"{tmp_path.as_posix()}/'))
        monkeypatch.chdir(folder)
        return sparring.Run(folder / run)

    return restore


def as_stored(name):
    """A fixture's own evaluation, read without Sparring."""
    metrics = json.loads((FIXTURES / name / "finished" / "metrics.json").read_bytes())
    return metrics["earlier"][0] if "command" in metrics else metrics


def figures_of(metrics):
    return {key: metrics[key] for key in FIGURES}


@pytest.mark.parametrize("name", ["audit", "trees", "edits"])
def test_it_reports_its_figures_and_is_not_rewritten(name, restored):
    run = restored(name)
    before = {path: path.read_bytes() for path in run.folder.rglob("*.json")}
    counts = json.loads(before[run.folder / "metrics.json"])["detection"]
    page = sparring.write_report([run]).read_text(encoding="utf-8")
    assert f"best disguise: {counts['still_caught']} of {counts['positives']}." in page
    assert figures_of(run.own_metrics) == figures_of(as_stored(name))
    assert run.config["format_version"] == FORMAT_VERSION
    assert {path: path.read_bytes() for path in run.folder.rglob("*.json")} == before


@pytest.mark.parametrize("name", ["trees", "edits"])
def test_it_predicts_as_it_did(name, restored):
    found = sparring.predict(restored(name), "rows.csv")
    pd.testing.assert_frame_equal(found, pd.read_csv("predictions.csv"), check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", ["trees", "edits", "tabular", "nlp"])
def test_a_fresh_attack_finds_the_stored_figures(name, restored):
    run = restored(name)
    stored = as_stored(name)
    (run.folder / "verdicts.safetensors").unlink(missing_ok=True)
    path = run.folder / "metrics.json"
    path.write_text(json.dumps(stored | {"robust_accuracy": 1.0, "attacks": {}}))  # Nothing to fall back on.
    assert figures_of(sparring.evaluate_run(run, device="cpu")) == figures_of(stored)


@pytest.mark.parametrize(
    ("name", "attack"), [("trees", "auto"), ("edits", "auto"), ("tabular", "fgsm"), ("nlp", "fgsm")]
)
def test_another_attack_joins_the_stored_evaluation(name, attack, restored):
    """If this fails, a threat's identity has changed, and the migration must give the stored one the new form."""
    run = restored(name)
    others = len(run.metrics["earlier"])
    again = sparring.evaluate_run(run, attack=attack, device="cpu")
    assert len(again["earlier"]) == others
    assert again["own"]
    assert again["robust_accuracy"] == as_stored(name)["robust_accuracy"]
    assert again == run.metrics


def test_a_tree_run_keeps_its_ranges_and_its_blanks_at_another_budget(restored):
    run = restored("trees")
    later = json.loads((run.folder / "metrics.json").read_bytes())
    (run.folder / "verdicts.safetensors").unlink()
    (run.folder / "metrics.json").write_text(json.dumps(as_stored("trees") | {"earlier": []}))
    assert sparring.evaluate_run(run, eps=later["eps"])["detection"] == later["detection"]


def test_a_stopped_tree_run_ends_with_the_threat_that_it_began_with(restored):
    run = restored("trees", "stopped")
    sparring.train(replace(run.settings, resume=True))
    finished = sparring.evaluate_run(restored_beside(run, "finished"))
    assert run.metrics["threat"]["identity"] == finished["threat"]["identity"]
    assert sparring.evaluate_run(run)["earlier"] == []


def restored_beside(run, name):
    shutil.copy(run.folder / "config.json", run.folder.with_name(name))
    return run.folder.with_name(name)


def test_the_same_audit_may_be_repeated_in_its_folder(restored):
    run = restored("audit")
    own = run.config["audit"]
    sparring.audit(run.settings, classes=own["classes"], reference=own["reference"])
    assert run.metrics["clean_accuracy"] == as_stored("audit")["clean_accuracy"]
    assert run.metrics["robust_accuracy"] <= as_stored("audit")["robust_accuracy"]


def test_stored_advglue_figures_keep_their_section(restored):
    run = restored("nlp")
    scores = {"sst2": {"accuracy": 0.25, "examples": 148, "interval": [0.187, 0.326]}}
    (run.folder / "metrics.json").write_text(json.dumps(as_stored("nlp") | {"advglue": scores}))
    (*_, section) = run.exhibits["attack"]
    assert section["rows"] == [["sst2", "148", "25.0%", "18.7% to 32.6%"]]


def test_counts_come_from_shares_where_none_were_stored():
    counts = sparring.Run(FIXTURES / "tabular" / "finished").metrics["detection"]
    assert (counts["positives"], counts["caught"], counts["still_caught"]) == (5, 3, 2)
    assert (counts["negatives"], counts["false_positives"]) == (5, 2)


def test_a_file_that_no_release_wrote_is_called_damaged(restored):
    run = restored("trees")
    (run.folder / "metrics.json").write_text(json.dumps(as_stored("trees") | {"test_set": 3}))
    with pytest.raises(sparring.UsageError, match=r"metrics\.json is damaged"):
        _ = run.metrics


def test_pickled_hardened_trees_keep_their_answers_and_their_threat():
    model = pickle.loads((FIXTURES / "pickles" / "hardened_trees.pickle").read_bytes())
    rows = pd.read_csv(FIXTURES / "pickles" / "hardened_trees.csv", dtype={"channel": "category"})
    inputs = rows[["amount", "items", "channel"]]
    assert model.predict_proba(inputs)[:, 0] == pytest.approx(rows["fraud"], abs=1e-6)
    assert model.predict(inputs).tolist() == rows["prediction"].tolist()
    assert model.evaluate(inputs, rows["label"]).robust.tolist() == rows["robust"].tolist()


def test_a_pickled_pipeline_folds_and_scores_as_it_did():
    pipeline = pickle.loads((FIXTURES / "pickles" / "folding_pipeline.pickle").read_bytes())
    texts = pd.read_csv(FIXTURES / "pickles" / "folding_pipeline.csv")
    assert [pipeline[0].preprocessor(text) for text in texts["text"]] == texts["folded"].tolist()
    assert pipeline.predict_proba(texts["text"])[:, 1] == pytest.approx(texts["like"])
