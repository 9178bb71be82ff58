"""Programs written against a release, and what they stored, keep working. No file here is ever regenerated."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.base import clone

import sparring
from released import interface

HERE = Path(__file__).parent
# Defaults that are now None, which stands for the released value in every call that the release accepts.
NOW_NONE = {"max_length KEYWORD_ONLY 128"}


def breaks(old, new):
    """The released arguments that a caller can no longer pass as before, and new ones that they would have to pass."""
    positional = [each for each in old if "POSITIONAL_OR" in each]
    gone = [each for each in old if each not in new and not relaxed(each, new)]
    moved = [a for a, b in zip(positional, new, strict=False) if a.split()[0] != b.split()[0]]
    return gone + moved + [each for each in new if each not in old and each.endswith("required") and "VAR_" not in each]


def relaxed(argument, new):
    may_change = argument.endswith("required") or argument in NOW_NONE
    return may_change and any(each.split()[:2] == argument.split()[:2] for each in new)


def test_what_counts_as_a_break():
    a, b = "a POSITIONAL_OR_KEYWORD required", "b POSITIONAL_OR_KEYWORD 1"
    assert not breaks([a, b], [a.replace("required", "None"), b, "c KEYWORD_ONLY 0"])
    assert all(breaks([a, b], new) for new in ([a], [b, a], [a, b[:-1] + "2"], [a, b, "c KEYWORD_ONLY required"]))


@pytest.mark.parametrize("release", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_released_names_arguments_and_flags(release):
    released, names, flags = json.loads(release.read_text()), interface.names(), interface.flags()
    assert [name for name in released["names"] if name not in names] == []
    assert {name: found for name, old in released["names"].items() if (found := breaks(old, names[name]))} == {}
    assert {line: lost for line, old in released["flags"].items() if (lost := {*old} - {*flags[line]})} == {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_estimator():
    model, rows = pickle.loads((HERE / "estimator.pickle").read_bytes()), pd.read_csv(HERE / "estimator.csv")
    assert model.predict_proba(rows)[:, 0] == pytest.approx(rows["fraud"], abs=1e-5)
    assert model.evaluate(rows, rows["y"]).robust.tolist() == rows["robust"].tolist()
    assert model._present_threat()[0] is model.threat_ and clone(model).method == sparring.TRADES(beta=2)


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
