"""`evaluate_table`, for any table model, trained here or not."""

from collections.abc import Collection, Sequence
from os import PathLike
from typing import Any

from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.core.settings import Folders, check_decision
from sparring.evaluation.evaluator import AnyAttack
from sparring.evaluation.result import Evaluation
from sparring_tabular.data.labels import label_numbers
from sparring_tabular.measuring.figures import evaluate_rows, warn
from sparring_tabular.measuring.prepared_table import PreparedTable
from sparring_tabular.threat import ThreatModel, as_threat
from sparring_tabular.trees.verifier import SECONDS


def evaluate_table(
    model: Any,
    X: Any,
    y: Any,
    *,
    threat: ThreatModel | str | PathLike[str] | None = None,
    eps: float = 0.2,
    norm: Norm = "linf",
    reference: Any = None,
    threshold: float | None = None,
    false_positive_rate: float | None = None,
    attack: AnyAttack | Sequence[AnyAttack] = "auto",
    categorical: Collection[Any] = (),
    seconds_per_row: float = SECONDS,
    seed: int = 0,
    cheapest: bool = False,
    replay: Folders = (),
    max_queries: int | None = None,
) -> Evaluation:
    """Clean and robust figures of any fitted table model. `adversarial` is a frame like `X`, with each row's worst.

    Tree ensembles, linear models and scorecards get an exact answer under L∞, in `certified`. Other models get a
    search, and Sparring's own networks a gradient attack. The model is never changed.

    Args:
        model: anything with `predict_proba`, a booster of XGBoost or LightGBM, or a function from a frame to
            probabilities.
        y: labels, as the model's `classes_` has them; or class numbers, if it has none. They may all be of one class.
        threat: a `ThreatModel`, or the path of a TOML file with one. Its `budgets` hold at `eps`.
        eps: the budget of the other numeric columns, in standard deviations.
        reference: rows that give the standard deviations, ranges and categories, such as the training rows.
            By default `X`.
        threshold: with two classes, a row is flagged when the positive class's probability is above this. That class
            is the attacked one, or else the second. By default the model decides as its own `predict` does.
        false_positive_rate: sets the threshold, on the negatives in `X`.
        attack: "auto", an `Attack` of your own, or a list of these.
        categorical: columns of numbers that stand for categories. Those that the model itself encodes are found.
        seconds_per_row: a row that an exact solver has not decided in this time is neither broken nor proved.
        cheapest: also find each row's cheapest evasion, up to four times the budget: its price, or with no prices the
            multiple of all budgets that it takes. `adversarial` then holds those.
        replay: folders of audits or runs, whose evasions of these rows are tried first. With attack="replay",
            nothing else runs.
        max_queries: the most inputs that the attack may have a model without gradients score, for each row.
    """
    check_budget(eps, norm, None)
    check_decision(threshold, false_positive_rate)
    table = PreparedTable(model, X, reference, warn)
    labels = label_numbers(y, table.classes, table.frame)
    table.under(as_threat(threat), eps, categorical)
    subject = table.subject(labels, eps, norm, threshold, seconds_per_row, decided=false_positive_rate is not None)
    return evaluate_rows(
        subject,
        table.writer,
        labels,
        attack,
        rate=false_positive_rate,
        seed=seed,
        cheapest=cheapest,
        replay=replay,
        max_queries=max_queries,
    )
