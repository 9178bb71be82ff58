"""Sparring replaces only what it wrote, and rebuilds what it can."""

import json
import shutil

import pytest

import sparring
from sparring import UsageError
from sparring.studies import Results
from sparring_nlp import TextSettings

LINE = "tabular --data breast-cancer --epochs 2 --model linear --attack fgsm --no-curve"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {folder / name: text.encode() for name, text in files.items()}


@pytest.mark.parametrize(
    "config", ['// mine\n{"lr": 1}', '{"format_version": 1, "task": "x"}', '["format_version"]', ""]
)
def test_someone_elses_folder_is_never_cleared(config, command, tmp_path):
    own = write(tmp_path, {"config.json": config, "model/model.safetensors": "x", "checkpoint/state.safetensors": "x"})
    assert "not a run's" in command(f"train {LINE} --overwrite --out", tmp_path, status=2)
    assert contents(tmp_path) == own


def test_a_users_files_inside_a_run_survive_it(command, tmp_path):
    command(f"train {LINE} --out", tmp_path)
    own = write(
        tmp_path, dict.fromkeys(["model/model.onnx", "logs/a.log", "checkpoint/mine.ckpt", "policies/a.txt"], "x")
    )
    (tmp_path / "config.json").write_text("{")  # Its checkpoint still shows whose folder this is.
    command(f"train {LINE} --epochs 1 --overwrite --out", tmp_path)
    own |= write(tmp_path, {"model/tokenizer.json": "x"})  # A table run has none, so this is the user's.
    command(f"train {LINE} --epochs 1 --overwrite --out", tmp_path)
    assert own.items() <= contents(tmp_path).items()
    assert len(sparring.Run(tmp_path).history) == 1


def test_pages_and_tables_replace_only_their_own_kind(command, tmp_path):
    command(f"train {LINE} --out", run := tmp_path / "run")
    own = write(tmp_path, {"index.html": "<title>Sparring</title>", "report.html": "mine", "results.md": "# Mine"})
    own |= write(tmp_path, {"rows.csv": "a\n1\n", "checked.csv": "prediction,probability_a,probability_b,my_notes\n"})
    for words in (
        ["report", run, "--out", tmp_path / "index.html"],
        [f"sweep {LINE} --out", tmp_path],
        ["demo --out", tmp_path],
        ["predict", run, tmp_path / "rows.csv", "--out", tmp_path / "checked.csv"],
    ):
        assert "exists, and does not hold" in command(*words, status=2)
    with pytest.raises(UsageError, match=r"results\.md exists"):
        Results(tmp_path, "A study")
    assert own.items() <= contents(tmp_path).items()
    assert len(list(tmp_path.iterdir())) == len(own) + 1
    for _ in range(2):
        command("report", run, "--out", tmp_path / "new.html")
        (results := Results(tmp_path / "study", "A study")).picture("Figure", "aGk=")
        results.write()


@pytest.mark.parametrize("name", ["metrics.json", "model", "last/model.safetensors", "model/model.json"])
def test_resuming_rebuilds_a_finished_runs_damaged_files(name, command, tmp_path):
    command(f"train {LINE} --out", tmp_path)
    metrics, weights = sparring.Run(tmp_path).metrics, sparring.load(tmp_path).network_[0].weight
    shutil.rmtree(tmp_path / name) if name == "model" else (tmp_path / name).write_bytes(
        (tmp_path / name).read_bytes()[:99]
    )
    printed = command(f"train {LINE} --resume --out", tmp_path)
    assert name in printed
    assert "Rebuilding" in printed
    assert sparring.Run(tmp_path).metrics == metrics
    assert sparring.load(tmp_path).network_[0].weight.equal(weights)
    shutil.rmtree(tmp_path / "checkpoint")
    (tmp_path / "metrics.json").write_text(json.dumps(metrics)[:99])
    assert "no checkpoint to rebuild" in command(f"train {LINE} --resume --out", tmp_path, status=2)


def test_a_text_runs_weights(tiny_text_model, reviews, tmp_path, request):
    quick = {"data": reviews, "epochs": 1, "train_size": 40, "attack": "fgsm", "curve": False, "out": tmp_path / "new"}
    new = sparring.train(TextSettings(model=tiny_text_model(), **quick)).folder
    with pytest.raises(UsageError, match="would delete"):
        sparring.train(TextSettings(model=new / "model", overwrite=True, **quick))
    old = shutil.copytree(request.path.parent / "fixtures/format-1/nlp/finished", tmp_path / "old")
    for path in (folder / "model/model.safetensors" for folder in (new, old)):
        path.write_bytes(path.read_bytes()[:-64] + bytes(64))
        with pytest.raises(UsageError, match=r"model\.safetensors is damaged"):
            sparring.load(path.parents[1])
