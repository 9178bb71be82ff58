"""Which labels are classes, and whether a guessed order of a model's classes is believed."""

import shlex

import numpy as np
import pandas as pd
import pytest

from sparring import Run, UsageError
from sparring.files.classes import check_guessed_order, matched_classes
from sparring.files.labels import labelled_rows


def answers(order, size, accuracy, seed):
    """Labels, and the answers of a model whose output for each class is in `order`."""
    random = np.random.default_rng(seed)
    labels = np.arange(size) % len(order)
    guesses = random.integers(len(order), size=size)
    return labels, np.where(random.random(size) < accuracy, np.array(order)[labels], guesses)


@pytest.mark.parametrize(
    "order", [[1, 0], [1, 2, 0], [1, 0, *range(2, 10)], np.argsort(sorted(range(12), key=str)).tolist()]
)
def test_a_model_that_is_right_in_another_order_is_stopped_with_that_order(order):
    names = [f"class {number}" for number in range(len(order))]
    with pytest.raises(UsageError, match="--classes") as refusal:
        check_guessed_order(*answers(order, 30 * len(order), 0.8, seed=0), names)
    mapping = dict(word.split("=") for word in shlex.split(str(refusal.value).rpartition("--classes")[2]))
    assert matched_classes(names, [str(number) for number in range(len(order))], mapping) == order


@pytest.mark.parametrize(("classes", "size"), [(2, 8), (2, 200), (3, 60), (10, 40), (10, 500), (200, 400)])
@pytest.mark.parametrize("accuracy", [0, 0.3, 0.9])
def test_a_model_that_is_merely_weak_is_measured(classes, size, accuracy):
    for seed in range(10):
        labels, predictions = answers(range(classes), size, accuracy, seed)
        assert check_guessed_order(labels, predictions, list(map(str, range(classes)))) is None


def test_a_model_of_one_answer_is_measured():
    labels = (np.arange(500) < 25).astype(int)
    assert check_guessed_order(labels, np.ones(500, int), ["genuine", "fraud"]) is None


@pytest.mark.parametrize(
    ("counts", "options", "is_class"),
    [
        ({"0": 45, "1": 45, "-1": 10}, {"training": True}, False),
        ({"0": 95, "1": 2, "-1.0": 3}, {"training": True}, False),
        ({"ham": 30, "spam": 30, "-1": 40}, {"training": True}, False),
        ({"0": 30, "1": 30, "-1": 40}, {"classes": ["0", "1"]}, False),
        ({"0": 50, "1": 30, "-1": 20}, {"training": True}, True),
        ({"1": 98, "-1": 2}, {"training": True}, True),
        ({"-2": 30, "0": 30, "1": 30, "-1": 2}, {"training": True}, True),
        ({"1": 50, "-1": 50}, {"classes": ["0", "1"]}, True),
        ({"0": 49, "1": 49, "-1": 2}, {"classes": ["-1", "0", "1"], "training": True}, True),
        ({"0": 49, "1": 49, "-1": 2}, {}, True),
    ],
)
def test_whether_minus_one_is_a_class(counts, options, is_class):
    frame = pd.DataFrame({"label": [name for name, count in counts.items() for _ in range(count)]})
    _, names = labelled_rows(frame, "label", print, **options)
    assert len(names) == (len(frame) if is_class else len(frame) - [*counts.values()][-1])


def test_a_run_leaves_out_the_rows_that_minus_one_marks(command, tmp_path):
    rows = pd.DataFrame({"x": np.linspace(0, 1, 100), "label": [0] * 48 + [-1] * 4 + [1] * 48})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    line = "train tabular --model linear --method standard --epochs 1 --attack fgsm --no-curve --data"
    assert "Left out 4 row(s) with no 'label'" in command(line, tmp_path / "rows.csv", "--out", tmp_path / "run")
    assert Run(tmp_path / "run").config["classes"] == ["0", "1"]
