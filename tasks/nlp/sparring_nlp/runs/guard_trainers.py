"""The candidates of `sparring harden nlp`: a guard around the model as it is, and around models trained behind it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone

from sparring.adversary.adapter import Adapter
from sparring.core import console
from sparring.core.decision import Decision
from sparring.core.errors import UsageError, first_line
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.methods.base import Method
from sparring.runs.assessment import planned_test_size
from sparring.runs.epochs import EpochTrainer
from sparring.runs.parts.trainers import Candidate, Job, Plan, Snapshot, StandIn, Trained, Trainer
from sparring.runtime.processes import Processes
from sparring_nlp.data.texts import Texts, Written
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.guard.adapter import GuardAdapter
from sparring_nlp.guard.calibration import calibrated
from sparring_nlp.guard.classifier import Guarded, GuardedClassifier, reader_of
from sparring_nlp.guard.known_words import known_words
from sparring_nlp.guard.practice import Practice, Style
from sparring_nlp.guard.refitting import Refitting
from sparring_nlp.guard.screen import Screen
from sparring_nlp.models.anatomy import lower_layers
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.runs.guard_card import Fitting, GuardedModel
from sparring_nlp.settings import TextSettings

KEYWORD_SHARE = 1.0  # For a transformer: see `Screen`.
INSPECTED = 64  # Training texts on which a transformer's padding is tried.


@dataclass(frozen=True, kw_only=True)
class GuardTrainer(Trainer):
    """By itself, for a model that cannot be trained: the candidates differ only in their guards.

    Attributes:
        threat: one that has seen no test example.
        decision: the original's, or that of --threshold.
    """

    settings: TextSettings
    held: GuardedModel
    threat: EditThreat
    decision: Decision
    training: Written
    validation: Written

    def plan(self, job: Job, processes: Processes, note: Note) -> Plan:
        trial = job.trial
        subject = trial.subject()
        attacks = Evaluator(subject=subject, attacks=[self.settings.attack]).attacks
        subject.threat.check(attacks, trial.tested(self.settings.test_size))
        return Plan("fp32", planned_test_size(trial, processes, note))

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        original = self.held.learned()
        rate = self.rate(original)
        candidates = [self.guard_alone(original, rate)]
        for style in self.practice.styles(self.settings.window)[1:]:
            fitting = replace(original, screen=self.practice.screen(style))
            candidates.append(self.candidate(f"guard, on {style.name}", fitting, rate))
        return _choice_among(candidates, Snapshot(0, original))

    @cached_property
    def practice(self) -> Practice:
        base = Screen(flagged=self.threat.attacked, max_characters=self.settings.max_characters)
        return Practice(_texts_of(self.training), self.training.labels.tolist(), base, self.threat.stated)

    def guard_alone(self, original: Fitting, rate: float | None) -> Candidate:
        """It changes as little of plain text as it can, since the model was trained on that."""
        self.held.use(original)
        window = self.settings.window or self.practice.usual_window
        words = known_words(self.held.core.classifier) | self.practice.learned.words
        screen = replace(self.practice.base, window=window, lowercase=False, reads_whole=True, words=words)
        return self.candidate(f"guard alone, on {Style(window).name}", replace(original, screen=screen), rate)

    def rate(self, original: Fitting) -> float | None:
        """Of false positives, for the candidates: that which is stated, or else the original's."""
        if self.settings.false_positive_rate is not None:
            return self.settings.false_positive_rate
        is_filter = self.threat.attacked is not None and len(self.decision.classes) == 2
        if self.settings.threshold is not None or not is_filter or not self._harmless:
            return None
        self.held.use(original)
        return float(np.mean(self.held.guarded().labels(self._harmless, self.decision) == self.decision.positive))

    def candidate(self, name: str, fitting: Fitting, rate: float | None, epoch: int = 0) -> Candidate:
        """With its threshold and its discount."""
        assert fitting.screen is not None
        self.held.use(fitting)
        inner = self.held.core.classifier
        with inner.running(inner.device), torch.no_grad():
            decision = replace(self.decision, by_predict=False)
            found = calibrated(fitting.screen, reader_of(inner), self._harmless, self._attacked, decision, rate)
        return Candidate(name, Snapshot(epoch, replace(fitting, screen=found.screen), found.decision))

    @cached_property
    def _harmless(self) -> list[str]:
        flagged = self.decision.positive if self.threat.attacked is None else self.threat.attacked
        labelled = zip(_texts_of(self.validation), self.validation.labels.tolist(), strict=True)
        return [text for text, label in labelled if label != flagged]

    @cached_property
    def _attacked(self) -> list[str]:
        labelled = zip(_texts_of(self.validation), self.validation.labels.tolist(), strict=True)
        return [text for text, label in labelled if label == self.threat.attacked]


