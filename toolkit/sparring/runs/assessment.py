"""The final figures of a run or an audit: the attack on its test sets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from sparring.core import console
from sparring.core.examples import Examples, rows_at_most
from sparring.core.exhibits import Exhibit
from sparring.evaluation.cost import WHOLE_SET_SECONDS, Cost
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.measuring import DataSet, Measurement, measure
from sparring.evaluation.state import AttackState
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import seen_in_training
from sparring.files.reading import Note
from sparring.runs.figures import Brief, Record, TestSet
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.splits import tested, tested_rows
from sparring.runs.parts.threats import AttackOutcome
from sparring.runs.parts.trainers import RunTrial, Trained
from sparring.runs.parts.trial import Trial
from sparring.runs.verdict_book import PageKey, VerdictBook
from sparring.runtime.processes import Processes

AnyTrial = Trial[HeldModel]
TOO_SLOW_FOR_A_CURVE = ("autoattack", "exhaustive")
SAMPLE_SECONDS = 3  # For the attack behind the report's examples.


def cost_of(trial: AnyTrial, processes: Processes) -> Cost:
    subject = trial.subject()
    cost = Cost.of(subject.classifier, trial.tests.first, trial.settings, processes.device)
    return replace(cost, seconds=cost.seconds * subject.effort)


def planned_test_size(trial: AnyTrial, processes: Processes, note: Note) -> int | None:
    """How many test examples to attack, or None for all. A run keeps this, so that later attacks meet the same ones."""
    first = trial.settings.first
    if first is not None:
        labels = trial.tests.first.labels
        present = len(labels[:first].unique())
        if present < len(labels.unique()):
            note(f"The first {first:,} test examples are of {present} class(es) only. --test-size takes some of each.")
        return first
    if trial.settings.test_size is not None:
        return trial.settings.test_size
    available = len(trial.tests.first)
    size = cost_of(trial, processes).test_size(available)
    if size == available:
        return None
    note(f"Attacking all {available:,} test examples would take hours here, so {size:,} are used; see --test-size.")
    return size


def at_stated_rate(trial: AnyTrial, examples: Examples, processes: Processes) -> AnyTrial:
    """With the threshold that gives the settings' false-positive rate on those examples, if they state one."""
    rate = trial.settings.false_positive_rate
    if rate is None:
        return trial
    batch_size = cost_of(trial, processes).batch_size
    return trial.decided_by(trial.subject().classifier.decision_at(rate, examples, batch_size, processes.device))


