"""Wherever the disk fills up, the command ends in a message, and the folder agrees with itself."""

import errno
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparring
from sparring_tabular import TableSettings

resource = pytest.importorskip("resource")
TRAIN = "train tabular --data rows.csv --method standard --no-curve --trees 30 --out run --model"


@pytest.fixture(autouse=True)
def _rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)).round(2), columns=["a", "b"])
    frame.assign(label=(frame["a"] > frame["b"]).astype(int)).to_csv("rows.csv", index=False)


@contextmanager
def full_at(name, monkeypatch):
    """The disk has no room for the file of that name."""
    opened = Path.open

    def limited(path, *arguments, **options):
        if path.name == f"{name}.partial":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", limited)
        yield


@contextmanager
def files_of_at_most(size):
    """This reaches the libraries' own writers too."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def contents(run):
    return {path.name: path.read_bytes() for path in run.folder.iterdir() if path.suffix in (".json", ".html", ".csv")}


@pytest.mark.parametrize("later", ["audit", "evaluate"])
def test_the_figures_are_all_old_or_all_new_and_never_beside_an_old_report(later, monkeypatch):
    quick = {"data": "rows.csv", "curve": False, "attack": "fgsm", "device": "cpu"}
    run = sparring.train(TableSettings(model="linear", method="standard", epochs=2, out="run", **quick))
    if later == "audit":
        run = sparring.audit(TableSettings(model="run", out="audit", **quick))

    def again():
        if later == "audit":
            sparring.audit(TableSettings(model="run", eps=0.9, overwrite=True, out="audit", **quick))
        else:
            sparring.evaluate_run(run, eps=0.9, attack="fgsm", device="cpu")

    before = contents(run)
    for name in ("evasions.parquet", "metrics.json"):
        with full_at(name, monkeypatch), pytest.raises(OSError, match="No space"):
            again()
        assert contents(run) == before
    with full_at("report.html", monkeypatch), pytest.raises(OSError, match="No space"):
        again()
    assert run.examples.verdict.isin(["proved", "unknown"]).mean() == run.metrics["robust_accuracy"]
    assert run.metrics["eps"] == 0.9
    assert contents(run).keys() == {"config.json", "examples.csv", "exhibits.json", "metrics.json"}
    assert list(run.folder.glob("*.partial")) == []
    assert "0.9 standard deviations" in sparring.write_report([run]).read_text(encoding="utf-8")


@pytest.mark.parametrize("model", ["xgboost", "lightgbm"])
def test_trees_that_do_not_fit_on_the_disk_give_a_message_and_resume(model, command, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a .pyc file that is cut short.
    with files_of_at_most(8000):
        printed = command(TRAIN, model, status=1)
    assert "Traceback" not in printed
    assert sorted(path.name for path in sparring.Run("run").folder.glob("[!.]*")) == ["config.json", "seen.safetensors"]
    command(TRAIN, model, "--resume")
    assert sparring.Run("run").metrics["clean_accuracy"] > 0.8
