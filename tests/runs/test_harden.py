"""What the toolkit does with any task's candidates, on linear models whose figures have a closed form."""

from dataclasses import dataclass, replace
from typing import ClassVar

import pytest
import safetensors.torch
import torch

import sparring
from sparring.adversary.adapter import Adapter
from sparring.core.decision import Decision
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts import kinds, models, splits, threats, trainers
from sparring.runs.parts.trial import Trial
from sparring.storage import folder as run_folders

EPS = 0.3
# The first reading is noisy and far apart. The second is sharp, and within the attacker's reach.
WEIGHTS = {"fragile": [0.2, 5.0], "sturdy": [1.0, 0.0], "worse": [0.0, 5.0]}


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(sparring.Settings):
    candidates: tuple[str, ...] = ()
    bias: float = 0.0
    stand_in: str | None = None

    task_name: ClassVar = "readings"
    task_path: ClassVar = f"{__name__}:KIND"
    harden_path: ClassVar = f"{__name__}:KIND"
    harden_defaults: ClassVar = {"method": "at"}


def readings(count, seed):
    labels = torch.arange(count) % 2
    noise = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    values = (2 * labels[:, None] - 1) * torch.tensor([1.5, 0.2]) + noise * torch.tensor([1.0, 0.05])
    return sparring.TensorExamples({"x": values}, labels)


class ReadingAdapter(Adapter):
    def domain(self, batch):
        return sparring.Domain(batch.inputs["x"])

    def forward(self, batch, delta=None):
        return self.model(batch.inputs["x"] + (0 if delta is None else delta))


class Threat(threats.NetworkThreat):
    def statement(self, eps):
        return ThreatStatement(summary=self.summary(eps), description=["Readings move."])


def snapshot(name, epoch, bias=0.0):
    weights = {"model.weight": torch.tensor([[0.0, 0.0], WEIGHTS[name]]), "model.bias": torch.tensor([0.0, bias])}
    return trainers.Snapshot(epoch, weights)


class Given(trainers.Trainer):
    def plan(self, job, processes, note):
        return trainers.Plan("fp32", None)

    def train(self, job, method, folder, processes):
        settings = job.trial.settings
        candidates = [trainers.Candidate(name, snapshot(name, 1, settings.bias)) for name in settings.candidates]
        clone = settings.stand_in and snapshot(settings.stand_in, 0)
        return trainers.Trained(
            best=candidates[0].snapshot,
            last=candidates[0].snapshot,
            before=snapshot(settings.model, 0),
            candidates=candidates,
            stand_in=clone and trainers.StandIn(clone, lambda: clone),
        )


class Store(models.ModelStore):
    def load(self, folder, network):
        return safetensors.torch.load_file(folder / "model.safetensors")["weight"][1].tolist()

    def predict(self, folder, source, layout, network):
        raise NotImplementedError


def start(opening):
    adapter = ReadingAdapter(torch.nn.Linear(2, 2))
    trial = Trial(
        settings=opening.settings,
        tests=splits.TestSplits({"test": readings(200, 0)}),
        model=models.TrainedNetwork(
            adapter, lambda folder: safetensors.torch.save_model(adapter.model, folder / "model.safetensors")
        ),
        threat=Threat(adapter, "linf"),
        decision=Decision(["low", "high"]),
    )
    return trainers.Job(trial, splits.TrainingSplits(readings(10, 1), readings(100, 2)), Given())


KIND = kinds.TaskKind(start=start, reopen=None, store=Store(), has_checkpoints=False)


@pytest.fixture
def harden(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folders, "settings_class", {"readings": ReadingSettings}.get)  # In place of an entry point.
    usual = ReadingSettings(data="readings", eps=EPS, attack="pgd", curve=False, device="cpu", out=tmp_path / "run")
    return lambda **changes: sparring.harden(replace(usual, **changes))


def test_before_is_the_original_at_the_results_false_positives(harden):
    run = harden(model="fragile", candidates=("worse", "sturdy"), bias=0.5)
    assert run.metrics["hardening"]["chosen"] == "sturdy"
    test = readings(200, 0)
    values = test.tensors["x"]
    false_positives = int((values[test.labels == 0, 0] + 0.5 > 0).sum())
    weights = torch.tensor(WEIGHTS["fragile"])
    cutoff = (values[test.labels == 0] @ weights).sort(descending=True).values[false_positives]
    still_caught = int((values[test.labels == 1] @ weights - EPS * weights.sum() > cutoff).sum())
    before = run.metrics["before"]["detection"]
    assert before["false_positives"] == run.metrics["detection"]["false_positives"] == false_positives
    assert before["still_caught"] == still_caught
    assert "Before and after" in (run.folder / "report.html").read_text(encoding="utf-8")
    assert run.command.startswith("sparring harden readings --data readings --model fragile --eps 0.3")


@pytest.mark.parametrize(
    "changes",
    [
        {"candidates": ("fragile", "sturdy")},
        {"candidates": ("sturdy",), "bias": 1.0},  # It catches more, and only by flagging more.
        {"candidates": ("sturdy",), "stand_in": "fragile"},  # The original's clone is not as robust as it is.
    ],
)
def test_an_original_that_nothing_beats_is_kept(harden, changes, capsys):
    run = harden(model="sturdy", **changes)
    assert run.metrics["hardening"]["kept_original"]
    assert "keeps the original" in " ".join("".join(capsys.readouterr()).split())
    assert sparring.load(run) == WEIGHTS["sturdy"]
    assert run.metrics["before"]["detection"] == run.metrics["detection"]


def test_a_candidate_that_flags_too_much_is_tried_at_the_originals_false_positives(harden):
    run = harden(model="fragile", candidates=("sturdy",), bias=9.0)
    assert run.metrics["hardening"]["chosen"] == "sturdy, at the original's false positives"
    validation = readings(100, 2)
    highest_negative = validation.tensors["x"][validation.labels == 0, 0].max()
    assert run.metrics["detection"]["threshold"] == pytest.approx((highest_negative + 9).sigmoid().item(), abs=1e-6)


def test_training_refuses_what_is_for_hardening():
    with pytest.raises(sparring.UsageError, match="--validation-data is for sparring harden"):
        sparring.train(ReadingSettings(data="readings", validation_data="held.csv"))


def test_the_test_examples_cannot_choose_the_result(harden, tmp_path):
    for name in ("test.csv", "copy.csv"):
        (tmp_path / name).write_text("x,label\n1,low\n")
    with pytest.raises(sparring.UsageError, match="same as --test-data"):
        harden(test_data=tmp_path / "test.csv", validation_data=tmp_path / "copy.csv")


def test_a_stated_method_survives_hardenings_default():
    assert ReadingSettings(data="readings").for_hardening().method == "at"
    assert ReadingSettings(data="readings", method="a3t").for_hardening().method == "a3t"
