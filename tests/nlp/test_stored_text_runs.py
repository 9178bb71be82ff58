"""Text runs of format 1 keep the attacker and the window that they began with."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd

import sparring
from sparring_nlp import TextSettings

FIXTURES = Path(__file__).parents[1] / "runs" / "fixtures" / "format-1"


def copied(name, run, folder):
    shutil.copytree(FIXTURES / name, folder / name)
    config = folder / name / run / "config.json"
    config.write_text(config.read_text().replace('"/data/', f'"{folder.as_posix()}/'))
    return sparring.Run(config.parent)


def test_a_run_on_edits_keeps_treating_every_script_as_latin(tmp_path):
    run = copied("edits", "finished", tmp_path)
    rows = tmp_path / "chinese.csv"
    pd.DataFrame({"text": ["很好", "很差"], "label": ["like", "dislike"]}).to_csv(rows, index=False)
    old = sparring.evaluate_run(run, test_data=rows, edit_kinds=["typos"])
    settings = TextSettings(model=run.model_folder(), data=rows, edits=1, edit_kinds=["typos"], out=tmp_path / "audit")
    new = sparring.audit(replace(settings, curve=False)).metrics
    assert "no-attack" in [warning["code"] for warning in old["warnings"]]
    assert "no-attack" not in [warning["code"] for warning in new["warnings"]]
    assert "words" in new["threat"]["identity"].keys() - old["threat"]["identity"].keys()


def test_the_same_command_resumes_a_run_with_the_window_that_was_the_default(tmp_path):
    run = copied("nlp", "stopped", tmp_path)
    sparring.train(replace(run.settings, max_length=TextSettings.max_length, resume=True))
    assert run.config["pinned"]["max_length"] == 128
    saved = json.loads((run.model_folder() / "sparring.json").read_bytes())
    assert saved["max_length"] == json.loads((FIXTURES / "nlp/finished/model/sparring.json").read_bytes())["max_length"]
