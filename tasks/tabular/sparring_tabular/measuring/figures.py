"""The figures for a frame's rows, and the worst version of each."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.settings import Folders
from sparring.evaluation.cheapest.search import with_cheapest
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.replay import replay_of
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject
from sparring.runtime.processes import Processes
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.measuring.originals import Surroundings, TableOriginals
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
    replay: Folders = (),
    max_queries: int | None = None,
) -> Evaluation:
    """The figures for the writer's rows, with the worst version of each. A false-positive `rate` sets the threshold."""
    examples = Rows(writer.schema, writer.cells, labels, encoded="gradients" in subject.classifier.offers)
    processes = Processes(device or torch.device("cpu"))
    originals = TableOriginals(writer.schema, lambda: writer, Surroundings.without_labels(writer.frame))
    stored = replay_of(replay, originals, examples, subject, processes.device)
    evaluator = Evaluator(subject=subject, attacks=listed(attack), seed=seed, replay=stored, max_queries=max_queries)
    evaluator = with_cheapest(evaluator) if cheapest else evaluator
    source = DataSet(examples, processes, ROWS_AT_ONCE)
    measured = measure(evaluator, source, false_positive_rate=rate)
    worst = measured.verdicts.worst
    if worst is None:
        return measured.figures
    return replace(measured.figures, adversarial=writer.as_given(Batch(writer.cells | worst, labels)))


def warn(text: str) -> None:
    """The `Note` of a function that a user calls from Python."""
    warnings.warn(text, UserWarning, stacklevel=4)
