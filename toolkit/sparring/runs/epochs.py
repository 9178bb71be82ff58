"""The trainer of networks: epochs, with validation, checkpoints and a history."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sparring.adversary.adapter import Adapter
from sparring.core import console
from sparring.evaluation.cheapest.search import check_cheapest
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.reference import check_autoattack
from sparring.evaluation.replay import check_replay
from sparring.evaluation.result import wilson_interval
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.methods.base import Method
from sparring.reports.charts import radii_exhibit
from sparring.runs.assessment import cost_of, planned_test_size
from sparring.runs.parts.trainers import Job, Plan, Snapshot, Trained, Trainer
from sparring.runs.trackers import check_trackers, tracking
from sparring.runtime.precision import wants_bf16
from sparring.runtime.processes import Processes
from sparring.storage.writing import write_bytes
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary
from sparring.training.selection import Selection, weights_of

CLEARLY = 0.99
REMARKS = {
    "warmup": "warm-up",
    "collapsed": "says one class",
    "skipped_examples": "skipped steps with a non-finite loss",
    "guard": "catastrophic overfitting: back to the best weights, with a stronger attack",
}


@dataclass(frozen=True)
class EpochTrainer(Trainer):
    """Trains the network behind an adapter.

    Attributes:
        subject_for: the threat at some ε to that adapter, or to a copy such as a weight average.
        augmenter: makes the run's. It may train models of its own, under the checkpointer.
        end_warmup: called before every epoch that follows the clean warm-up.
        may_be_trained: the model came with weights and a head of its own, so its figures before hardening may be
            worth giving.
    """

    adapter: Adapter
    subject_for: Callable[[Adapter, float], Subject]
    augmenter: Callable[[Checkpointer], Augmenter] = lambda checkpointer: Augmenter()
    end_warmup: Callable[[], None] = lambda: None
    may_be_trained: bool = False

    def plan(self, job: Job, processes: Processes, note: Note) -> Plan:
        trial = job.trial
        settings = trial.settings
        Loop.check(settings, len(job.splits.train), processes)
        subject = trial.subject()
        attacks = Evaluator(subject=subject, attacks=[settings.attack]).attacks
        subject.threat.check(attacks, trial.tested(settings.test_size))
        if settings.cheapest:
            check_cheapest(subject)
        if settings.replay:
            check_replay(trial.tests.originals, subject)
        if settings.attack == "autoattack":
            check_autoattack(self.adapter, job.splits.train.batch(torch.arange(1)), len(trial.decision.classes))
        check_trackers(settings)
        precision = "bf16" if wants_bf16(settings.precision, self.adapter, processes.device) else "fp32"
        return Plan(precision, planned_test_size(trial, processes, note))

    def loop(self, job: Job, method: Method, checkpointer: Checkpointer) -> Loop:
        settings = job.trial.settings
        return Loop(
            self.adapter,
            job.splits.train,
            settings,
            method=method,
            adversary=planned_adversary(settings),
            processes=checkpointer.processes,
            augmenter=self.augmenter(checkpointer),
            class_weight=job.splits.class_weight,
            end_warmup=self.end_warmup,
        )

    def selection(self, job: Job, loop: Loop) -> Selection:
        return Selection(loop, job.splits.validation, partial(self._validated, job))

    def _validated(self, job: Job, adapter: Adapter) -> Subject:
        return self.subject_for(adapter, job.trial.settings.eps).decided_by(job.trial.decision)

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        settings = job.trial.settings
        before = None
        if settings.hardens or (
            self.may_be_trained and _has_learned(self._validated(job, self.adapter), job, processes)
        ):
            before = Snapshot(0, weights_of(self.adapter))
        checkpointer = Checkpointer(folder, processes)
        loop = self.loop(job, method, checkpointer)
        selection = self.selection(job, loop)

        def write_history() -> None:
            lines = "".join(json.dumps(line) + "\n" for line in selection.history)
            processes.from_main(lambda: write_bytes(folder / "history.jsonl", lines.encode()))

        epochs = checkpointer.epochs(loop, "state", "Training", extra=selection, restored=write_history)
        with tracking(settings, processes) as track, closing(epochs):
            started = time.monotonic()
            for figures in epochs:
                line = selection.review(figures)
                line["seconds"] = round(time.monotonic() - started, 2)
                started = time.monotonic()
                write_history()
                track(line)
                console.say(_epoch_line(line, settings.epochs))

        assert selection.best is not None
        del selection.loop  # Whatever still holds the selection must not keep the optimiser's memory from the attack.
        return Trained(
            exhibits=[*loop.augmenter.exhibits(), *radii_exhibit(loop.radii().tolist(), settings.eps)],
            best=Snapshot(selection.best["epoch"], selection.best_weights),
            last=Snapshot(settings.epochs, weights_of(loop.candidate())),
            before=before,
        )


def _has_learned(subject: Subject, job: Job, processes: Processes) -> bool:
    """Whether the model, as it is, does clearly better on the validation split than guessing would."""
    evaluator = Evaluator(subject=replace(subject, verifier=None, ranking=False), attacks=[])
    verdicts = evaluator.examples(job.splits.validation, processes, cost_of(job.trial, processes).batch_size)
    count = len(verdicts.labels)
    labelled = verdicts.labels.bincount(minlength=verdicts.classes)
    predicted = verdicts.clean.bincount(minlength=verdicts.classes)
    by_chance = int(labelled @ predicted) / count**2
    return wilson_interval(verdicts.clean_accuracy, count, confidence=CLEARLY)[0] > by_chance


def _epoch_line(line: dict[str, Any], epochs: int) -> str:
    text = f"Epoch {line['epoch']}/{epochs}  loss {line['train_loss']:.4f}"
    if line["val_clean_accuracy"] is not None:
        text += f"  validation: clean {line['val_clean_accuracy']:.1%}"
    if line["val_robust_accuracy"] is not None:
        text += f", robust {line['val_robust_accuracy']:.1%}"
    if "val_robust_recall" in line:
        text += f", recall under attack {line['val_robust_recall']:.1%}"
    text += f"  {line['seconds']:.1f} s"
    return text + "".join(f"  [{remark}]" for key, remark in REMARKS.items() if line.get(key))
