"""A run says which cells of its training rows its files hold, and docs/runs.md lists every file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparring
from sparring_tabular import TableSettings


@pytest.mark.parametrize(
    ("flags", "revealed"),
    [({"ignore": ["town"]}, None), ({"ignore": ["town"], "tied": ["birth,zip"]}, "birth"), ({}, "town")],
)
def test_training_cells_are_in_no_file_unless_a_note_names_it(flags, revealed, tmp_path):
    draw = np.random.default_rng(0)
    rows = pd.DataFrame({"birth": draw.integers(19500101, 20000101, 600), "zip": draw.integers(10000, 99999, 600)})
    rows["town"] = [f"Town{number:03}x" for number in draw.integers(0, 120, 600)]
    rows.assign(label=draw.integers(0, 2, 600)).to_csv(tmp_path / "rows.csv", index=False)
    quick = {"model": "linear", "method": "standard", "epochs": 1, "attack": "fgsm", "curve": False, "test_size": 10}
    run = sparring.train(TableSettings(data=tmp_path / "rows.csv", out=tmp_path / "run", **quick, **flags))

    files = [path for path in run.folder.rglob("[!.]*") if path.is_file()]
    column = rows[revealed or "birth"].astype(str).unique()
    telling = {path.name for path in files if sum(cell.encode() in path.read_bytes() for cell in column) > 50}
    notes = [note for note in run.config["notes"] if "model.json" in note]
    assert telling == ({"model.json"} if revealed else set())
    assert [revealed in note for note in notes] == ([True] if revealed else [])

    docs = (Path(__file__).parents[2] / "docs" / "runs.md").read_text(encoding="utf-8")
    listed = re.findall(r"`([^`]+)`", docs.partition("## What the files reveal")[2].partition("\n## ")[0])
    assert {path.relative_to(run.folder).parts[0] for path in files} <= {name.split("/")[0] for name in listed}
