"""The figures of an evaluation."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from sparring.core.console import printable
from sparring.core.examples import Examples
from sparring.core.settings import format_amount
from sparring.evaluation.detection import detection, operating_points
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import Caveat, caveats

NORM_NAMES = {"linf": "L∞", "l2": "L2", "edits": "edits"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """Accuracies are fractions. Every robust figure is an upper bound: a stronger attack can only lower it.

    Attributes:
        clean_interval: the 95% Wilson interval for the sampling of the test set, as is `robust_interval`.
        attacks: the accuracy left after each attack, in the order in which they ran.
        clean_metrics: balanced accuracy and Matthews correlation; with two classes, also the recall, precision and F1
            of `positive_class`, and for tables, its average precision. `robust_metrics` has them under attack.
        positive_class: its name, or None with more than two classes.
        per_class: for each class, its `name`, `examples`, `clean_accuracy` and `robust_accuracy`.
        curve: for each budget asked for, its `eps`, `robust_accuracy` and the number of `examples` behind that;
            with two classes, also the `recall` under attack.
        certified_accuracy: the share of examples that are proved robust: a lower bound. None if no verifier applies.
        detection: with two classes, the `threshold`, and counts: `positives`, those `caught`, those `still_caught`
            under attack, those `proved` to be (or None), `negatives` and `false_positives`.
        operating_points: for tables, `caught` and `still_caught` at other numbers of `false_positives`.
        robust: whether each example withstood every attack.
        certified: whether each example is proved robust, or None.
        adversarial: shaped like x: the breaking input where one was found, and otherwise a point within budget.
    """

    clean_accuracy: float
    robust_accuracy: float
    clean_interval: tuple[float, float]
    robust_interval: tuple[float, float]
    examples: int
    eps: float
    norm: str
    attacks: dict[str, float]
    warnings: list[Caveat]
    clean_metrics: dict[str, float]
    robust_metrics: dict[str, float]
    positive_class: str | None
    per_class: list[dict[str, Any]] = field(repr=False)
    curve: list[dict[str, float]] = field(repr=False)
    robust: Tensor = field(repr=False)
    adversarial: Any = field(default=None, repr=False)
    certified: Tensor | None = field(default=None, repr=False)
    certified_accuracy: float | None = None
    detection: dict[str, Any] | None = None
    operating_points: dict[str, list[int]] | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """All but the tensors, as JSON can hold it."""
        figures = {each.name: getattr(self, each.name) for each in fields(self)}
        del figures["robust"], figures["adversarial"], figures["certified"]
        return figures | {"warnings": [asdict(warning) for warning in self.warnings]}

    def __str__(self) -> str:
        return printable(describe(self.to_dict()))


def describe(figures: dict[str, Any]) -> str:
    def interval(name: str) -> str:
        return "95% interval {:.1%} to {:.1%}".format(*figures[name])

    threat, proved = (
        figures.get("threat", {}).get("summary") or budget_words(figures),
        figures.get("certified_accuracy"),
    )
    return "\n".join(
        [
            f"Clean accuracy   {figures['clean_accuracy']:6.1%}  ({interval('clean_interval')}; "
            f"{figures['examples']:,} examples)",
            f"Robust accuracy  {figures['robust_accuracy']:6.1%}  ({interval('robust_interval')}; an upper bound, "
            f"under {' + '.join(figures['attacks'])} at {threat})",
            *([] if proved is None else [f"Proved robust    {proved:6.1%}  (a lower bound)"]),
            *(f"Warning [{warning['code']}]: {warning['message']}" for warning in figures["warnings"]),
        ]
    )


def budget_words(figures: dict[str, Any]) -> str:
    if figures["norm"] == "edits":
        return f"{figures['eps']:g} edit{'s' * (figures['eps'] != 1)}"
    return f"{NORM_NAMES[figures['norm']]} ε = {short_amount(figures['eps'])}"


def short_amount(value: float) -> str:
    return text if len(text := format_amount(value)) <= 8 else f"{value:.4g}"


def wilson_interval(share: float, count: int, z: float = 1.959964) -> tuple[float, float]:
    centre = share + z * z / (2 * count)
    reach = z * math.sqrt(share * (1 - share) / count + z * z / (4 * count * count))
    return max(0.0, (centre - reach) / (1 + z * z / count)), min(1.0, (centre + reach) / (1 + z * z / count))


def class_metrics(
    labels: Tensor, predicted: Tensor, classes: int, positive: int, lead: Tensor | None
) -> dict[str, float]:
    from sklearn import metrics

    present, labels, predicted = labels.unique().tolist(), labels.numpy(), predicted.numpy()  # type: ignore[assignment]
    found = {"balanced_accuracy": metrics.recall_score(labels, predicted, labels=present, average="macro")}
    if len(present) > 1:
        found["matthews"] = metrics.matthews_corrcoef(labels, predicted)
    if classes == 2 and positive in present:
        scores = metrics.precision_recall_fscore_support(labels, predicted, labels=[positive], zero_division=0)
        found |= {"precision": scores[0][0], "recall": scores[1][0], "f1": scores[2][0]}
        if lead is not None:
            ranking = lead.nan_to_num().numpy() * (1 if positive else -1)
            found["average_precision"] = metrics.average_precision_score(labels == positive, ranking)
    return {name: float(value) for name, value in found.items()}


def summarise(verdicts: Verdicts, evaluator: Evaluator, examples: Examples | None = None) -> Evaluation:
    """Every figure and warning, from the verdicts on those examples."""
    subject, threat, positive = evaluator.subject, evaluator.subject.threat, evaluator.subject.classifier.positive
    labels, count, classes = verdicts.labels, len(verdicts.labels), verdicts.classes
    names = subject.classifier.classes or [str(label) for label in range(classes)]
    verified = (subject.verifier is not None or "exhaustive" in verdicts.attacks) and not verdicts.unsteady.any()
    # A broken example counts as wrong in every metric, also where its logits are NaN or tied.
    attacked = torch.where(verdicts.robust | (verdicts.attacked != labels), verdicts.attacked, (labels + 1) % classes)
    sizes, right, robust = (
        labels[rows].bincount(minlength=classes).tolist()
        for rows in (slice(None), verdicts.clean == labels, verdicts.robust)
    )
    clean_lead, attacked_lead = verdicts.lead.T if subject.ranking else (None, None)
    return Evaluation(
        clean_accuracy=verdicts.clean_accuracy,
        robust_accuracy=verdicts.robust_accuracy,
        clean_interval=wilson_interval(verdicts.clean_accuracy, count),
        robust_interval=wilson_interval(verdicts.robust_accuracy, count),
        examples=count,
        eps=float(threat.eps),
        norm=threat.norm,
        attacks={
            name: int(left) / count for name, left in zip(verdicts.attacks, verdicts.unbroken.sum(0), strict=True)
        },
        warnings=[
            *caveats(verdicts, names, threat.eps),
            *subject.caveats,
            *([] if examples is None else threat.caveats(examples, verdicts.robust)),
        ],
        clean_metrics=class_metrics(labels, verdicts.clean, classes, positive, clean_lead),
        robust_metrics=class_metrics(labels, attacked, classes, positive, attacked_lead),
        positive_class=names[positive] if classes == 2 else None,
        per_class=[
            {"name": names[k], "examples": size, "clean_accuracy": right[k] / size, "robust_accuracy": robust[k] / size}
            for k, size in enumerate(sizes)
            if size
        ],
        curve=[
            {"eps": eps, "robust_accuracy": int(left.sum()) / count, "examples": count}
            | (
                {"recall": int(left[labels == positive].sum()) / sizes[positive]}
                if classes == 2 and sizes[positive]
                else {}
            )
            for eps, left in zip(evaluator.curve, verdicts.curve.T, strict=True)
        ],
        robust=verdicts.robust,
        certified=verdicts.proved if verified else None,
        certified_accuracy=int(verdicts.proved.sum()) / count if verified else None,
        detection=detection(verdicts, positive, subject.classifier.threshold, verified) if classes == 2 else None,
        operating_points=operating_points(verdicts, positive) if classes == 2 and subject.ranking else None,
    )
