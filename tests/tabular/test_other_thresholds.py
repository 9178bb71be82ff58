"""Models without an exact verifier, at the thresholds by which comparisons rank them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from sparring_tabular import ThreatModel, evaluate_table


def two_faced(rows):
    """Lowering `a` and `b` together hides a row. Either alone does nothing, so a search over single cells is stuck."""
    return expit(rows.risk - 0.6 * ((rows.a < -0.5) & (rows.b < -0.5)))


@pytest.mark.parametrize("attacked", [0, 1])
def test_each_operating_point_is_attacked_as_hard_as_the_models_own_threshold(attacked):
    rng = np.random.default_rng(0)
    positives = np.arange(200) < 100
    X = pd.DataFrame({"risk": rng.normal(size=200) + 1.5 * positives, "a": 0.0, "b": 0.0})
    threat = ThreatModel(
        immutable=["risk"], budgets={"a": 1, "b": 1}, ranges={"a": (-1, 1), "b": (-1, 1)}, attacked_class=attacked
    )
    model = two_faced if attacked else lambda rows: 1 - two_faced(rows)
    labels = np.where(positives, attacked, 1 - attacked)
    points = evaluate_table(model, X, labels, threat=threat, reference=X.assign(a=X.risk, b=-X.risk)).operating_points
    cutoffs = np.sort(X.risk[~positives])[::-1][points["false_positives"]]
    assert points["still_caught"] == [int((X.risk[positives] - 0.6 > cutoff).sum()) for cutoff in cutoffs]
