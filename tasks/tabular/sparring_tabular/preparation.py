"""What the estimators, the runs and the audits share: from rows to a schema, and from a subject to figures."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor, nn

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject
from sparring.files.labels import label_names
from sparring.files.reading import Note
from sparring.runtime.processes import Processes
from sparring_tabular.attacks.networks import RowNetwork, network_subject
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.data.frames import FrameWriter, single_precision
from sparring_tabular.network.adapter import RowAdapter, Rows
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel

ROWS_AT_ONCE = 2048


def fitted_schema(
    frame: pd.DataFrame,
    threat: ThreatModel,
    classes: Sequence[str],
    eps: float,
    note: Note,
    *,
    rows: Tensor | None = None,
    categorical: Collection[Any] = (),
    ignore: Collection[Any] = (),
) -> tuple[Schema, ThreatModel]:
    """What those rows say about each column, and the threat model in the table's own names."""
    schema = Schema.fit(frame, note, rows=rows, categorical=categorical, ignore=ignore)
    threat = threat.resolved(schema, classes, eps)
    return schema.with_combinations(
        threat.tied, frame if rows is None or not threat.tied else frame.iloc[rows.numpy()]
    ), threat


def row_adapter(
    network: nn.Module, schema: Schema, threat: ThreatModel, classes: Sequence[str], eps: float, frame: Any = None
) -> RowAdapter:
    """`eps` is where the budgets hold. The attacked rows of a `frame` will fit its dtypes."""
    single = frozenset() if frame is None else single_precision(frame, schema)
    return RowAdapter(network, RowRules(schema, threat, eps, single), classes)


def network_on_frame(adapter: RowAdapter, writer: FrameWriter, eps: float, norm: Any) -> Subject:
    subject = network_subject(adapter, eps, norm)
    if isinstance(subject.classifier, RowNetwork):
        subject.classifier.writer = writer
    return subject


def as_threat(threat: Any) -> ThreatModel:
    """A `ThreatModel`, the path of its TOML file, or None for the default."""
    return threat if isinstance(threat, ThreatModel) else ThreatModel() if threat is None else ThreatModel.read(threat)


def names_of(classes: Any) -> list[str]:
    return list(label_names(pd.Series(list(classes))))


def label_numbers(y: Any, classes: list[str], frame: pd.DataFrame) -> Tensor:
    names = label_names(pd.Series(column_or_1d(y)))
    check_consistent_length(frame, names)
    if {*classes} == {"0", "1"} or {*classes} == {"False", "True"}:  # To Python these are the same.
        names = names.replace(dict(zip(("0", "1", "False", "True"), sorted(classes) * 2, strict=True)))
    labels = torch.tensor(pd.Index(classes).get_indexer(names))
    require(
        labels.min() >= 0,
        f"y holds {names[int(labels.argmin())]!r}, which is not among the model's classes: {classes[:20]}.",
    )
    return labels


def evaluate_rows(
    subject: Subject,
    writer: FrameWriter,
    labels: Tensor,
    attack: AnyAttack | Sequence[AnyAttack],
    *,
    rate: float | None = None,
    device: torch.device | None = None,
    seed: int = 0,
) -> Evaluation:
    """The figures for the writer's rows, with the worst version of each. A false-positive `rate` sets the threshold."""
    evaluator = Evaluator(subject=subject, attacks=listed(attack), seed=seed)
    examples = Rows(writer.schema, writer.cells, labels, encoded="gradients" in subject.classifier.offers)
    source = DataSet(examples, Processes(device or torch.device("cpu")), ROWS_AT_ONCE)
    measured = measure(evaluator, source, false_positive_rate=rate)
    worst = measured.verdicts.worst
    if worst is None:
        return measured.figures
    return replace(measured.figures, adversarial=writer.as_given(Batch(writer.cells | worst, labels)))


def warn(text: str) -> None:
    warnings.warn(text, UserWarning, stacklevel=4)


def positive_class(labels: Tensor, attacked: int | None) -> int:
    """The class whose recall matters: the attacked one, or else the second, unless the first is clearly rarer."""
    return int((labels == 0).float().mean() >= 0.45) if attacked is None else attacked


def balanced_weights(labels: Tensor, classes: int) -> Tensor:
    return len(labels) / (classes * labels.bincount(minlength=classes).clamp(min=1))


def class_labels(y: Any, frame: pd.DataFrame, owner: str) -> tuple[np.ndarray, np.ndarray]:
    """For `fit`: the classes, and each row's class number."""
    require(y is not None, f"{owner} requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    check_consistent_length(frame, y)
    require(not pd.isna(y).any(), "y contains NaN. Leave out the rows that have no label.")
    y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
    check_classification_targets(y)
    classes, numbers = np.unique(y, return_inverse=True)
    require(len(classes) > 1, f"y has one class only, {classes[0]!r}. A classifier needs two or more.")
    return classes, numbers
