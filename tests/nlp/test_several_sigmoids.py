"""A function that gives each label's own probability is measured by that, and not by the largest."""

from types import SimpleNamespace

import numpy as np
import pytest

from sparring import UsageError
from sparring_nlp import TextThreat, evaluate_text


def exhausted(model, attacked=1, **options):
    threat = TextThreat(1, ["typos"], attacked_class=attacked)
    return evaluate_text(model, None, ["prize"], [1], threat=threat, attack="exhaustive", **options)


@pytest.mark.parametrize("wrap", [lambda scores: scores, lambda scores: SimpleNamespace(predict_proba=scores)])
@pytest.mark.parametrize("clean", [[0.95, 0.9], [0.0001, 0.9999]], ids=["two labels", "as if a softmax"])
def test_the_attacked_labels_own_sigmoid_decides(clean, wrap):
    model = wrap(lambda texts: np.array([clean if text == "prize" else [0.01, 0.2] for text in texts]))
    result = exhausted(model)
    assert result.clean_accuracy == 1
    assert result.robust_accuracy == 0
    assert exhausted(model, threshold=0.1).certified_accuracy == 1
    with pytest.raises(UsageError, match="multi-label model"):
        exhausted(model, attacked=None)


def test_scores_that_stop_adding_up_under_attack_prove_nothing():
    with pytest.raises(UsageError, match="not on a later one"):
        exhausted(lambda texts: np.array([[0.01, 0.2] if text == "prze" else [0.0, 1.0] for text in texts]))


def test_rounded_probabilities_are_still_those_of_classes():
    assert exhausted(lambda texts: np.array([[0.3, 0.39, 0.3]] * len(texts))).certified_accuracy == 1
