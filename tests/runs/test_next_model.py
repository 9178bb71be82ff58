"""Evidence that meets the next model, or the test file after it has grown."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import sparring
from sparring.core.errors import UsageError

AUDIT = "audit tabular --no-curve --reference rows.csv --mutable a --eps 0.5 --overwrite --model"


@pytest.fixture
def rows(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)).round(2), columns=["a", "b", "c"])
    frame["label"] = (frame.a + frame.c > 0).astype(int)
    frame = pd.concat([frame, frame[:15]], ignore_index=True)
    frame.to_csv("rows.csv", index=False)
    for name, columns in {"old": ["a", "b"], "new": ["c", "b", "a"]}.items():
        joblib.dump(GaussianNB().fit(frame[columns], frame.label), f"{name}.joblib")
    command(AUDIT, "old.joblib", "--data", "rows.csv", "--out", "old")
    return frame


def test_every_copy_of_a_broken_example_falls_to_one_query_of_a_replay(rows, command):
    verdicts = sparring.Run("old").examples.verdict
    assert (verdicts[:15] == "broken").any()
    for grown in (pd.concat([rows, rows]), pd.concat([rows, rows])[::-1], rows[29::-1]):
        grown.to_csv("grown.csv", index=False)
        command(f"{AUDIT} old.joblib --data grown.csv --replay old --attack replay --out again")
        again = sparring.Run("again")
        assert again.examples.verdict.tolist() == verdicts[grown.index].tolist()
        assert again.metrics["replay"][0]["tried"] == (verdicts == "broken").sum()
        assert again.metrics["queries"] == max((each == "broken").sum() for each in (verdicts, again.examples.verdict))


def test_models_that_read_other_columns_are_paired_only_on_the_same_rows(rows, command):
    command(f"{AUDIT} new.joblib --data rows.csv --out new")
    old, new = (sparring.Run(name).examples.verdict == "unknown" for name in ("old", "new"))
    pairing = sparring.compare("old", "new")
    assert (pairing.first_wins, pairing.second_wins) == ((old & ~new).sum(), (new & ~old).sum())

    rows.assign(b=rows.b.mask(rows.index == 3, 0.123)).to_csv("changed.csv", index=False)
    command(f"{AUDIT} new.joblib --data changed.csv --out new")
    with pytest.raises(UsageError, match="test sets differ"):
        sparring.compare("old", "new")


def test_a_replay_of_a_run_still_has_the_evasions_that_a_later_question_moved(rows, command):
    train = "train tabular --data rows.csv --test-data rows.csv --model linear --method standard --epochs 8 --lr 0.1"
    command(f"{train} --eps 0.5 --attack fgsm --no-curve --out run")
    figure = sparring.Run("run").metrics["robust_accuracy"]
    command("evaluate run --eps 0.01 --attack fgsm")
    assert sparring.Run("run").metrics["robust_accuracy"] > figure
    command("audit tabular --model run --data rows.csv --eps 0.5 --replay run --attack replay --out again")
    assert sparring.Run("again").metrics["robust_accuracy"] == figure
