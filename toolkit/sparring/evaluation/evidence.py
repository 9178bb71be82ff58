"""The verdict on each example, as a table: `Evaluation.evidence`, and examples.csv."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sparring.evaluation.verdicts import Verdicts

if TYPE_CHECKING:
    import pandas as pd

DECIMALS = 8


def evidence_table(verdicts: Verdicts, classes: Sequence[str], *, verified: bool) -> "pd.DataFrame":
    """`row` counts the examples of the verdicts. Unless they are `verified`, none is called proved."""
    import pandas as pd

    names = np.array(classes, dtype=object)
    score, attacked_score = verdicts.chances.numpy().round(DECIMALS).T
    outcomes = {
        "wrong": (verdicts.clean != verdicts.labels).numpy(),
        "broken": verdicts.broken.numpy(),
        "proved": verdicts.proved.numpy() & verified,
    }
    return pd.DataFrame(
        {
            "row": verdicts.index.numpy(),
            "label": names[verdicts.labels.numpy()],
            "prediction": names[verdicts.clean.numpy()],
            "score": score,
            "attacked_score": attacked_score,
            "queries": verdicts.queries.numpy(),
            "verdict": np.array([*outcomes, "unknown"], dtype=object)[np.select([*outcomes.values()], [0, 1, 2], 3)],
            **{name: column.numpy() for name, column in verdicts.columns.items()},
        }
    )
