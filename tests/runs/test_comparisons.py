"""A comparison says where attackers differ, wherever its table is shown."""

import json
import shutil
from pathlib import Path

import sparring
from sparring.reports.comparison import mismatches

STORED = Path(__file__).parent / "fixtures" / "format-1" / "audit" / "finished"


def test_threats_with_one_summary_are_told_apart_by_a_column(tmp_path):
    runs = [sparring.Run(shutil.copytree(STORED, tmp_path / name)) for name in ("wide", "narrow")]
    assert mismatches(runs) == []
    path = tmp_path / "narrow" / "metrics.json"
    metrics = json.loads(path.read_bytes())
    metrics["threat"]["table"]["rows"] = [["amount", "±15", "5 to 90 (as seen)", "any"]]
    path.write_text(json.dumps(metrics))
    (sentence,) = mismatches(runs)
    assert sentence.endswith("is amount: ±15, 0 to ∞, any for wide; ±15, 5 to 90 (as seen), any for narrow.")


def test_a_sweep_warns_on_the_terminal_that_its_attackers_differ(command, tmp_path):
    line = "sweep tabular --data breast-cancer --model linear --epochs 1 --test-size 10 --attack fgsm --no-curve"
    assert "Warning: The threat models differ" in command(f"{line} --eps-values 0.1 0.2 --out", tmp_path)
