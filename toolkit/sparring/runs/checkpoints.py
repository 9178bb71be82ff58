"""A run's models in turn: the best epoch's, the last one's, and the one that it started from."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from sparring.core.exhibits import Exhibit
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.result import wilson_interval
from sparring.runs.assess import BRIEF, Assessment, cost_of
from sparring.runs.task import Task
from sparring.runtime.processes import Processes


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    threshold: float | None
    weights: dict[str, Tensor] = field(repr=False)

    @classmethod
    def of(cls, task: Task[Any], epoch: int, weights: dict[str, Tensor], processes: Processes) -> "Checkpoint":
        """With the run's threshold, which a false-positive rate sets on the validation split."""
        threshold, rate = task.settings.threshold, task.settings.false_positive_rate
        if rate is not None:
            cls(epoch, None, weights).put_into(task)
            size = cost_of(task, processes).batch_size
            threshold = task.subject().classifier.threshold_at(rate, task.validation, size, processes.device)
        return cls(epoch, threshold, weights)

    def put_into(self, task: Task[Any]) -> str:
        """Returns the weights' checksum."""
        task.threshold = self.threshold
        return task.use(self.weights)


def has_learned(task: Task[Any], processes: Processes) -> bool:
    """Whether the model, as it is, does clearly better on the validation split than guessing would."""
    evaluator = Evaluator(subject=replace(task.subject(), verifier=None, ranking=False), attacks=[])
    verdicts = evaluator.examples(task.validation, processes, cost_of(task, processes).batch_size)
    labels, count = verdicts.labels, len(verdicts.labels)
    by_chance = labels.bincount(minlength=verdicts.classes) @ verdicts.clean.bincount(minlength=verdicts.classes)
    return wilson_interval(verdicts.clean_accuracy, count, confidence=0.99)[0] > int(by_chance) / count**2


def assess_run(
    task: Task[Any],
    assessment: Assessment,
    best: Checkpoint,
    last: Checkpoint,
    seen_share: float,
    before: Checkpoint | None = None,
) -> tuple[dict[str, Any], list[Exhibit]]:
    metrics, exhibits = assessment.in_full(best.put_into(task), "Attacking the best model", seen_share)
    brief = {key: metrics[key] for key in BRIEF}
    if last.epoch != best.epoch:
        brief = assessment.brief(last.put_into(task), "Attacking the last model")
    metrics |= {"epoch": best.epoch, "last": brief | {"epoch": last.epoch}}
    if before is not None:
        metrics["before"] = assessment.brief(before.put_into(task), "Attacking the model as it was before hardening")
    return metrics, exhibits
