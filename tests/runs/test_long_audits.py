"""Audits that take long, or whose model is paid by the call: progress, resuming, and the limit on queries."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import sparring
from sparring.core import console
from sparring.core.examples import TensorExamples
from sparring.evaluation.pacing import Pace, portions
from sparring_tabular import evaluate_table

AUDIT = "audit tabular --model service.pkl --data rows.csv --eps 0.5 --no-curve --attacked-class 1 --out"


class Service:
    """A model behind a quota. What changes lies outside its file, as a remote model's does."""

    now = SimpleNamespace()

    def predict_proba(self, rows):
        Service.now.asked += len(rows)
        if Service.now.asked > Service.now.quota:
            raise Service.now.error
        chance = 1 / (1 + np.exp(Service.now.shift - np.asarray(rows).sum(1)))
        return np.column_stack([1 - chance, chance])


def serve(quota=np.inf, error=None, shift=0.0):
    Service.now = SimpleNamespace(asked=0, quota=quota, error=error, shift=shift)
    return Service.now


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(220, 3)).round(3), columns=["a", "b", "c"])
    frame["label"] = (frame.sum(axis=1) > 0).astype(int)
    frame.to_csv("rows.csv", index=False)
    (tmp_path / "service.pkl").write_bytes(pickle.dumps(Service()))
    return frame


def files_of(folder):
    """The report names its own folder."""
    found = [path for path in folder.rglob("*") if path.is_file() and path.name not in ("report.html", ".lock")]
    return {path.relative_to(folder): path.read_bytes() for path in found}


def test_a_stopped_audit_keeps_its_work_and_ends_in_the_same_files(rows, command, tmp_path):
    whole = serve()
    assert f"Attacking: 0 of {rows.label.sum()}" in command(AUDIT, "whole")

    serve(0.8 * whole.asked, RuntimeError("quota exhausted"))
    printed = command(AUDIT, "stopped", status=2)
    assert "quota exhausted" in printed
    assert "the attacker's inputs are not the cause" in printed
    assert "--out stopped --resume" in printed
    assert "is not finished" in command("report stopped", status=2)
    serve(0.3 * whole.asked, KeyboardInterrupt())
    assert "--resume" in command(AUDIT, "stopped", "--resume", status=130)

    serve(shift=0.1)
    assert "the model has changed" in command(AUDIT, "stopped", "--resume", status=2)
    serve()
    assert "--eps was 0.5" in command(AUDIT, "stopped", "--resume", "--eps", 0.4, status=2)
    rows[1:].to_csv("rows.csv", index=False)
    assert "the data has changed" in command(AUDIT, "stopped", "--resume", status=2)
    rows.to_csv("rows.csv", index=False)

    shutil.copytree("stopped", "unasked")
    serve(shift=0.5)
    command(AUDIT, "unasked")  # Without --resume, the work of another model is done again.
    assert sparring.Run("unasked").examples.prediction.eq("1").equals(rows[["a", "b", "c"]].sum(axis=1) > 0.5)

    rest = serve()
    assert "Attacking: 32 of" in command(AUDIT, "stopped", "--resume")
    assert rest.asked < 0.85 * whole.asked
    assert files_of(tmp_path / "stopped") == files_of(tmp_path / "whole")
    assert "nothing to do" in command(AUDIT, "stopped", "--resume")
    serve(shift=0.1)
    assert "the model has changed" in command(AUDIT, "stopped", "--resume", status=2)


def test_the_limit_on_queries_holds_for_the_calls_that_the_model_gets_and_is_disclosed(rows):
    X = rows.drop(columns="label")
    serve()
    free = evaluate_table(Service(), X, rows.label, eps=0.5)
    assert "query-limit" not in [warning.code for warning in free.warnings]
    for limit in (1, 4, 12):
        calls = serve()
        limited = evaluate_table(Service(), X, rows.label, eps=0.5, max_queries=limit)
        assert limited.evidence.queries.max() <= limit
        assert calls.asked <= limited.queries + 5 * len(rows) + 100  # The clean rows, and the checks on the model.
        assert "query-limit" in [warning.code for warning in limited.warnings]
    assert limited.robust_accuracy == free.robust_accuracy  # One sweep finds the worst row of a linear model.


@pytest.mark.parametrize("seed", range(20))
def test_every_example_is_in_one_batch_and_the_attacked_ones_start_small(seed):
    draw = np.random.default_rng(seed)
    count = int(draw.integers(1, 400))
    examples = TensorExamples({}, torch.from_numpy(draw.integers(0, 2, count)))
    examples.lengths = torch.from_numpy(draw.integers(1, 9, count))
    pace = Pace(first=int(draw.integers(1, 20)), most=40, attacked=[None, 1][seed % 2], pads=seed % 4 > 1)
    plan = portions(examples, 64, pace)
    assert torch.cat([each.rows for each in plan]).sort().values.tolist() == list(range(count))
    assert sum(each.attacked for each in plan) == (count if pace.attacked is None else examples.labels.sum())
    assert plan[0].attacked <= 1.5 * pace.first
    assert max(len(each.rows) for each in plan) <= 64


def test_the_estimate_leaves_out_the_start_and_counts_down_within_a_batch(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    estimate = console.Estimate(total=100, done=10)
    for seconds, count in [(50, 10), (20, 20)]:
        clock.now += seconds
        estimate.advance(count)
    clock.now += 5
    assert str(estimate) == "40 of 100 after 0:01:15, about 0:00:55 left"
