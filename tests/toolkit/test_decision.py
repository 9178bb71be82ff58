"""`Decision`, against scikit-learn's own `predict` and against the arithmetic that it states."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sparring import UsageError
from sparring.core.batches import Batch
from sparring.core.decision import Decision, Threshold, positive_class
from sparring.evaluation.classifier import Classifier, ProbabilityClassifier
from sparring.evaluation.own_decision import own_decision, predicted_classes
from sparring.storage.decision import read_decision, write_decision

NAMES = ("ham", "spam")
RULES = [None] + [
    Threshold(value, on, inclusive) for value in (0.25, 0.5, 0.9999) for on in (0, 1) for inclusive in (False, True)
]


class Chances(ProbabilityClassifier):
    def probabilities(self, batch):
        return batch.inputs["x"].numpy()


class Logits(Classifier):
    def scores(self, batch):
        return batch.inputs["x"]


def answers(classifier, decision, values):
    classifier.decision = decision
    return classifier.logits(Batch({"x": torch.as_tensor(values)}, torch.zeros(len(values)))).argmax(1).tolist()


def pairs(second):
    return np.column_stack([1 - np.asarray(second), second])


def data(count=200):
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, (count, 2)).astype(float)
    return X, np.where(X.sum(1) + rng.normal(size=count) > 0, "spam", "ham")


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_the_evaluator_and_predict_agree_also_on_ties_and_whatever_is_attacked(rule):
    chances = pairs([0, 1e-4, 0.25, 0.5, 0.75, 0.9999, 1, *np.random.default_rng(0).random(50)])
    decision = Decision(NAMES, threshold=rule)
    for attacked in 0, 1:
        assert answers(Chances(), decision.about(attacked), chances) == decision.labels(chances).tolist()


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_the_boundary_is_where_the_answer_changes(rule):
    decision = Decision(NAMES, threshold=rule)
    leads = decision.boundary + np.array([-1e-4, 1e-4])
    assert decision.labels(pairs(expit(leads))).tolist() == [0, 1]
    logits = torch.tensor([[0, lead] for lead in (*leads, decision.boundary)], dtype=torch.float32)
    assert answers(Logits(), decision, logits) == [0, 1, decision.tie_winner]


@pytest.mark.parametrize("on", [0, 1])
@pytest.mark.parametrize("value", [1e-6, 0.3, 0.9999, 0.999999])
def test_outside_the_band_float32_cannot_change_the_answer(value, on):
    decision = Decision(NAMES, threshold=Threshold(value, on))
    low, high = decision.logit_band(2.4e-7)
    leads = decision.boundary + np.random.default_rng(0).normal(size=3000) * np.geomspace(1e-8, 1, 3000)
    found = decision.labels(pairs(expit(leads).astype(np.float32)))
    assert set(found[leads < low]) == {0}
    assert set(found[leads > high]) == {1}


@pytest.mark.parametrize("positive", [0, 1])
def test_a_rate_flags_its_share_also_when_another_batch_rounds_otherwise(positive):
    leads = np.random.default_rng(0).normal(size=100) * 4
    decision = Decision(NAMES, positive).at_rate(0.29, pairs(expit(leads)))
    for drift in -2e-6, 0, 2e-6:
        assert (decision.labels(pairs(expit(leads + drift))) == positive).sum() == 29


def test_the_positive_class_is_the_attacked_or_the_second_or_the_clearly_rarer():
    assert positive_class(None, [0] * 48 + [1] * 52) == 1
    assert positive_class(None, [0] * 10 + [1] * 90) == 0
    assert positive_class(1, [0] * 10 + [1] * 90) == 1


def test_a_threshold_needs_two_classes():
    with pytest.raises(UsageError, match="needs two classes, and there are 3"):
        Decision(["a", "b", "c"]).at(0.5)


def test_a_stored_threshold_keeps_its_class_when_the_other_is_attacked(tmp_path):
    write_decision(tmp_path, Decision(NAMES, positive=0).at(0.25).about(1))
    assert read_decision(tmp_path, NAMES).labels(pairs([0.7, 0.75, 0.8])).tolist() == [0, 1, 1]


def tying_forest():
    return RandomForestClassifier(4, max_depth=None, random_state=0)


@pytest.mark.parametrize(
    "make",
    [
        tying_forest,
        lambda: GradientBoostingClassifier(n_estimators=3),
        lambda: FixedThresholdClassifier(LogisticRegression()),
        lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label="ham"),
        lambda: make_pipeline(StandardScaler(), TunedThresholdClassifierCV(tying_forest(), cv=2)),
        lambda: GridSearchCV(FixedThresholdClassifier(LogisticRegression()), {"threshold": [0.2, 0.3]}, cv=2),
        lambda: FrozenEstimator(FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(*data())),
    ],
)
def test_a_models_own_decision_is_its_predict_on_rows_that_it_was_not_checked_on(make):
    X, y = data()
    model = make().fit(X, y)
    decision = own_decision(model, NAMES, X[:1])
    assert np.array(NAMES)[decision.labels(model.predict_proba(X))].tolist() == model.predict(X).tolist()


def test_scikit_learns_threshold_flags_a_tie():
    X, y = data()
    plain = LogisticRegression().fit(X, y)
    tie = plain.predict_proba(X)[0, 1]
    model = FixedThresholdClassifier(LogisticRegression(), threshold=tie).fit(X, y)
    assert own_decision(model, NAMES, X).labels(model.predict_proba(X))[0] == 1


class Overruled(LogisticRegression):
    def predict(self, X):
        return np.where(X[:, 0] == 2, "ham", super().predict(X))


@pytest.mark.parametrize(
    "make",
    [
        Overruled,
        lambda: make_pipeline(Overruled()),
        lambda: FixedThresholdClassifier(LogisticRegression(), threshold=2.0, response_method="decision_function"),
    ],
)
def test_where_predict_follows_no_threshold_it_says_what_is_broken(make):
    X, y = data()
    model = make().fit(X, y)

    class Foreign(ProbabilityClassifier):
        def probabilities(self, batch):
            return model.predict_proba(batch.inputs["x"].numpy())

        def predicted(self, batch):
            return predicted_classes(model, batch.inputs["x"].numpy(), NAMES)

    agreeing = X[model.predict(X) == model.classes_[model.predict_proba(X).argmax(1)]]
    decision = own_decision(model, NAMES, agreeing)
    assert np.array(NAMES)[answers(Foreign(), decision, X)].tolist() == model.predict(X).tolist()
    assert answers(Foreign(), decision.at(0.5), X) == model.predict_proba(X).argmax(1).tolist()
