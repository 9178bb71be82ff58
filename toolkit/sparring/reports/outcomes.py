"""What became of each test example of a finished run or audit, as far as its folder tells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from sparring.evaluation.detection import towards
from sparring.storage.folder import Run
from sparring.storage.run_files import VERDICTS
from sparring.storage.tensors import load_state

UNBROKEN = ("proved", "unknown")
NEVER_TESTED = -1

Page = dict[str, Tensor]
"""One model's verdicts on one question, as `VerdictBook` stores them."""


@dataclass(frozen=True)
class Outcomes:
    """One entry for each example behind the headline figures, in the order of the test set.

    Attributes:
        labels: the names of their classes; None where only `robust` is known.
        worst: the positive class's lead at the worst input found, where that was stored.
    """

    robust: np.ndarray
    labels: np.ndarray | None
    worst: np.ndarray | None


def outcomes_of(run: Run) -> Outcomes | None:
    """None if the folder has no verdicts that are certainly those of its headline."""
    table = run.examples
    robust = None if table is None else table["verdict"].isin(UNBROKEN).to_numpy()
    page = _headline_page(run, robust)
    classes = run.config["classes"]
    labels = None
    worst = None
    if page is not None:
        robust = ~page["broken"].numpy()
        if len(classes) == 2:
            answers = page["attacked"].numpy()
            labels = np.array(classes)[np.where(robust, answers, 1 - answers)]
            worst = page["lead"].numpy() * towards(classes.index(run.metrics["positive_class"]))
    if table is not None:
        labels = table["label"].astype(str).to_numpy()
    return None if robust is None else Outcomes(robust, labels, worst)


def have_same_labels(first: Outcomes, second: Outcomes) -> bool:
    """As far as both know them. Two models may name the classes differently."""
    if first.labels is None or second.labels is None:
        return True
    return np.array_equal(pd.factorize(first.labels)[0], pd.factorize(second.labels)[0])


def _headline_page(run: Run, robust: np.ndarray | None) -> Page | None:
    """The tested examples of the page behind the headline. A page's name is a hash, so it is known by its content.

    Args:
        robust: the headline's verdicts, if the folder has them elsewhere too.
    """
    if not (run.folder / VERDICTS).exists():
        return None
    metrics = run.metrics
    count = metrics["examples"]
    left = round(count * metrics["robust_accuracy"])

    def fits(page: Page) -> bool:
        unbroken = ~page["broken"].numpy()
        if robust is not None:
            return np.array_equal(unbroken, robust)
        return len(unbroken) == count and unbroken.sum() == left

    pages = [_tested(page) for page in load_state(run.folder / VERDICTS).values()]
    if not metrics["earlier"]:  # There is one question, and the best model was attacked first.
        pages = pages[:1]
    fitting = [page for page in pages if fits(page)]
    return fitting[0] if len(fitting) == 1 else None


def _tested(page: Page) -> Page:
    tested = page["attacked"] != NEVER_TESTED
    return {name: values[tested] for name, values in page.items()}
