"""The figures for a frame's rows, and the worst version of each."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.cheapest.search import with_cheapest
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject
from sparring.runtime.processes import Processes
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.network.adapter import Rows

ROWS_AT_ONCE = 2048


def evaluate_rows(
    subject: Subject,
    writer: FrameWriter,
    labels: Tensor,
    attack: AnyAttack | Sequence[AnyAttack],
    *,
    rate: float | None = None,
    device: torch.device | None = None,
    seed: int = 0,
    cheapest: bool = False,
) -> Evaluation:
    """The figures for the writer's rows, with the worst version of each. A false-positive `rate` sets the threshold."""
    evaluator = Evaluator(subject=subject, attacks=listed(attack), seed=seed)
    evaluator = with_cheapest(evaluator) if cheapest else evaluator
    examples = Rows(writer.schema, writer.cells, labels, encoded="gradients" in subject.classifier.offers)
    source = DataSet(examples, Processes(device or torch.device("cpu")), ROWS_AT_ONCE)
    measured = measure(evaluator, source, false_positive_rate=rate)
    worst = measured.verdicts.worst
    if worst is None:
        return measured.figures
    return replace(measured.figures, adversarial=writer.as_given(Batch(writer.cells | worst, labels)))


def warn(text: str) -> None:
    """The `Note` of a function that a user calls from Python."""
    warnings.warn(text, UserWarning, stacklevel=4)
