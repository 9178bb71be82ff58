"""A recipe's --study, from its command line to its results."""

import runpy
import sys
from pathlib import Path

import sparring
from sparring.studies import recipe
from sparring_tabular import TableSettings

RECIPES = Path(__file__).parents[2] / "recipes"
TOY = "--data digits --model fast-resnet-8 --train-size 120 --validation-size 20 --test-size 20 --epochs 1 --attack pgd"


def test_a_recipes_study_at_toy_size(tmp_path, monkeypatch):
    script = str(RECIPES / "cifar10_tradeoff.py")
    monkeypatch.setattr(sys, "argv", [script, "--study", *TOY.split(), "--seeds", "0", "--out", str(tmp_path)])
    runpy.run_path(script, run_name="__main__")
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    for budget in (3, 5, 8):
        run = sparring.Run(tmp_path / f"at-at-{budget}" / "seed0")
        assert run.settings.eps == budget / 255
        clean = 100 * run.metrics["clean_accuracy"]
        robust = 100 * run.metrics["robust_accuracy"]
        assert f"| at at {budget}/255 | {clean:.1f} | {robust:.1f} |" in table
    assert (tmp_path / "the-trade-off.png").read_bytes().startswith(b"\x89PNG")


def test_the_aroid_control_at_toy_size(tmp_path, monkeypatch):
    script = str(RECIPES / "cifar10_aroid_control.py")
    monkeypatch.setattr(sys, "argv", [script, "--study", *TOY.split(), "--seeds", "0", "--out", str(tmp_path)])
    runpy.run_path(script, run_name="__main__")
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    for name in ("flip-crop", "uniform", "idbh", "aroid"):
        run = sparring.Run(tmp_path / name / "seed0")
        assert run.settings.augment == name
        assert f"| {name} | {100 * run.metrics['clean_accuracy']:.1f} |" in table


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
