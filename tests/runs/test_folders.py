"""What a run folder holds, who may write to it, and what later commands make of it."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import safetensors

import sparring
from sparring.runs.locking import locked

LINE = "train tabular --data breast-cancer --epochs 5 --hidden 16 --lr 0.01"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    from sparring.cli.main import main

    folder = tmp_path_factory.mktemp("runs") / "first"
    main([*LINE.split(), "--out", str(folder)])
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "first"))


def test_a_run_holds_data_only_and_the_promised_figures(run):
    files = {path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()}
    assert {"config.json", "history.jsonl", "model/model.safetensors", "last/model.safetensors", "report.html"} <= files
    data_only = {".json", ".jsonl", ".safetensors", ".html", ".csv", ".parquet", ".sha256"}
    assert {Path(name).suffix for name in files - {".lock"}} == data_only
    assert all(safetensors.safe_open(path, "np").keys() for path in run.rglob("*.safetensors"))
    metrics, history = sparring.Run(run).metrics, sparring.Run(run).history
    assert (metrics["examples"], metrics["eps"], metrics["norm"]) == (114, 0.2, "linf")
    assert (
        metrics["robust_accuracy"]
        == metrics["attacks"]["auto"]
        <= metrics["attacks"]["pgd"]
        < metrics["clean_accuracy"]
    )
    assert history[metrics["epoch"] - 1]["val_robust_accuracy"] == max(
        line["val_robust_accuracy"] for line in history[1:]
    )


def test_the_report_stands_alone_and_its_command_reproduces_the_run(run, command, tmp_path):
    page = (run / "report.html").read_text()
    assert not re.search(r"(src|href)=\"(?!data:|#)|<script", page) and page.index("Robust accuracy") < page.index(
        "<img"
    )
    command("", *shlex.split(re.search("<pre>sparring (.*) --out", page)[1]), "--out", tmp_path / "again")
    assert sparring.Run(tmp_path / "again").metrics == sparring.Run(run).metrics


def test_nothing_is_overwritten_unasked(run, command, tmp_path):
    (run / "notes.txt").write_text("mine")
    assert "--resume" in command(LINE, "--out", run, status=2)
    assert "Unknown column" in command(LINE, "--overwrite", "--immutable", "nope", "--out", run, status=2)
    assert "not a run's" in command(LINE, "--overwrite", "--out", tmp_path, status=2)
    with locked(run):
        for words in (f"{LINE} --resume --out", f"{LINE} --overwrite --out", "evaluate"):
            assert "Another process" in command(words, run, status=2)
    assert len(sparring.Run(run).history) == 5
    command(LINE, "--epochs", 2, "--overwrite", "--out", run)
    assert len(sparring.Run(run).history) == 2 and (run / "notes.txt").read_text() == "mine"


def test_a_weaker_attack_never_raises_the_figure_and_none_is_lost(run, command):
    first = sparring.Run(run).metrics
    command("evaluate --attack fgsm --eps 0.05", run)
    other = sparring.Run(run).metrics
    assert (
        other["eps"] == 0.05
        and other["robust_accuracy"] > first["robust_accuracy"]
        and list(other["attacks"]) == ["fgsm"]
    )
    assert [warning["code"] for warning in other["warnings"]] == ["weak-attack"]
    command("evaluate --attack fgsm", run)
    again = sparring.Run(run).metrics
    assert again["robust_accuracy"] == first["robust_accuracy"] and list(again["attacks"]) == ["pgd", "auto", "fgsm"]
    assert not again["warnings"] and [each["eps"] for each in again["earlier"]] == [0.05]


def test_a_comparison_says_what_differs(run, finished, command, tmp_path):
    page = tmp_path / "both.html"
    assert "Warning:" not in command("report", run, finished, "--out", page)
    assert "All share" in page.read_text()
    command("evaluate --eps 0.1 --test-size 50 --attack pgd", run)
    printed = command("report", run, finished, "--out", page)
    assert all(
        f"The {what} differ" in text
        for what in ("threat models", "test sets", "attacks")
        for text in (printed, page.read_text())
    )


@pytest.mark.parametrize(
    "name", ["config.json", "model/model.json", "model/model.safetensors", "checkpoint/state.safetensors"]
)
@pytest.mark.parametrize("harm", [lambda content: content[:-20], lambda content: content[:-5] + b"\xff" + content[-4:]])
def test_a_damaged_file_is_named(name, harm, run, command):
    (run / name).write_bytes(harm((run / name).read_bytes()))
    if name.startswith("checkpoint"):
        (run / "metrics.json").unlink()
    printed = command(f"{LINE} --resume --out" if name.startswith("checkpoint") else "evaluate", run, status=2)
    assert f"{name} is damaged" in printed


def test_a_newer_format_is_named(run):
    (run / "config.json").write_text(json.dumps(sparring.Run(run).config | {"format_version": 99}))
    with pytest.raises(sparring.UsageError, match=r"config\.json has format_version 99, from a newer"):
        sparring.load(run)


def test_a_sweep_skips_what_is_finished(command, tmp_path):
    line = f"{LINE.replace('train', 'sweep')} --no-curve --attack fgsm --test-eps 0.3 --out {tmp_path}"
    line += " --eps-values 0.1 0.2"
    command(line)
    printed = command(line, "--seeds", 0, 1)
    assert printed.count("nothing to do") == 2 and len(list(tmp_path.glob("*/metrics.json"))) == 4 and "±" in printed
    assert "one threat model, 30 columns by 0.3 standard deviations" in (tmp_path / "report.html").read_text()


def test_tensorboard_gets_each_epoch(command, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    command(LINE, "--trackers", "tensorboard", "--attack", "fgsm", "--out", tmp_path)
    events = EventAccumulator(str(tmp_path / "logs/sparring")).Reload().Scalars("train_loss")
    assert [event.value for event in events] == pytest.approx(
        [line["train_loss"] for line in sparring.Run(tmp_path).history]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Available subcommands: demo, audit, harden, train"),
        ("train audio --data x", "nlp, tabular, vision"),
        ("train vision --data cifar11", "Did you mean 'cifar10'"),
        ("train vision --data cifar10 --eps 8", "8/255"),
        ("train vision --data cifar10 --step-size 2", "2/255"),
        ("train vision --data cifar10 --eps 8/0", "8/255"),
        ("train vision --data digits --model wrn-33-2", "10, 16, 22"),
        ("train vision --data digits --model resnet9000", "Unknown model"),
        ("train vision --data digits --method magic", "Unknown method"),
        ("train vision --data digits --method cat --eps 0", "--eps above 0"),
        ("train vision --data digits --epochs 0", "--epochs"),
        ("train vision --data digits --preset slow", "fast"),
        ("train nlp --data stsb", "only classification"),
        ("train nlp --data missing.csv", "no file missing.csv"),
        ("train tabular --data breast-cancer --warmup-epochs 20", "leaves none"),
        ("train tabular --data breast-cancer --attack autoattack", "only images"),
        ("train tabular --data breast-cancer --budgets radius", "COLUMN=AMOUNT"),
        ("train tabular --data breast-cancer --trackers board", "tensorboard"),
        ("train tabular --data breast-cancer --accumulate 500", "--batch-size"),
        ("evaluate nowhere", "no run folder"),
        ("report .", "not a run folder"),
    ],
)
def test_a_mistake_exits_with_status_2_and_writes_nothing(line, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command(line, status=2) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["vision", "nlp", "tabular"])
def test_every_flag_has_help(task):
    from dataclasses import fields

    from sparring.cli.parsing import _help
    from sparring.core.registry import settings_class

    kind = settings_class(task)
    assert all(_help(kind, option.name) for option in fields(kind))
