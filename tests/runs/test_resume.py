"""A stopped run continues to the very weights of one that was never stopped."""

import errno
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import sparring
from sparring import UsageError
from sparring.storage import writing as storage
from sparring.storage.folder import command_for
from sparring.storage.tensors import load_state
from sparring.training.loop import Loop
from sparring_nlp import TextSettings
from sparring_tabular import TableSettings
from sparring_vision import VisionSettings

HARD = {"method": "a3t+", "swa": 0.9, "awp": 0.005, "steps": 2, "attack": "fgsm", "curve": False, "test_size": 10}
HARD |= {"epochs": 2, "train_size": 88, "batch_size": 16, "schedule": "step", "checkpoint_minutes": 0, "device": "cpu"}
KILL = Path(__file__).parents[2] / "benchmarks" / "kill.py"


@pytest.fixture
def settings_for(tiny_text_model, reviews, tmp_path):
    def make(task, **changes):
        common = HARD | {"out": tmp_path / "run"} | changes
        if task == "vision":
            aroid = {"augment": "aroid", "aroid_every": 2, "aroid_trajectories": 2}
            return VisionSettings(data="digits", model="small-cnn", eps=0.1, **aroid, **common)
        if task == "nlp":
            return TextSettings(data=str(reviews), model=str(tiny_text_model("deberta")), freeze_layers=1, **common)
        if task == "edits":
            common |= {"method": "a3t", "attack": "auto", "edits": 2}
            return TextSettings(data=str(reviews), model=str(tiny_text_model()), **common)
        return TableSettings(data="breast-cancer", **common)

    return make


def outcome(folder):
    """Everything that a run computed: weights, optimiser, radii, average, policy, history and figures."""
    state = load_state(folder / "checkpoint/state.safetensors")
    history = [line | {"seconds": 0} for line in sparring.Run(folder).history]
    tensors = {"best": state["extra"]["best_weights"], "loop": state["loop"]}
    models = [load_state(folder / name / "model.safetensors") for name in ("model", "last")]
    return tensors, history, sparring.Run(folder).metrics, models


def assert_same(first, second):
    first, second = outcome(first), outcome(second)
    torch.testing.assert_close((first[0], first[3]), (second[0], second[3]), rtol=0, atol=0)
    assert first[1:3] == second[1:3]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("task", ["vision", "nlp", "edits", "tabular"])
def test_dying_before_any_write_loses_nothing(task, settings_for, tmp_path, monkeypatch):
    settings = settings_for(task)
    sparring.train(replace(settings, out=tmp_path / "whole"))
    real, writes, deaths = os.fsync, [], 0

    def dying(file):  # Each life ends in the middle of a write, and lives are of different lengths.
        writes.append(file)
        if len(writes) > 1 + deaths:
            raise Killed
        real(file)

    monkeypatch.setattr(storage.os, "fsync", dying)
    while not sparring.Run(settings.out).finished:
        try:
            sparring.train(replace(settings, resume=True))
        except Killed:
            deaths, writes[:] = deaths + 1, []
    assert deaths >= 3
    assert_same(settings.out, tmp_path / "whole")
    assert [line["lr"] for line in sparring.Run(settings.out).history] == pytest.approx([settings.lr, settings.lr / 10])


@pytest.mark.parametrize("task", ["vision", "nlp", "tabular"])
def test_sigkill_at_random_moments(task, settings_for, tmp_path):
    words = command_for(settings_for(task, epochs=3)).split()[1:-2]
    done = subprocess.run(
        [sys.executable, KILL, "--kills", "2", "--out", tmp_path, "--", *words], capture_output=True, text=True
    )
    assert done.returncode == 0 and "2 kills" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_resumes(number, settings_for, tmp_path, monkeypatch, command):
    settings, train_on = settings_for("tabular"), Loop._train_on
    sparring.train(replace(settings, out=tmp_path / "whole"))
    with monkeypatch.context() as patch:
        patch.setattr(
            Loop,
            "_train_on",
            lambda loop, *step: (loop.step == 3 and signal.raise_signal(number), train_on(loop, *step)),
        )
        printed = command(command_for(settings).removeprefix("sparring "), status=128 + number)
    assert load_state(settings.out / "checkpoint/state.safetensors")["loop"]["step"] == 4
    assert "resuming at step 4 of 10" in command(printed.splitlines()[-1].split("sparring ", 1)[1])
    assert_same(settings.out, tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint(settings_for, monkeypatch, command):
    settings, real = settings_for("tabular"), os.fsync
    checkpoint = settings.out / "checkpoint/state.safetensors"

    def full(file):
        if checkpoint.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file)

    monkeypatch.setattr(storage.os, "fsync", full)
    assert "No space left" in command(command_for(settings).removeprefix("sparring "), status=1)
    assert load_state(checkpoint)["loop"]["epoch"] == 1 and not list(settings.out.rglob("*.partial"))


def test_a_loss_that_stays_non_finite_stops_the_run_and_keeps_the_checkpoint(settings_for):
    steps = []

    class Souring(sparring.AT):
        def loss(self, step, delta):
            steps.append(1)
            return super().loss(step, delta) * (1 if len(steps) <= 5 else torch.nan)

    settings = settings_for("tabular", awp=0, epochs=3)
    with pytest.raises(UsageError, match="epoch 2, because the loss stayed non-finite"):
        sparring.train(settings, method=Souring())
    state = load_state(settings.out / "checkpoint/state.safetensors")["loop"]
    assert state["step"] == 5 and all(weight.isfinite().all() for weight in state["model"].values())


def test_what_resume_refuses_and_what_it_lets_be(settings_for):
    settings = settings_for("tabular", resume=True)
    settings.out.mkdir()
    run = sparring.train(settings)
    stamps = {path: path.stat().st_mtime_ns for path in run.folder.rglob("*.*") if path.name != ".lock"}
    sparring.train(settings)
    with pytest.raises(UsageError, match=r"--lr was 0\.001, and is now 0\.5"):
        sparring.train(replace(settings, lr=0.5))
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert json.loads((run.folder / "config.json").read_text())["format_version"] == 2