@dataclass(frozen=True, kw_only=True)
class PipelineTrainer(GuardTrainer):
    """Refits clones. The original has probably seen the validation texts, so a clone that has not stands in for it."""

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        original = self.held.learned()
        texts = _texts_of(self.training)
        labels = original.core.classes_[self.training.labels.numpy()].tolist()  # type: ignore[attr-defined]
        is_validation_new = self.settings.validation_data is not None
        unseen = original if is_validation_new else _tried("clone", lambda: clone(original.core).fit(texts, labels))
        rate = self.rate(unseen or original)
        refitting = Refitting(original.core, self.practice, texts, labels, self.settings.seed)
        candidates = []
        for style in self.practice.styles(self.settings.window):
            name = f"refitted on {style.name}"
            if fitting := _tried(name, partial(refitting.fitted, style)):
                candidates.append(self.candidate(name, replace(fitting, screen=self.practice.screen(style)), rate))
        if is_validation_new or not candidates:
            candidates.insert(0, self.guard_alone(original, rate))
        stand_in = None if is_validation_new or unseen is None else StandIn(Snapshot(0, unseen))
        return replace(_choice_among(candidates, Snapshot(0, original)), stand_in=stand_in)


@dataclass(frozen=True, kw_only=True)
class TransformerTrainer(GuardTrainer):
    """Fine-tunes the model once, with the toolkit's epochs and checkpoints."""

    def plan(self, job: Job, processes: Processes, note: Note) -> Plan:
        return self._epochs.plan(job, processes, note)

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        original = self.held.learned()
        rate = self.rate(original)
        candidates = [self.guard_alone(original, rate)]
        self.held.use(original)
        trained = self._epochs.train(job, method, folder, processes)
        self._epochs.adapter.load_state_dict(trained.best.learned)
        tuned = self.held.core.learned()
        for style in self._styles:
            fitting = Fitting(tuned, replace(self.practice.screen(style), keyword_share=KEYWORD_SHARE))
            candidates.append(self.candidate(f"fine-tuned on {style.name}", fitting, rate, trained.best.epoch))
        return _choice_among(candidates, Snapshot(0, original))

    @cached_property
    def _styles(self) -> list[Style]:
        return self.practice.styles(self.settings.window)

    @cached_property
    def _epochs(self) -> EpochTrainer:
        inner = self.held.core.classifier
        assert isinstance(inner, TransformerClassifier)
        inner.model.requires_grad_()
        adapter = GuardAdapter(inner, self.threat.allowed, self.settings.edit_candidates, self.practice, self._styles)
        adapter.inspect(inner.examples(Texts.unlabelled([_texts_of(self.training)[:INSPECTED]]), with_text=False))
        frozen, _ = lower_layers(inner.model, self.settings.freeze_layers or 0)

        def freeze() -> None:
            for weight in frozen:
                weight.requires_grad_(False)

        return EpochTrainer(adapter, self._subject_for, end_warmup=freeze)

    def _subject_for(self, adapter: Adapter, eps: float) -> Subject:
        """For the choice of the best epoch."""
        window = self.held.core.classifier.window
        assert window is not None
        guarded = Guarded(TransformerClassifier(adapter.model, window), self.practice.screen(self._styles[0]))
        threat = copy.copy(self.threat)
        threat.classifier = GuardedClassifier(lambda: guarded, self.decision)
        return threat.subject(eps)


def _texts_of(examples: Written) -> list[str]:
    return list(examples.texts.columns[0])


def _tried(name: str, fit: Callable[[], object]) -> Fitting | None:
    try:
        return Fitting(fit())
    except UsageError:
        raise
    except Exception as error:  # It is the user's code.
        console.say(f"Note: The pipeline cannot be fitted again ({name}: {first_line(error)}), so that is left out.")
        return None


def _choice_among(candidates: list[Candidate], original: Snapshot) -> Trained:
    """The contest replaces both models with its winner."""
    last = candidates[-1].snapshot
    return Trained(best=last, last=last, before=original, candidates=candidates)
