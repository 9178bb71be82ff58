"""Attacking a finished run again, or on other data, never flatters it and never misreads."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone

import sparring
from sparring import TRADES, UsageError
from sparring.evaluation import attacks, cost
from sparring.evaluation.warnings import Caveat
from sparring.reports.comparison import mismatches
from sparring.runs.figures import Record
from sparring.runs.merging import merge
from sparring_nlp import TextSettings
from sparring_tabular import TableSettings
from sparring_vision import VisionSettings

QUICK = {"method": "standard", "epochs": 5, "lr": 0.02, "curve": False, "device": "cpu"}


def table(rows=600, seed=0):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(0, 100, (rows, 3)).round(2), columns=["amount", "b", "c"])
    return frame.assign(label=(frame["amount"] > frame["b"]).astype(int))


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)
    return lambda out="run", **more: sparring.train(TableSettings(**{"data": "rows.csv"} | QUICK | more, out=out))


def test_a_weak_attack_meets_the_subset_that_the_strong_one_met(trained, monkeypatch):
    monkeypatch.setattr(cost, "WHOLE_SET_SECONDS", 0.05)
    monkeypatch.setattr(cost, "SUBSET_SECONDS", 0.01)
    run = trained()
    before, after = run.metrics, sparring.evaluate_run(run, attack="fgsm")
    assert (after["examples"], after["robust_accuracy"], after["earlier"]) == (100, before["robust_accuracy"], [])
    assert before["test_set"]["available"] == 120 and set(after["attacks"]) == {"pgd", "auto", "fgsm"}


def stored_record(attack, figure, other=0.5, **changes):
    record = Record.from_dict(sparring.Run(Path(__file__).parent / "fixtures/format-1/tabular/finished").metrics)

    def figures(value):
        return replace(record.figures, robust_accuracy=value, attacks={attack: value}, **{"warnings": []} | changes)

    return replace(record, figures=figures(figure), other_tests={"b": figures(other)})


def curve_at(accuracy):
    return [{"eps": 0.0, "robust_accuracy": accuracy, "examples": 10}]


@pytest.mark.parametrize(("attack", "figure", "curve"), [("autoattack", 0.3, []), ("auto", 0.6, curve_at(0.8))])
def test_nothing_of_a_weak_attack_outlives_its_warning(attack, figure, curve):
    weak = stored_record("fgsm", 0.6, 0.7, curve=curve_at(0.9), warnings=[Caveat("weak-attack", "")])
    strong = stored_record(attack, figure, 0.4, curve=curve)
    for merged in merge([weak], strong).headline, merge([strong], weak).headline:
        assert merged.figures.curve == curve
        assert merged.other_tests["b"].robust_accuracy == 0.4
        assert merged.figures.warnings == []


@pytest.mark.parametrize(("now", "kept"), [(0.2, 0.2), (None, 0.5)])
def test_a_proof_stands_until_a_verifier_runs_again(now, kept):
    known = stored_record("auto", 0.5, certified_accuracy=0.5)
    merged = merge([known], stored_record("auto", 0.5, certified_accuracy=now))
    assert merged.headline.figures.certified_accuracy == kept


def test_budgets_hold_at_the_final_attack_and_a_comparison_knows_when_they_differ(trained):
    runs = [trained(f"run{eps}", eps=eps, test_eps=0.2, budgets=["amount=50"]) for eps in (0.1, 0.4)]
    assert runs[0].metrics["robust_accuracy"] == runs[1].metrics["robust_accuracy"] and not mismatches(runs)
    moves = sparring.load(runs[0]).attack(rows := table().drop(columns="label"), table()["label"]) - rows
    assert moves["amount"].abs().max() == pytest.approx(50)
    assert sparring.evaluate_run(other := trained(eps=0.1, budgets=["amount=50"]), eps=0.2)["eps"] == 0.2
    assert "threat models differ" in mismatches([runs[0], other])[0]
    assert "sparring evaluate run --attack auto --eps 0.2" in (other.folder / "report.html").read_text(encoding="utf-8")


def test_test_examples_that_were_trained_on_are_counted_or_refused(trained):
    pd.concat([table().head(100), table(100, seed=1)]).to_csv("half.csv", index=False)
    run = trained(test_data="half.csv", validation_size=1)
    assert run.config["resolved"]["seen_share"] == pytest.approx(0.5, abs=0.006)
    assert [warning["code"] for warning in run.metrics["warnings"]] == ["seen-in-training"]
    with pytest.raises(UsageError, match="was trained on"):
        sparring.evaluate_run(run, test_data="rows.csv")


def test_another_file_has_its_own_layout_and_needs_no_training_data(trained, tmp_path, command):
    (tmp_path / "titled.csv").write_text("Report\nMarch\n" + table().to_csv(index=False))
    run = trained(data="titled.csv", skip_rows=2)
    (tmp_path / "titled.csv").unlink()
    table(200, seed=1).to_csv("new.csv", index=False, encoding="utf-16")
    command("evaluate run --test-data new.csv --encoding utf-16")
    assert (run.metrics["examples"], run.metrics["test_set"]["source"]) == (200, "new.csv")
    assert run.metrics["clean_accuracy"] > 0.9


@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_file_with_no_header_is_predicted_with_or_without_its_label(position, trained):
    rows = table()
    rows.insert(position, "label", labels := rows.pop("label"))
    rows.to_csv("with.csv", index=False, header=False)
    rows.drop(columns="label").to_csv("without.csv", index=False, header=False)
    run = trained(data="with.csv", label=f"column{position + 1}")
    for name in ("with.csv", "without.csv"):
        assert (sparring.predict(run, name)["prediction"].astype(int) == labels).mean() > 0.9


def test_a_loaded_estimator_would_train_as_the_run_did(trained):
    run = trained(method="trades", method_options=["beta=2"], swa=0.9, class_weight="balanced", epochs=1)
    again = clone(sparring.load(run))
    assert (again.method, again.swa, again.class_weight) == (TRADES(beta=2), 0.9, "balanced")


def test_other_images_are_numbered_by_the_models_classes(tmp_path):
    rng = np.random.default_rng(0)
    for folder, level in {"train/cat": 40, "train/dog": 210, "new/Dog": 210}.items():
        (tmp_path / folder).mkdir(parents=True)
        for number in range(40):
            pixels = level + rng.integers(-20, 20, (8, 8, 3))
            Image.fromarray(pixels.astype("uint8")).save(tmp_path / folder / f"{number}.png")
    settings = VisionSettings(data=tmp_path / "train", model="small-cnn", batch_size=8, out=tmp_path / "run", **QUICK)
    run = sparring.train(settings)
    shutil.rmtree(tmp_path / "train")
    (dogs,) = sparring.evaluate_run(run, test_data=tmp_path / "new", attack="fgsm")["per_class"]
    assert (dogs["name"], dogs["clean_accuracy"]) == ("dog", 1)


def test_other_text_is_numbered_by_the_models_classes(tiny_text_model, reviews, tmp_path):
    own = shutil.copy(reviews, tmp_path / "own.csv")
    quick = QUICK | {"lr": 3e-3, "epochs": 16, "batch_size": 16, "attack": "fgsm"}
    run = sparring.train(TextSettings(data=own, model=tiny_text_model(), out=tmp_path / "run", **quick))
    own.unlink()
    pd.read_csv(reviews).query("label == 'like'").to_csv(tmp_path / "new.csv", index=False)
    (likes,) = sparring.evaluate_run(run, test_data=tmp_path / "new.csv", attack="fgsm")["per_class"]
    assert likes["name"] == "like" and min(likes["clean_accuracy"], run.metrics["earlier"][0]["clean_accuracy"]) > 0.8


@pytest.mark.parametrize("later_size", [None, 60])
def test_attacks_that_break_different_examples_add_up(later_size, trained, monkeypatch):
    def breaking(side):
        def attack(state):
            rows = state.open_rows()
            attacks._apgd(state, rows[state.labels[rows] == side], 10)

        return attack

    whole = trained("whole", eps=0.5, attack="pgd")
    monkeypatch.setitem(attacks.ATTACKS, "pgd", breaking(0))
    monkeypatch.setitem(attacks.ATTACKS, "fgsm", breaking(1))
    run = trained(eps=0.5, attack="pgd")
    merged, expected = (
        sparring.evaluate_run(each, attack=name, test_size=later_size)
        for each, name in ((run, "fgsm"), (whole, "auto"))
    )
    assert merged["robust_accuracy"] < min(merged["attacks"].values())
    assert all(merged[key] == expected[key] for key in ("robust_accuracy", "robust_interval", "per_class"))


@pytest.mark.parametrize("stored", [True, False])
def test_a_copy_of_the_training_file_is_found_out(stored, trained):
    run = trained(validation_size=240)
    table().sample(frac=1, random_state=0).to_parquet("copy.parquet")
    (run.folder.parent / "rows.csv" if stored else run.folder / "seen.safetensors").unlink()
    (warning,) = sparring.evaluate_run(run, test_data="copy.parquet")["warnings"]
    assert warning["code"] == "seen-in-training" and warning["message"].startswith("80%")


def test_the_threat_is_described_with_its_ranges_and_its_categories(trained):
    table().assign(shop=list("ab") * 300).to_csv("rows.csv", index=False)
    for more, words in ({}, "or of the training rows"), ({"new_categories": True}, "a new one or a blank"):
        run = trained(overwrite=True, category_changes=1, ranges=["b=-500:"], attack="fgsm", label="label", **more)
        described = " ".join(run.metrics["threat"]["description"])
        assert words in described
        assert "b from -500 to inf" in described
        assert "rows: amount from -" in described
