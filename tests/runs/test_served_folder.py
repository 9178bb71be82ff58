"""The toolkit's part of `export --out FOLDER`, with a model whose probability is its input times a stored factor."""

import runpy
from dataclasses import dataclass

import numpy as np
import pytest

from sparring.core.decision import Decision
from sparring.core.errors import UsageError
from sparring.runs.parts.serving import Probe, Serving
from sparring.runs.serving.folder import export_folder
from sparring.storage.served_folder import check_served_folder, write_served_folder

SCRIPT = """
from pathlib import Path

import numpy as np

from sparring.core.served import ServedModel

HERE = Path(__file__).parent


class Model(ServedModel):
    def __init__(self):
        super().__init__(HERE)

    def predict_proba(self, raw):
        chances = np.array(raw) * float((HERE / "factor.txt").read_text())
        return np.column_stack([1 - chances, chances])
"""


@dataclass
class Store:
    script: str
    factor: str = "0.5"

    def serving(self, folder, network, draft):
        (draft.files / "factor.txt").write_text(self.factor)
        probe = Probe([0.2, 1.0], np.array([[0.9, 0.1], [0.5, 0.5]]))
        return Serving(script=self.script, decision=Decision(["no", "yes"]).at(0.3), probes=[probe])


@pytest.fixture
def script(tmp_path, monkeypatch):
    def written(more=""):
        (tmp_path / "halving.py").write_text(SCRIPT + more)
        monkeypatch.syspath_prepend(tmp_path)
        return "halving"

    return written


def test_the_folder_decides_at_the_threshold_wherever_it_is_moved(script, tmp_path):
    export_folder(Store(script()), tmp_path, None, tmp_path / "served")
    moved = (tmp_path / "served").rename(tmp_path / "moved")
    model = runpy.run_path(moved / "serve.py")["Model"]()
    assert model.predict([0.5, 0.7]) == ["no", "yes"]
    assert (moved / "requirements.txt").read_text() == f"numpy=={np.__version__}\n"


@pytest.mark.parametrize(
    ("more", "factor", "words"),
    [
        ("", "0.6", "differs from the model by 0.1"),
        ("", "nan", "differs from the model by nan"),
        ("import torch", "0.5", "imports torch"),
        ("import sparring_nlp", "0.5", "imports sparring_nlp"),
        ("Model.predict = lambda self, raw: ['no', 'no']", "0.5", "decides otherwise"),
    ],
)
def test_a_folder_that_fails_its_check_is_not_written(script, tmp_path, more, factor, words):
    with pytest.raises(UsageError, match=words):
        export_folder(Store(script(more), factor), tmp_path, None, tmp_path / "served")
    assert not (tmp_path / "served").exists()


def visible(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".sparring" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_later_export_replaces_only_what_an_earlier_one_left(tmp_path):
    write_served_folder(tmp_path, {"serve.py": b"old", "old/a.py": b"a", "edited.txt": b"ours"})
    (tmp_path / "Dockerfile").write_text("mine")
    (tmp_path / "edited.txt").write_text("now mine")
    write_served_folder(tmp_path, {"serve.py": b"new"})
    assert visible(tmp_path) == {"serve.py": "new", "Dockerfile": "mine", "edited.txt": "now mine"}
    assert not (tmp_path / "old").exists()


@pytest.mark.parametrize("name", ["serve.py", "requirements.txt"])
def test_a_users_file_stops_the_whole_export(tmp_path, name):
    write_served_folder(tmp_path, {"serve.py": b"old", "model.onnx": b"old"})
    (tmp_path / name).write_text("mine")
    before = visible(tmp_path)
    with pytest.raises(UsageError, match=name):
        write_served_folder(tmp_path, dict.fromkeys(["model.onnx", "serve.py", "requirements.txt"], b"new"))
    assert visible(tmp_path) == before


def test_a_run_and_a_file_are_no_place_for_an_export(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"format_version": 2, "task": "", "settings": {}, "resolved": {}, "data": {}}'
    )
    for out in (tmp_path, tmp_path / "model", tmp_path / "config.json", tmp_path / "config.json/inner"):
        with pytest.raises(UsageError, match="Choose another --out"):
            check_served_folder(out, [])
    check_served_folder(tmp_path / "served", [])
