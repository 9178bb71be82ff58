"""Where no ε is given, images get the usual one of their norm, and a stored run keeps its own."""

import json
from dataclasses import replace

import pytest

import sparring
from sparring.storage.folder import command_for
from sparring_vision import VisionSettings

TINY = "--data digits --model small-cnn --epochs 1 --steps 1 --train-size 30 --test-size 10 --attack fgsm --no-curve"


def test_the_default_follows_the_norm_and_a_stated_budget_does_not():
    assert VisionSettings(data="digits").eps == 8 / 255
    assert VisionSettings(data="digits", norm="l2").eps == 0.5
    assert replace(VisionSettings(data="digits"), norm="l2").eps == 0.5
    stated = VisionSettings(data="digits", norm="l2", eps=8 / 255)
    assert stated.eps == 8 / 255
    assert "--eps 8/255" in command_for(stated)


def test_train_audit_and_evaluate(command, tmp_path):
    run = tmp_path / "run"
    command(f"train vision {TINY} --norm l2 --out", run)
    assert json.loads((run / "metrics.json").read_text())["eps"] == 0.5

    printed = command("evaluate --attack fgsm --norm linf", run)
    assert "8/255" in printed

    settings = VisionSettings(data="digits", model=str(run), norm="l2", test_size=10, attack="fgsm", curve=False)
    assert sparring.audit(replace(settings, out=tmp_path / "audit")).metrics["eps"] == 0.5


def test_a_run_of_the_first_format_resumes_at_the_default_of_its_day(command, tmp_path):
    run = tmp_path / "run"
    command(f"train vision {TINY} --norm l2 --eps 8/255 --out", run)
    with pytest.raises(sparring.UsageError, match="--eps was"):
        sparring.train(replace(sparring.Run(run).settings, eps=VisionSettings.eps, resume=True))

    config = json.loads((run / "config.json").read_text())
    del config["pinned"]
    (run / "config.json").write_text(json.dumps(config | {"format_version": 1}))
    (run / "metrics.json").unlink()
    command(f"train vision {TINY} --norm l2 --resume --out", run)
    assert sparring.Run(run).metrics["eps"] == 8 / 255
