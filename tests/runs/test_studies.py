"""A recipe's --study, from its command line to its results."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring.studies import Outcomes, recipe
from sparring_tabular import TableSettings

RECIPES = Path(__file__).parents[2] / "recipes"
TOY = "--data digits --model fast-resnet-8 --train-size 120 --validation-size 20 --test-size 20 --epochs 1 --attack pgd"


def toy_results(name, folder, monkeypatch):
    script = str(RECIPES / name)
    monkeypatch.setattr(sys, "argv", [script, "--study", *TOY.split(), "--seeds", "0", "--out", str(folder)])
    runpy.run_path(script, run_name="__main__")
    return (folder / "results.md").read_text(encoding="utf-8")


def test_a_recipes_study_at_toy_size(tmp_path, monkeypatch):
    table = toy_results("cifar10_tradeoff.py", tmp_path, monkeypatch)
    for budget in (3, 5, 8):
        run = sparring.Run(tmp_path / f"at-at-{budget}" / "seed0")
        assert run.settings.eps == budget / 255
        clean = 100 * run.metrics["clean_accuracy"]
        robust = 100 * run.metrics["robust_accuracy"]
        assert f"| at at {budget}/255 | {clean:.1f} | {robust:.1f} |" in table
        assert re.search(rf"\| at at {budget} \| .*weak-attack", table.partition("## Warnings")[2])
    assert (tmp_path / "the-trade-off.png").read_bytes().startswith(b"\x89PNG")


def test_the_aroid_control_at_toy_size(tmp_path, monkeypatch):
    table = toy_results("cifar10_aroid_control.py", tmp_path, monkeypatch)
    for name in ("flip-crop", "uniform", "idbh", "aroid"):
        run = sparring.Run(tmp_path / name / "seed0")
        assert run.settings.augment == name
        assert f"| {name} | {100 * run.metrics['clean_accuracy']:.1f} |" in table
    aroid, idbh = (sparring.Run(tmp_path / name / "seed0").metrics["clean_accuracy"] for name in ("aroid", "idbh"))
    assert f"| idbh | {100 * (aroid - idbh):+.1f} (" in table


def test_a_lead_has_the_interval_of_the_paired_differences():
    random = np.random.default_rng(0)
    first = random.random(2000) < 0.5
    second = first ^ (random.random(2000) < 0.05)
    own, rival = (Outcomes(np.ones(2000), each.astype(float)) for each in (first, second))
    cell = own.lead(lambda some: own.point(some).robust - rival.point(some).robust)
    differences = 100 * (own.robust - rival.robust)
    normal = differences.mean() + np.array([0, -1.96, 1.96]) * differences.std() / 2000**0.5
    assert [float(number) for number in re.findall(r"[-+][\d.]+", cell)] == pytest.approx(normal, abs=0.15)


@pytest.mark.parametrize("other", [{"data_seed": 5}, {"test_size": 30}])
def test_rows_with_other_test_examples_are_not_paired(other, tmp_path):
    common = {"data": "breast-cancer", "model": "linear", "epochs": 1, "test_size": 20, "curve": False}
    rows = {
        name: [sparring.train(TableSettings(**common | changes, out=tmp_path / name))]
        for name, changes in {"first": {}, "same": {"seed": 1, "method": "at"}, "other": other}.items()
    }
    paired = Outcomes.of({name: rows[name] for name in ("first", "same")})
    assert paired["same"].point().robust == pytest.approx(rows["same"][0].metrics["robust_accuracy"])
    with pytest.raises(sparring.UsageError, match="test sets differ"):
        Outcomes.of(rows)


def test_a_study_ignores_no_flag_in_silence(tmp_path, monkeypatch, capsys):
    runs = []

    def study(study):
        runs.extend(study.train({"row": {"attack": "auto", "curve": True, "lr": 0.5}})["row"])

    flags = "--study --attack fgsm --no-curve --seed 3 --lr 0.1 --out"
    monkeypatch.setattr(sys, "argv", ["recipe.py", *flags.split(), str(tmp_path)])
    paper = {"data": "breast-cancer", "model": "linear", "epochs": 1, "test_size": 20}
    recipe(TableSettings, study, description="A study.", paper=paper, presets={})
    (run,) = runs
    assert (run.settings.attack, run.settings.curve, run.settings.seed) == ("fgsm", False, 3)
    assert "have their own --lr: row" in capsys.readouterr().out


def test_a_row_keeps_its_warnings_when_it_gets_more_seeds(tmp_path, monkeypatch):
    def study(study):
        study.train({"row": {"attack": "fgsm"}}, seeds=[0])
        study.train({"row": {"attack": "auto"}}, seeds=[1])

    monkeypatch.setattr(sys, "argv", ["recipe.py", "--study", "--out", str(tmp_path)])
    paper = {"data": "breast-cancer", "model": "linear", "epochs": 1, "test_size": 20, "curve": False}
    recipe(TableSettings, study, description="A study.", paper=paper, presets={})
    warnings = (tmp_path / "results.md").read_text(encoding="utf-8").partition("## Warnings")[2]
    assert re.search(r"\| row \| .*weak-attack", warnings)
