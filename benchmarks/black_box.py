"""The search without gradients beside ART's HopSkipJump, on a scaled logistic regression with 30 columns"""

import time

import numpy as np
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import SklearnClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sparring_tabular import ThreatModel, evaluate_table
from timing import options

flags = options(__doc__, rows=100, eps=0.2)
X, y = load_breast_cancer(return_X_y=True, as_frame=True)
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[flags.rows :], y[flags.rows :])
test, labels, last = X[: flags.rows], y[: flags.rows].to_numpy(), model[-1]
right = model.predict(test) == labels
exact = right & (np.abs(model.decision_function(test)) <= flags.eps * np.abs(last.coef_).sum())

start = time.perf_counter()
threat = ThreatModel(ranges=dict.fromkeys(X, (None, None)))
result = evaluate_table(model.predict_proba, test, labels, threat=threat, eps=flags.eps, reference=X[flags.rows :])
ours = time.perf_counter() - start

scaled = model[0].transform(test)[right]  # ART has one ε for all columns, so it gets them standardised.
start = time.perf_counter()
found = HopSkipJump(SklearnClassifier(last), norm=np.inf, batch_size=4096, verbose=False).generate(scaled)
theirs = time.perf_counter() - start
evasions = (last.predict(found) != labels[right]) & (np.abs(found - scaled).max(1) <= flags.eps)

print(f"| | Evasions | Seconds |\n| --- | --- | --- |\n| The closed form | {exact.sum()} | |")
print(f"| Sparring | {right.sum() - int(result.robust.sum())} | {ours:.2f} |")
print(f"| HopSkipJump | {evasions.sum()} | {theirs:.1f} |")
