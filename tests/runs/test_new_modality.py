"""A modality from another package, written on `Task` as the docs describe, gets all that a run offers."""

from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd
import pytest
import safetensors.torch
import torch

import sparring
from sparring.storage import folder as run_folders

CLASSES = ["low", "high"]


@dataclass(frozen=True, kw_only=True)
class SignalSettings(sparring.Settings):
    """Sums of four readings."""

    task_name: ClassVar = "signals"
    task_path: ClassVar = f"{__name__}:SignalTask"


class SignalAdapter(sparring.Adapter):
    def domain(self, batch):
        return sparring.Domain(batch.inputs["signal"])

    def forward(self, batch, delta=None):
        return self.model(batch.inputs["signal"] + (0 if delta is None else delta))


def signals(count, seed):
    readings = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return sparring.TensorExamples({"signal": readings}, (readings.sum(1) > 0).long())


class SignalTask(sparring.Task):
    def __init__(self, settings, *, saved=None, model=None):
        super().__init__(settings)
        self.classes = CLASSES
        self.adapter = SignalAdapter(torch.nn.Linear(4, 2))
        self.tests = {"test": signals(200, 0), "other": signals(50, 3)}
        self.notes.append("The signals are made up.")
        if saved is None:
            self.train = signals(256, 1)
            self.validation = signals(64, 2)
        else:
            self.restore(saved)

    def threat(self, eps):
        return [f"Each reading moves by {eps}."]

    def save(self, folder):
        safetensors.torch.save_model(self.adapter.model, folder / "model.safetensors")

    @classmethod
    def load(cls, folder, model):
        network = torch.nn.Linear(4, 2)
        safetensors.torch.load_model(network, folder / "model.safetensors")
        return network

    @classmethod
    def predict(cls, folder, source, layout, model):
        logits = cls.load(folder, model)(torch.tensor(pd.read_csv(source).to_numpy(), dtype=torch.float32))
        return pd.DataFrame({"prediction": [CLASSES[label] for label in logits.argmax(1)]})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folders, "settings_class", {"signals": SignalSettings}.get)  # In place of an entry point.
    settings = SignalSettings(data="sums", eps=0.1, epochs=3, batch_size=32, curve=False, device="cpu")
    return sparring.train(replace(settings, out=tmp_path / "run"))


def exact_robust_accuracy(network, eps, boundary=0.0):
    """An L∞ attack takes ε‖w‖₁ from a linear model's margin."""
    test = signals(200, 0)
    logits = network(test.tensors["signal"])
    margins = (logits[:, 1] - logits[:, 0] - boundary) * (2 * test.labels - 1)
    return (margins > eps * (network.weight[1] - network.weight[0]).abs().sum()).double().mean().item()


def test_it_trains_and_reports_the_true_figure(run):
    assert run.metrics["robust_accuracy"] == pytest.approx(exact_robust_accuracy(sparring.load(run), 0.1))
    assert run.metrics["other_tests"]["other"]["examples"] == 50
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert "Each reading moves by 0.1." in page
    assert "The signals are made up." in page


def test_it_is_attacked_again_at_another_budget_and_threshold(run):
    metrics = sparring.evaluate_run(run, eps=0.3, threshold=0.8, device="cpu")
    boundary = torch.tensor(0.8).logit().item()
    assert metrics["robust_accuracy"] == pytest.approx(exact_robust_accuracy(sparring.load(run), 0.3, boundary))
    with pytest.raises(sparring.UsageError, match="--edits does not apply to a signals run"):
        sparring.evaluate_run(run, edits=1)


def test_it_predicts_and_rebuilds_a_lost_model(run, tmp_path):
    (run.folder / "model" / "model.safetensors").unlink()
    sparring.train(replace(run.settings, resume=True, device="cpu"))
    pd.DataFrame([[2.0] * 4, [-2.0] * 4]).to_csv(tmp_path / "new.csv", index=False)
    assert sparring.predict(run, tmp_path / "new.csv")["prediction"].tolist() == ["high", "low"]
