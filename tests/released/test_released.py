"""Programs written against a release, and what they stored, keep working. No file here is ever regenerated."""

import json
import pickle
import shutil
from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.base import clone

import sparring
from released import interface

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("*.json"))
Argument = namedtuple("Argument", "name kind default")

# What was broken on purpose. Each has its upgrade step in CHANGELOG.md.
REMOVED = {"sparring.Bout"}
RENAMED_ARGUMENTS = {"bout": "step"}
NEW_DEFAULTS = {("sparring_nlp.TextSettings", "max_length")}


def breaks(old, new, new_defaults=()):
    """The released arguments that a caller can no longer pass as before, and new ones that they would have to pass."""
    old = [Argument(*each.split(maxsplit=2)) for each in old]
    old = [each._replace(name=RENAMED_ARGUMENTS.get(each.name, each.name)) for each in old]
    new = {each.split()[0]: Argument(*each.split(maxsplit=2)) for each in new}
    broken = []
    for position, before in enumerate(old):
        now = new.get(before.name)
        if now is None or now.kind != before.kind:
            broken.append(f"{before.name} is gone")
        elif before.kind == "POSITIONAL_OR_KEYWORD" and list(new).index(before.name) != position:
            broken.append(f"{before.name} has moved")
        elif before.default not in ("required", now.default) and before.name not in new_defaults:
            broken.append(f"{before.name} has another default")
    added = [each for name, each in new.items() if name not in {before.name for before in old}]
    return broken + [
        f"{each.name} is needed" for each in added if each.default == "required" and "VAR" not in each.kind
    ]


A, B = "a POSITIONAL_OR_KEYWORD required", "b POSITIONAL_OR_KEYWORD 1"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (["a POSITIONAL_OR_KEYWORD None", B, "c KEYWORD_ONLY 0"], []),
        ([A], ["b is gone"]),
        ([B, A], ["a has moved", "b has moved"]),
        ([A, "b POSITIONAL_OR_KEYWORD 2"], ["b has another default"]),
        ([A, B, "c KEYWORD_ONLY required"], ["c is needed"]),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert breaks([A, B], new) == expected


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_documented_names_and_arguments(release):
    released = json.loads(release.read_text())["names"]
    names = interface.names()
    assert released.keys() - names.keys() - REMOVED == set()
    broken = {}
    for name, old in released.items():
        new_defaults = [argument for owner, argument in NEW_DEFAULTS if owner == name]
        if old is not None and (found := breaks(old, names[name], new_defaults)):
            broken[name] = found
    assert broken == {}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_documented_flags(release):
    released = json.loads(release.read_text())["flags"]
    flags = interface.flags()
    assert {line: lost for line, old in released.items() if (lost := {*old} - {*flags[line]})} == {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_estimator():
    model, rows = pickle.loads((HERE / "estimator.pickle").read_bytes()), pd.read_csv(HERE / "estimator.csv")
    assert model.predict_proba(rows)[:, 0] == pytest.approx(rows["fraud"], abs=1e-5)
    assert model.evaluate(rows, rows["y"]).robust.tolist() == rows["robust"].tolist()
    assert clone(model).method == sparring.TRADES(beta=2)


@pytest.mark.parametrize("name", ["cells", "spill", "sheet", "head"])
def test_a_run_stopped_before_its_data_was_read_otherwise_resumes(name, tmp_path):
    """Each has a file, or a checkpoint, that a new run takes in another way."""
    folder = shutil.copytree(HERE / "stopped" / name, tmp_path / name)
    run = sparring.Run(folder / "run")
    paths = {
        key: value.replace("/data", str(folder)) for key in ("data", "model") if (value := getattr(run.settings, key))
    }
    settings, config = replace(run.settings, **paths, device="cpu"), run.config
    sparring.train(replace(settings, resume=True))
    assert len(run.history) == 2 and {each["name"] for each in run.metrics["per_class"]} <= {*config["classes"]}
    try:
        fresh = sparring.train(replace(settings, out=tmp_path / "new")).config
    except sparring.UsageError as error:
        assert name in ("cells", "spill"), error
    else:
        assert (fresh["data"], fresh["classes"]) != (config["data"], config["classes"])
