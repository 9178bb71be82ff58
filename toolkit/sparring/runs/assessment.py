"""The final figures of a run or an audit: the attack on its test sets."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.core import console
from sparring.core.examples import Examples, checksum, rows_at_most
from sparring.core.exhibits import Exhibit
from sparring.evaluation.cheapest.search import with_cheapest
from sparring.evaluation.cost import WHOLE_SET_SECONDS, Cost
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.journal import Journal, OtherAnswers
from sparring.evaluation.measuring import DataSet, Measurement, measure
from sparring.evaluation.replay import Replay, check_replay
from sparring.evaluation.state import AttackState, Step
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import REPLAY, seen_in_training
from sparring.files.reading import Note
from sparring.runs.evidence import Evidence
from sparring.runs.figures import Brief, Record, TestSet
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.threats import AttackOutcome
from sparring.runs.parts.trainers import RunTrial, Trained
from sparring.runs.parts.trial import Trial
from sparring.runs.provenance import versions
from sparring.runs.verdict_book import PageKey, VerdictBook
from sparring.runtime.processes import Processes
from sparring.storage.evidence_files import UNFINISHED, evidence_folders, has_evasions
from sparring.storage.folder import stored

AnyTrial = Trial[HeldModel]
TOO_SLOW_FOR_A_CURVE = ("autoattack", "exhaustive")
SAMPLE_SECONDS = 3  # For the attack behind the report's examples.
SAMPLE_SIZE = 16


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
    if (wanted := trial.settings.attacked_size) is not None:
        present = trial.tested(None).labels.tolist().count(trial.attacked)
        if present < wanted:
            note(f"The test data has only {present:,} examples of the attacked class, and all are used.")
        return None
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
    evidence: Evidence


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Measures models, always on the same test examples.

    Attributes:
        test_size: the most examples of each test set, or None for all.
        book: what earlier attacks found. It gains what these find.
        seen_share: of the test examples, those that also occur in the training data.
        must_resume: saved batches that the model no longer agrees with raise `OtherAnswers`, and are not done again.
    """

    processes: Processes
    cost: Cost
    test_size: int | None
    book: VerdictBook
    seen_share: float = 0.0
    seed: int = 0
    must_resume: bool = False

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
        test = trial.tested(self.test_size)
        attacked = len(test) if trial.attacked is None else int((test.labels == trial.attacked).sum())
        if self.cost.seconds * attacked > WHOLE_SET_SECONDS and settings.attack != REPLAY:
            fewer = "--test-size" if trial.attacked is None else "--attacked-size"
            console.say(f"Attacking {attacked:,} examples may take hours here; {fewer} takes fewer.")
        evaluator = self._evaluator(trial)
        originals = trial.tests.originals
        has_inputs = originals is not None and originals.has_evasions_under(evaluator.subject)
        keeping = replace(evaluator, evasion_inputs=originals.changed) if originals and has_inputs else evaluator
        measured = self._with_curve(trial, keeping, test, title)
        evidence = Evidence(
            table=measured.figures.evidence,
            places=self._rows(trial, whole),
            originals=originals,
            journal=measured.journal if has_inputs else None,
        )
        figures = replace(measured.figures, warnings=[*measured.figures.warnings, *seen_in_training(self.seen_share)])
        other_tests = {
            other: self._measure(trial, evaluator, examples, self._rows(trial, examples), f"Attacking {other}").figures
            for other, examples in others
        }
        notes: list[str] = []
        if settings.max_queries is not None and evaluator.limit is None:
            notes.append("The attack follows this model's gradients, so --max-queries does not limit it.")
        sample = partial(self._sample, trial, evaluator, evidence)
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
            parts={} if originals is None else originals.checksums(evidence.places),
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
        return Assessed(record, [*exhibits, *findings.sections], findings.lines, measured.verdicts, evidence)

    def in_brief(self, trial: AnyTrial, title: str) -> Measurement:
        """The same attack on the first test set, at the model's threshold alone."""
        whole = trial.tests.first
        return self._measure(trial, _unranked(self._evaluator(trial)), whole, self._rows(trial, whole), title)

    def _brief(self, trial: AnyTrial, epoch: int, title: str) -> Brief:
        return Brief.of(self.in_brief(trial, title).figures, epoch)

    def _rows(self, trial: AnyTrial, examples: Examples) -> Tensor:
        return trial.tested_rows(examples, self.test_size)

    def _evaluator(self, trial: AnyTrial) -> Evaluator:
        """Its attack on stored evasions is added in `_measure`, as that is matched with the examples."""
        subject = trial.subject()
        settings = trial.settings
        # Plain PGD goes first, so that its figure can be set beside published ones, and beside that of `auto`.
        attacks = ["pgd", "auto"] if settings.attack == "auto" and "pgd" in subject.attacks else [settings.attack]
        return Evaluator(
            subject=subject,
            attacks=[name for name in attacks if name != REPLAY],
            seed=self.seed,
            max_queries=settings.max_queries,
        )

    def _with_curve(self, trial: AnyTrial, evaluator: Evaluator, test: Examples, title: str) -> Measurement:
        """The first test set's figures. The curve is measured apart where it takes only a sample."""
        settings = trial.settings
        whole = trial.tests.first
        rows = self._rows(trial, whole)
        if settings.cheapest:
            return self._measure(trial, with_cheapest(evaluator, own_curve=settings.curve), whole, rows, title)
        # Each further budget would need its own queries, and has no stored evasions.
        wanted = settings.curve and settings.attack not in (*TOO_SLOW_FOR_A_CURVE, REPLAY) and evaluator.limit is None
        curved = replace(evaluator, curve=trial.threat.curve(settings.eps) if wanted else ())
        sample = rows[self._curve_rows(trial, test)]
        if not curved.curve or len(sample) == len(rows):
            return self._measure(trial, curved, whole, rows, title)
        curve = self._measure(trial, _unranked(curved), whole, sample, "Attacking at other budgets").figures.curve
        measured = self._measure(trial, evaluator, whole, rows, title)
        return replace(measured, figures=replace(measured.figures, curve=curve))

    def _curve_rows(self, trial: AnyTrial, test: Examples) -> Tensor:
        """A sample for the curve. Where one class is attacked, the others cost nothing, and all of them stay."""
        share = 1.0 if trial.attacked is None else (test.labels == trial.attacked).float().mean().item()
        return rows_at_most(test, int(self.cost.curve_size / max(share, 1e-9)), trial.settings.data_seed)

    def _measure(self, trial: AnyTrial, evaluator: Evaluator, whole: Examples, rows: Tensor, title: str) -> Measurement:
        examples = whole if len(rows) == len(whole) else whole.subset(rows)
        settings = trial.settings
        subject = evaluator.subject
        key = PageKey(
            model=trial.model.checksum(),
            eps=float(subject.threat.eps),
            norm=subject.threat.norm,
            threat=json.dumps(trial.statement().identity, sort_keys=True),
            test_set=whole.fingerprint(),
            threshold=trial.decision.stated_threshold,
        )
        if settings.replay:
            replay = self._replay(settings.replay, trial, subject, whole, rows)
            evaluator = replace(evaluator, replay=replay, attacks=evaluator.attacks or [REPLAY])
        broken_earlier = self.book.broken(key, rows)
        if evaluator.evasion_inputs and broken_earlier.any():
            evaluator = replace(evaluator, recall=self._recall(trial, subject, rows, broken_earlier))
        pace = None if evaluator.only_replays else self.cost.pace(subject, trial.attacked)
        work = [key, pace, self.cost.batch_size, checksum([rows, broken_earlier])]
        journal = _journal(trial, evaluator, work)
        attack = partial(
            measure,
            evaluator,
            DataSet(examples, self.processes, self.cost.batch_size, pace, journal),
            title=title,
            with_earlier=lambda found: self.book.merged(found, key, rows, len(whole)),
        )
        try:
            return attack()
        except OtherAnswers:
            if self.must_resume:
                raise
            self.processes.from_main(partial(shutil.rmtree, journal.folder))
            return attack()

    def _replay(
        self, folders: Sequence[str | Path], trial: AnyTrial, subject: Subject, whole: Examples, rows: Tensor
    ) -> Replay:
        originals = trial.tests.originals
        check_replay(originals, subject)
        assert originals is not None
        examples = whole if len(rows) == len(whole) else whole.subset(rows)
        data_rows = originals.rows if whole is trial.tests.first else np.arange(len(whole))
        return Replay(folders, originals, examples, data_rows[rows.numpy()], subject, self.processes.device)

    def _recall(self, trial: AnyTrial, subject: Subject, rows: Tensor, broken_earlier: Tensor) -> Step:
        """The figures count what the run's earlier attacks broke, so the evidence needs those evasions too."""
        folders = [folder for folder in evidence_folders(trial.settings.folder) if has_evasions(folder)]
        stored_evasions = self._replay(folders, trial, subject, trial.tests.first, rows)

        def recall(state: AttackState) -> None:
            assert state.batch.index is not None
            is_lost = broken_earlier[state.batch.index.cpu()].to(state.unbroken.device) & state.unbroken
            with state.uncounted():
                stored_evasions.offer(state, is_lost)

        return recall

    def _sample(self, trial: AnyTrial, evaluator: Evaluator, evidence: Evidence) -> AttackState:
        """Some of the evidence; or where there are no evasions, a fresh attack on a random batch."""
        whole = trial.tests.first
        device = self.processes.device
        states: list[AttackState] = []
        subject = replace(evaluator.subject, ranking=False, verifier=None)
        shown = None if evidence.journal is None else evidence.first_evasions(SAMPLE_SIZE)
        if shown is None:
            count = min(self.cost.batch_size, max(SAMPLE_SIZE, int(SAMPLE_SECONDS / self.cost.seconds)))
            rows = torch.randperm(len(whole), generator=torch.Generator().manual_seed(0))[:count]
            attacks = ["auto"] if "autoattack" in evaluator.attacks else evaluator.attacks
            keeping = Evaluator(subject=subject, attacks=attacks, seed=self.seed, keep=states.append)
        else:
            rows = shown.places if len(shown.places) else torch.arange(1)
            keeping = Evaluator(subject=subject, attacks=[], recall=shown.offer_to, keep=states.append)
        keeping.batches([whole.batch(rows).to(device)], lambda count: None)
        return states[0]


def _journal(trial: AnyTrial, evaluator: Evaluator, work: Sequence[object]) -> Journal:
    """Its name stands for all that the verdicts depend on. Files may move, so `work` goes by their content."""
    settings = trial.settings
    stated = {name: value for name, value in stored(settings).items() if name not in (*settings.stored_paths, "replay")}
    attack = [evaluator.seed, list(evaluator.curve), evaluator.ranks, evaluator.evasion_inputs, bool(evaluator.refine)]
    replayed = None if evaluator.replay is None else evaluator.replay.checksum
    name = hashlib.blake2b(repr([work, stated, attack, replayed, versions()]).encode(), digest_size=8).hexdigest()
    return Journal(settings.folder / UNFINISHED / name)


def _unranked(evaluator: Evaluator) -> Evaluator:
    """For figures at one threshold, which need no attack to go on past the boundary."""
    return replace(evaluator, subject=replace(evaluator.subject, ranking=False))
