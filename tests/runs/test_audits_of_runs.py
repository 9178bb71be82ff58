"""An audit of a run's model keeps that run's threat and knows its training data. A model is known by its content."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import sparring
from sparring.core.defaults import is_stated
from sparring.reports.comparison import mismatches, seed_groups
from sparring_nlp import TextSettings
from sparring_tabular import TableSettings
from sparring_vision import VisionSettings

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
QUICK = {"curve": False, "device": "cpu"}


def table(rows, seed, spread=1.0):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(draw.normal(0, spread, (rows, 3)).round(3), columns=list("abc"))
    return frame.assign(shop=draw.choice(list("xyz"), rows), label=(frame.sum(axis=1) > 0).astype(int))


def codes(run):
    return {warning["code"]: warning["message"] for warning in run.metrics["warnings"]}


@pytest.fixture(scope="module", params=["linear", "xgboost"])
def table_run(request, tmp_path_factory):
    """Its test rows spread less than its training rows, and its threat file is gone."""
    folder = tmp_path_factory.mktemp("tables")
    table(200, 0, spread=3).to_csv(folder / "train.csv", index=False)
    table(40, 1).to_csv(folder / "test.csv", index=False)
    (folder / "threat.toml").write_text('immutable = ["c"]\nattacked_class = "1"\n[budgets]\nb = 0.4\n')
    settings = TableSettings(
        data=folder / "train.csv", test_data=folder / "test.csv", threat=folder / "threat.toml", model=request.param,
        method="standard", eps=0.05, test_eps=0.1, epochs=5, lr=0.1, trees=5, out=folder / "run", **QUICK,
    )  # fmt: skip
    run = sparring.train(settings)
    (folder / "threat.toml").unlink()
    return run


def audit_of(run, out, data="test.csv", model="", **flags):
    return sparring.audit(
        TableSettings(model=run.folder / model, data=run.folder.parent / data, out=out, **QUICK, **flags)
    )


def test_a_default_is_told_from_the_same_value_when_it_is_stated():
    for kind in TableSettings, TextSettings, VisionSettings:
        left = replace(kind(data="x"), seed=1)
        stated = kind(data="x", eps=float(left.eps), norm="linf")
        assert [is_stated(value) for value in (left.eps, left.norm, stated.eps, stated.norm)] == [0, 0, 1, 1]


def test_on_the_runs_test_rows_it_gives_the_runs_figures(table_run, tmp_path):
    audit = audit_of(table_run, tmp_path)
    assert audit.metrics["threat"] == table_run.metrics["threat"]
    assert audit.metrics["detection"] == table_run.metrics["detection"]
    assert mismatches([table_run, audit]) == []
    assert "seen-in-training" not in codes(audit)


def test_it_counts_the_rows_that_the_run_trained_on(table_run, tmp_path):
    mixed = pd.concat([table(200, 0, spread=3).head(10), table(30, 2)])
    mixed[["label", "shop", "c", "b", "a"]].to_parquet(table_run.folder.parent / "mixed.parquet")
    audit = audit_of(table_run, tmp_path, "mixed.parquet", model="last")
    assert codes(audit)["seen-in-training"].startswith("25%")


def test_a_stated_eps_holds_even_at_its_default_and_the_command_keeps_it(table_run, tmp_path, command):
    audit = audit_of(table_run, tmp_path, eps=0.2)
    assert audit.metrics["eps"] == 0.2
    assert audit.metrics["threat"]["identity"]["budgets"] == {"b": 0.8}  # They scale, as under `evaluate --eps`.
    command("", *shlex.split(audit.command)[1:-1], tmp_path / "again")
    assert sparring.Run(tmp_path / "again").metrics["threat"] == audit.metrics["threat"]


def test_flags_that_state_a_threat_replace_the_runs(table_run, tmp_path):
    threat = audit_of(table_run, tmp_path, mutable=["c"]).metrics["threat"]
    assert [row[0] for row in threat["table"]["rows"]] == ["c"]
    assert threat["attacked_class"] is None


def test_an_image_run_keeps_its_norm_and_finds_its_images(tmp_path):
    draw = np.random.default_rng(0)
    for number in range(40):
        (folder := tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw.integers(0, 255, (8, 8, 3), dtype="uint8")).save(folder / f"{number}.png")
    shared = {"data": tmp_path / "images", "attack": "fgsm", **QUICK}
    training = {"model": "small-cnn", "method": "standard", "epochs": 1, "norm": "l2", "eps": 0.3}
    run = sparring.train(VisionSettings(out=tmp_path / "run", **training, **shared))
    audit = sparring.audit(VisionSettings(model=run.folder, out=tmp_path / "own", **shared))
    assert (audit.metrics["norm"], audit.metrics["eps"]) == ("l2", 0.3)
    assert codes(audit)["seen-in-training"].startswith("80%")
    other = sparring.audit(VisionSettings(model=run.folder, norm="linf", out=tmp_path / "other", **shared))
    assert (other.metrics["norm"], other.metrics["eps"]) == ("linf", 8 / 255)


def test_a_run_on_edits_is_attacked_with_its_edits_unless_eps_is_stated(tmp_path):
    folder = shutil.copytree(FIXTURES / "edits", tmp_path / "edits")
    config = folder / "finished" / "config.json"
    config.write_text(config.read_text().replace('"/data/', f'"{tmp_path.as_posix()}/'))
    shared = {"model": folder / "finished", "data": folder / "rows.csv", "test_size": 10, **QUICK}
    audit = sparring.audit(TextSettings(out=tmp_path / "own", **shared))
    assert audit.metrics["threat"]["identity"] == sparring.Run(folder / "finished").metrics["threat"]["identity"]
    assert "seen-in-training" in codes(audit)
    other = sparring.audit(TextSettings(eps=0.01, attack="fgsm", out=tmp_path / "other", **shared))
    assert (other.metrics["norm"], other.metrics["eps"]) == ("linf", 0.01)


def test_only_audits_of_the_same_content_are_seeds_of_one_model(tmp_path):
    rows = table(40, 0).drop(columns="shop")
    rows.to_csv(tmp_path / "rows.csv", index=False)

    def audit(strength, seed):
        joblib.dump(LogisticRegression(C=strength).fit(rows[list("abc")], rows["label"]), tmp_path / "model.joblib")
        files = {"model": tmp_path / "model.joblib", "data": tmp_path / "rows.csv"}
        return sparring.audit(TableSettings(seed=seed, out=tmp_path / f"c{strength}-seed{seed}", **files, **QUICK))

    audits = [audit(1, 0), audit(1, 1), audit(2, 2)]
    assert list(seed_groups(audits).values()) == [audits[:2], audits[2:]]


def test_runs_on_other_rows_under_one_path_are_not_seeds(tmp_path):
    table(40, 9).to_csv(tmp_path / "test.csv", index=False)

    def train(rows, seed):
        rows.to_csv(tmp_path / "train.csv", index=False)
        files = {"data": tmp_path / "train.csv", "test_data": tmp_path / "test.csv", "out": tmp_path / f"seed{seed}"}
        return sparring.train(TableSettings(model="linear", method="standard", epochs=1, seed=seed, **files, **QUICK))

    rows = table(60, 0)
    runs = [train(rows, 0), train(rows, 1), train(rows.assign(label=1 - rows["label"]), 2)]
    assert list(seed_groups(runs).values()) == [runs[:2], runs[2:]]
