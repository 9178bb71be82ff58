"""The trainer of `sparring harden tabular`: a few refits of the user's model, among which the toolkit chooses."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.evaluation.evaluator import Evaluator
from sparring.files.reading import Note
from sparring.methods.base import Method
from sparring.runs.assessment import planned_test_size
from sparring.runs.parts.trainers import Candidate, Job, Plan, Snapshot, StandIn, Trained, Trainer
from sparring.runtime.processes import Processes
from sparring_tabular.attacks.threat import RowThreat, cells_of
from sparring_tabular.data.labels import balanced_weights
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.own import Staged
from sparring_tabular.refitting.casing import Casing
from sparring_tabular.refitting.inputs import differing_features
from sparring_tabular.refitting.learner import Learner
from sparring_tabular.refitting.lessons import Lesson
from sparring_tabular.refitting.refit import Refit
from sparring_tabular.runs.audited_table import AuditedTable
from sparring_tabular.trees.features import last_inputs, with_cells
from sparring_tabular.trees.hardening import Fit, Hardening

TRAINED = "trained on attacked rows"
WITHOUT_CATEGORIES = "trained on attacked rows, with the movable categories unused"
WITHOUT_MOVABLE = "with every movable column unused"


@dataclass(frozen=True)
class Refitting:
    """The user's model on one table of training rows."""

    casing: Casing
    learner: Learner
    rows: AuditedTable

    @cached_property
    def batch(self) -> Batch:
        examples = self.rows.examples(trains=True)
        return examples.batch(torch.arange(len(examples)))

    @cached_property
    def pilot(self) -> FrameClassifier:
        """Its steps and its last step, without any calibration or threshold."""
        table = self.rows.table
        foreign = copy.copy(table.foreign)
        foreign.model = Staged(self.casing.steps, model_of(self.learner.scorer(self.casing.last)))
        classifier = FrameClassifier(foreign, table.writer.of, table.writer)
        classifier.decision = Decision(table.classes)
        return classifier

    @cached_property
    def threat(self) -> RowThreat:
        table = self.rows.table
        settings = self.rows.settings
        attacked = table.rules.threat.attacked_among(table.classes)
        return RowThreat(rules=table.rules, attacked=attacked, eps=settings.eps, norm=settings.norm)

    @cached_property
    def refit(self) -> Refit:
        inputs = last_inputs(self.pilot, self.pilot.frame_of(self.batch))
        labels = self.batch.labels.numpy()
        return Refit(self.casing, self.learner, inputs, labels, self._weights(), self.rows.settings.seed % 2**31)

    def plain(self) -> Any:
        return self.refit(self.refit.plain)

    def lessons(self) -> Iterator[tuple[str, Lesson]]:
        """Each candidate's name and rows. There is always one."""
        reach = self.threat.reach(self.batch)
        numbers = np.union1d(np.flatnonzero(reach.moving.any(0)), list(self.threat.rules.derived)).astype(int)
        categories = np.flatnonzero(reach.free.any(0))
        refit = self.refit
        settings = self.rows.settings
        fit = Fit(refit.targets, refit.weights)
        hardening = Hardening(self.pilot, self.threat, self.batch, fit, np.random.default_rng(settings.seed))
        attacked = hardening.lesson(settings.method, self.learner).lesson
        yield TRAINED, attacked
        of_categories = self._features_of(numbers[:0], categories)
        of_all = self._features_of(numbers, categories)
        if 0 < len(of_categories) < len(of_all):
            yield WITHOUT_CATEGORIES, attacked.without(of_categories)
        if 0 < len(of_all) < refit.inputs.shape[1]:
            yield WITHOUT_MOVABLE, refit.plain.without(of_all)

    def _features_of(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """The features that depend on those columns: they change when every row gets the first one's cells there."""
        own_numbers, own_codes = (part.copy() for part in cells_of(self.batch))
        schema = self.threat.rules.schema
        own_numbers[:, numbers] = [schema.numeric[at].fill for at in numbers]
        own_codes[:, categories] = own_codes[:, categories].max(0)
        levelled = with_cells(self.batch, np.arange(len(self.batch)), own_numbers, own_codes)
        return differing_features(self.refit.inputs, last_inputs(self.pilot, self.pilot.frame_of(levelled)))

    def _weights(self) -> np.ndarray | None:
        """A sampler's work is done by weights: each class counts as much as it would after resampling."""
        labels = self.batch.labels
        by_class = np.ones(len(self.rows.table.classes))
        if self.rows.settings.class_weight == "balanced":
            by_class = balanced_weights(labels, len(by_class)).numpy()
        else:
            for sampler in self.casing.samplers:
                by_class *= _resampled_shares(sampler, labels.numpy(), len(by_class))
        own = self.batch.weights
        if own is None and (by_class == 1).all():
            return None
        return by_class[labels.numpy()] * (1 if own is None else own.numpy())


def _resampled_shares(sampler: Any, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each class's weight after a sampler of imbalanced-learn. A number as its strategy is the classes' new ratio."""
    counts = np.bincount(labels, minlength=classes)
    strategy = getattr(sampler, "sampling_strategy", "auto")
    if classes == 2 and isinstance(strategy, float):
        return np.where(counts == counts.min(), strategy * counts.max() / counts.min(), 1)
    balances = getattr(sampler, "_sampling_type", None) in ("over-sampling", "under-sampling")
    return counts.max() / counts if balances else np.ones(classes)


@dataclass(frozen=True)
class CandidateTrainer(Trainer):
    """It has no epochs and no checkpoints.

    Attributes:
        with_validation: the training and the validation rows together. None where the latter are new to the original.
    """

    training: Refitting
    with_validation: Refitting | None

    def plan(self, job: Job, processes: Processes, note: Note) -> Plan:
        trial = job.trial
        Evaluator(subject=trial.subject(), attacks=[trial.settings.attack])  # It refuses one that does not apply.
        return Plan(precision="fp32", test_size=planned_test_size(trial, processes, note))

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        console.say("Finding the attacker's worst version of each training row.")
        candidates = []
        for name, lesson in self.training.lessons():
            console.say(f"Fitting a candidate: {name}.")
            candidates.append(Candidate(name, Snapshot(1, self.training.refit(lesson))))
        first = candidates[0].snapshot
        original = Snapshot(0, self.training.casing.served)
        trained = Trained(best=first, last=first, before=original, candidates=candidates)
        seen = self.with_validation
        if seen is None:
            return trained
        console.say("Fitting a clone without the validation rows, to stand for the original there.")
        return replace(trained, stand_in=StandIn(Snapshot(0, self.training.plain()), lambda: Snapshot(0, seen.plain())))