@dataclass(frozen=True)
class Assessed:
    """An evaluation, with its `verdicts`, its `exhibits` for the report, and the task's `lines` for the terminal."""

    record: Record
    exhibits: Sequence[Exhibit]
    lines: Sequence[str]
    verdicts: Verdicts


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Measures models, always on the same test examples.

    Attributes:
        test_size: the most examples of each test set, or None for all.
        book: what earlier attacks found. It gains what these find.
        seen_share: of the test examples, those that also occur in the training data.
    """

    processes: Processes
    cost: Cost
    test_size: int | None
    book: VerdictBook
    seen_share: float = 0.0
    seed: int = 0

    def of_run(self, trial: RunTrial, trained: Trained) -> Assessed:
        """The best model in full, and the others in brief."""
        best = trained.best
        last = trained.last
        before = trained.before
        assessed = self.in_full(best.put_into(trial), "Attacking the best model")
        record = replace(assessed.record, epoch=best.epoch, last=Brief.of(assessed.record.figures, last.epoch))
        if last.epoch != best.epoch:
            record = replace(record, last=self._brief(last.put_into(trial), last.epoch, "Attacking the last model"))
        if before is not None:
            title = "Attacking the model as it was before hardening"
            record = replace(record, before=self._brief(before.put_into(trial), before.epoch, title))
        return replace(assessed, record=record)

    def in_full(self, trial: AnyTrial, title: str) -> Assessed:
        settings = trial.settings
        (name, whole), *others = trial.tests.named.items()
        test = tested(whole, self.test_size, settings)
        if self.cost.seconds * len(test) > WHOLE_SET_SECONDS:
            console.say(f"Attacking {len(test):,} examples may take hours here; --test-size takes fewer.")
        evaluator = self._evaluator(trial)
        measured = self._with_curve(trial, evaluator, test, title)
        figures = replace(measured.figures, warnings=[*measured.figures.warnings, *seen_in_training(self.seen_share)])
        other_tests = {
            other: self._measure(trial, evaluator, examples, self._rows(trial, examples), f"Attacking {other}").figures
            for other, examples in others
        }
        notes: list[str] = []
        sample = partial(self._sample, trial, evaluator)
        outcome = AttackOutcome(evaluator.subject, whole, test, measured.verdicts, sample)
        findings = trial.threat.findings(outcome, notes.append)
        for note in notes:
            console.say(f"Note: {note}")
        test_set = TestSet(
            name=name,
            source=Path(settings.test_data or settings.data).name,
            available=len(whole),
            crc32=test.fingerprint(),
            whole_crc32=whole.fingerprint(),
            content=trial.tests.content_of(test),
        )
        record = Record(
            figures=figures,
            test_set=test_set,
            threat=trial.statement(),
            other_tests=other_tests,
            task_figures=findings.figures,
            notes=notes,
        )
        exhibits = trial.threat.exhibits(outcome) if self.processes.is_main else []
        return Assessed(record, [*exhibits, *findings.sections], findings.lines, measured.verdicts)

    def in_brief(self, trial: AnyTrial, title: str) -> Measurement:
        """The same attack on the first test set, at the model's threshold alone."""
        whole = trial.tests.first
        return self._measure(trial, _unranked(self._evaluator(trial)), whole, self._rows(trial, whole), title)

    def _brief(self, trial: AnyTrial, epoch: int, title: str) -> Brief:
        return Brief.of(self.in_brief(trial, title).figures, epoch)

    def _rows(self, trial: AnyTrial, examples: Examples) -> Tensor:
        return tested_rows(examples, self.test_size, trial.settings)

    def _evaluator(self, trial: AnyTrial) -> Evaluator:
        subject = trial.subject()
        attack = trial.settings.attack
        # Plain PGD goes first, so that its figure can be set beside published ones, and beside that of `auto`.
        attacks = ["pgd", "auto"] if attack == "auto" and "pgd" in subject.attacks else [attack]
        return Evaluator(subject=subject, attacks=attacks, seed=self.seed)

    def _with_curve(self, trial: AnyTrial, evaluator: Evaluator, test: Examples, title: str) -> Measurement:
        """The first test set's figures. The curve is measured apart where it takes only a sample."""
        settings = trial.settings
        whole = trial.tests.first
        rows = self._rows(trial, whole)
        wanted = settings.curve and settings.attack not in TOO_SLOW_FOR_A_CURVE
        curved = replace(evaluator, curve=trial.threat.curve(settings.eps) if wanted else ())
        sample = rows[self._curve_rows(trial, test)]
        if not curved.curve or len(sample) == len(rows):
            return self._measure(trial, curved, whole, rows, title)
        curve = self._measure(trial, _unranked(curved), whole, sample, "Attacking at other budgets").figures.curve
        measured = self._measure(trial, evaluator, whole, rows, title)
        return replace(measured, figures=replace(measured.figures, curve=curve))

    def _curve_rows(self, trial: AnyTrial, test: Examples) -> Tensor:
        """A sample for the curve. Where one class is attacked, the others cost nothing, and all of them stay."""
        attacked = trial.statement().attacked_class
        share = 1.0
        if attacked is not None:
            share = (test.labels == trial.decision.classes.index(attacked)).float().mean().item()
        return rows_at_most(test, int(self.cost.curve_size / max(share, 1e-9)), trial.settings.data_seed)

    def _measure(self, trial: AnyTrial, evaluator: Evaluator, whole: Examples, rows: Tensor, title: str) -> Measurement:
        examples = whole if len(rows) == len(whole) else whole.subset(rows)
        threat = evaluator.subject.threat
        key = PageKey(
            model=trial.model.checksum(),
            eps=float(threat.eps),
            norm=threat.norm,
            threat=json.dumps(trial.statement().identity, sort_keys=True),
            test_set=whole.fingerprint(),
            threshold=trial.decision.stated_threshold,
        )
        return measure(
            evaluator,
            DataSet(examples, self.processes, self.cost.batch_size),
            title=title,
            with_earlier=lambda found: self.book.merged(found, key, rows, len(whole)),
        )

    def _sample(self, trial: AnyTrial, evaluator: Evaluator) -> AttackState:
        whole = trial.tests.first
        count = min(self.cost.batch_size, max(16, int(SAMPLE_SECONDS / self.cost.seconds)))
        rows = torch.randperm(len(whole), generator=torch.Generator().manual_seed(0))[:count]
        states: list[AttackState] = []
        keeping = replace(
            evaluator,
            subject=replace(evaluator.subject, ranking=False, verifier=None),
            attacks=["auto"] if "autoattack" in evaluator.attacks else evaluator.attacks,
            keep=states.append,
        )
        keeping.batches([whole.batch(rows).to(self.processes.device)], lambda count: None)
        return states[0]


def _unranked(evaluator: Evaluator) -> Evaluator:
    """For figures at one threshold, which need no attack to go on past the boundary."""
    return replace(evaluator, subject=replace(evaluator.subject, ranking=False))
