"""Every figure and warning, from the verdicts. `measuring.measure` is the one caller."""

from dataclasses import replace

import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.cheapest.figures import cheapest_figures, final_columns
from sparring.evaluation.detection import detection, operating_points, towards
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.evidence import evidence_table
from sparring.evaluation.result import ClassFigures, CurvePoint, Evaluation, wilson_interval
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import caveats

ABOUT_SEARCHES = ("no-gradients", "not-exact")


def summarise(verdicts: Verdicts, evaluator: Evaluator, examples: Examples | None = None) -> Evaluation:
    """`examples` are those of the verdicts, if they are at hand, for the threat's own warnings."""
    subject = evaluator.subject
    threat = subject.threat
    decision = subject.classifier.decision
    positive = decision.positive
    count = len(verdicts.labels)
    names = decision.classes or [str(label) for label in range(verdicts.classes)]
    two_classes = verdicts.classes == 2
    has_proofs = evaluator.verifier is not None or "exhaustive" in verdicts.attacks
    verified = has_proofs and not verdicts.unsteady.any()
    verdicts = replace(verdicts, columns=final_columns(verdicts, threat.budget, verified=verified))
    clean_lead, attacked_lead = verdicts.lead.T if evaluator.ranks else (None, None)
    amounts = None if examples is None else examples.amounts
    left_after = verdicts.unbroken.sum(0).tolist()
    return Evaluation(
        clean_accuracy=verdicts.clean_accuracy,
        robust_accuracy=verdicts.robust_accuracy,
        clean_interval=wilson_interval(verdicts.clean_accuracy, count),
        robust_interval=wilson_interval(verdicts.robust_accuracy, count),
        examples=count,
        eps=float(threat.eps),
        norm=threat.norm,
        attacks={name: left / count for name, left in zip(verdicts.attacks, left_after, strict=True)},
        warnings=[
            *caveats(verdicts, names, threat.eps),
            *(each for each in subject.caveats if not evaluator.only_replays or each.code not in ABOUT_SEARCHES),
            *([] if evaluator.replay is None else evaluator.replay.caveats(alone=evaluator.only_replays)),
            *([] if examples is None else threat.caveats(examples, verdicts.robust)),
        ],
        clean_metrics=_class_metrics(verdicts, verdicts.clean, verdicts.clean_shares, positive, clean_lead),
        robust_metrics=_class_metrics(verdicts, verdicts.attacked, verdicts.robust_shares, positive, attacked_lead),
        positive_class=names[positive] if two_classes else None,
        per_class=_per_class(verdicts, list(names)),
        curve=[
            _curve_point(verdicts, eps, left, positive)
            for eps, left in zip(evaluator.curve, verdicts.curve.T, strict=True)
        ],
        cheapest=cheapest_figures(verdicts, threat.budget),
        queries=int(verdicts.queries.sum()),
        replay=[] if evaluator.replay is None else evaluator.replay.counts,
        robust=verdicts.robust,
        evidence=evidence_table(verdicts, names, verified=verified),
        certified=verdicts.proved if verified else None,
        certified_accuracy=int(verdicts.proved.sum()) / count if verified else None,
        detection=detection(verdicts, decision, verified, amounts) if two_classes else None,
        operating_points=operating_points(verdicts, positive) if two_classes and evaluator.ranks else None,
    )


def _class_metrics(
    verdicts: Verdicts, predicted: Tensor, right: Tensor, positive: int, lead: Tensor | None
) -> dict[str, float]:
    """Each example counts as right with the weight `right`, and as wrong with the rest.

    So a broken example is wrong in every metric, also where its logits are NaN or tied.
    """
    from sklearn import metrics

    labels = verdicts.labels
    present = labels.unique().tolist()
    mistaken = torch.where(predicted != labels, predicted, (labels + 1) % verdicts.classes)
    weights = torch.cat([right, 1 - right])
    counted = weights > 0
    truth = labels.repeat(2)[counted].numpy()
    answers = torch.cat([labels, mistaken])[counted].numpy()
    weight = weights[counted].numpy()

    balanced = metrics.recall_score(truth, answers, labels=present, average="macro", sample_weight=weight)
    found = {"balanced_accuracy": balanced}
    if len(present) > 1:
        found["matthews"] = metrics.matthews_corrcoef(truth, answers, sample_weight=weight)
    if verdicts.classes == 2 and positive in present:
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            truth, answers, labels=[positive], sample_weight=weight, zero_division=0
        )
        found |= {"precision": precision[0], "recall": recall[0], "f1": f1[0]}
        if lead is not None:
            ranking = lead.nan_to_num().numpy() * towards(positive)
            found["average_precision"] = metrics.average_precision_score((labels == positive).numpy(), ranking)
    return {name: float(value) for name, value in found.items()}


def _per_class(verdicts: Verdicts, names: list[str]) -> list[ClassFigures]:
    sizes = verdicts.labels.bincount().tolist()
    right = verdicts.labels.bincount(verdicts.clean_shares).tolist()
    robust = verdicts.labels.bincount(verdicts.robust_shares).tolist()
    return [
        ClassFigures(
            name=names[label], examples=size, clean_accuracy=right[label] / size, robust_accuracy=robust[label] / size
        )
        for label, size in enumerate(sizes)
        if size
    ]


def _curve_point(verdicts: Verdicts, eps: float, left: Tensor, positive: int) -> CurvePoint:
    point = CurvePoint(eps=eps, robust_accuracy=left.sum().item() / len(left), examples=len(left))
    positives = left[verdicts.labels == positive]
    if verdicts.classes == 2 and len(positives):
        point["recall"] = positives.sum().item() / len(positives)
    return point
