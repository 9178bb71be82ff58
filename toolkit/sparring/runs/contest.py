"""Whether a hardening has beaten the model that it began with, and which of its candidates does so best.

This is decided on the validation split, never on test examples. Each candidate is attacked at its own threshold, and
the original at the threshold that gives it as many false positives. So no candidate wins by flagging more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparring.core.examples import Examples, rows_at_most
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.verdicts import Verdicts
from sparring.runs.assessment import AnyTrial, at_stated_rate, cost_of
from sparring.runs.parts.trainers import Candidate, RunTrial, Snapshot, StandIn, Trained
from sparring.runtime.processes import Processes

MOST_ATTACKED = 500  # Validation examples.
LEAST_ATTACKED = 30  # However low --attacked-size is.


@dataclass(frozen=True)
class Score:
    """A model's verdicts on the examples that the attacker is after.

    Attributes:
        right: for each, whether the model gets it right; `robust`, whether it still does under attack.
        resisted: for each, how many of the attacks that are measured one by one leave it right.
        false_positives: among all the examples. None with more than two classes.
    """

    right: Tensor
    robust: Tensor
    resisted: Tensor
    false_positives: int | None
    says_one_class: bool

    def lead_over(self, other: "Score") -> int:
        return int(self.robust.sum() - other.robust.sum())

    def beats(self, other: "Score") -> bool:
        """By more than the standard error of the paired difference, since two equal fits always differ a little."""
        disagreements = int((self.robust != other.robust).sum())
        return not self.says_one_class and self.lead_over(other) > math.sqrt(disagreements)

    def resists_more(self, other: "Score") -> bool:
        """Where one attack breaks both models everywhere, it still counts to stop the others."""
        signs = (self.resisted - other.resisted).sign()
        return self.lead_over(other) >= 0 and int(signs.sum()) > math.sqrt(int(signs.abs().sum()))


@dataclass(frozen=True)
class Match:
    """A candidate with its threshold set, and the original at the same false positives."""

    candidate: Candidate
    score: Score
    original: Score

    @property
    def is_won(self) -> bool:
        can_be_broken = bool((self.original.right & ~self.original.robust).any())
        return can_be_broken and (self.score.beats(self.original) or self.score.resists_more(self.original))

    def merit(self, *, at_one_rate: bool) -> tuple[int, int]:
        """Where all candidates keep to one rate, a large lead at fewer false positives is worth nothing by itself."""
        if at_one_rate:
            return int(self.score.robust.sum()), int(self.score.resisted.sum())
        return self.score.lead_over(self.original), int(self.score.resisted.sum() - self.original.resisted.sum())

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.candidate.name,
            "attacked": len(self.score.robust),
            "false_positives": self.score.false_positives,
            "right": int(self.score.right.sum()),
            "robust": int(self.score.robust.sum()),
            "original_robust": int(self.original.robust.sum()),
        }


@dataclass(frozen=True)
class Choice:
    """The outcome of a contest.

    Attributes:
        trained: the models to save, with their thresholds.
        winner: None where the original is kept.
        with_stand_in: whether a clone stood for the original in the matches.
    """

    trained: Trained
    winner: Match | None
    matches: list[Match]
    with_stand_in: bool


@dataclass(frozen=True)
class Contest:
    """Of the models that `trial` can hold."""

    trial: RunTrial
    validation: Examples
    processes: Processes

    def choose(self, trained: Trained) -> Choice:
        original = trained.before
        assert original is not None, "A hardening's trainer gives the model that it began with."
        stand_in = trained.stand_in
        rival = original if stand_in is None else stand_in.unseen
        candidates = trained.candidates or [Candidate(self.trial.settings.method, trained.best)]
        decided = [replace(each, snapshot=self.with_threshold(each.snapshot)) for each in candidates]
        matches = self._matches(decided, rival)
        if not any(match.is_won for match in matches):
            matches += self._matches(self._with_fewer_alarms(matches, rival), rival)

        won = [match for match in matches if match.is_won]
        at_one_rate = self.trial.settings.false_positive_rate is not None
        winner = max(won, key=lambda match: match.merit(at_one_rate=at_one_rate), default=None)
        if winner is not None and stand_in is not None and self._outdoes_its_stand_in(original, stand_in, winner.score):
            matches = [replace(match, original=self._level_with(original, match.score)) for match in matches]
            return Choice(self._keeping(trained, original, rival), None, matches, with_stand_in=False)
        if winner is None:
            return Choice(self._keeping(trained, original, rival), None, matches, stand_in is not None)
        best = winner.candidate.snapshot
        last = best if trained.last.epoch == best.epoch else self.with_threshold(trained.last)
        return Choice(replace(trained, best=best, last=last), winner, matches, stand_in is not None)

    def with_threshold(self, snapshot: Snapshot) -> Snapshot:
        if snapshot.decision is not None:
            return snapshot
        decided = at_stated_rate(snapshot.put_into(self.trial), self.validation, self.processes)
        return replace(snapshot, decision=decided.decision)

    def _matches(self, candidates: Sequence[Candidate], rival: Snapshot) -> list[Match]:
        scores_of_rival: dict[int | None, Score] = {}
        matches = []
        for candidate in candidates:
            score = self._score(candidate.snapshot.put_into(self.trial), f"Validating {candidate.name}")
            if score.false_positives not in scores_of_rival:
                scores_of_rival[score.false_positives] = self._level_with(rival, score)
            matches.append(Match(candidate, score, scores_of_rival[score.false_positives]))
        return matches

    def _with_fewer_alarms(self, matches: Sequence[Match], rival: Snapshot) -> list[Candidate]:
        """The candidates that flag more than the original does, at its false positives, if the threshold is free.

        Any model is robust once it flags enough, so a candidate may win only where the original is really used.
        """
        settings = self.trial.settings
        if settings.threshold is not None or settings.false_positive_rate is not None:
            return []
        own = false_positives_on(self._examples, rival.put_into(self.trial), self.processes)
        candidates = []
        for match in matches:
            if own is not None and own < (match.score.false_positives or 0):
                snapshot = match.candidate.snapshot
                level = at_false_positives(snapshot.put_into(self.trial), own, self._examples, self.processes)
                name = f"{match.candidate.name}, at the original's false positives"
                candidates.append(Candidate(name, replace(snapshot, decision=level.decision)))
        return candidates

    def _keeping(self, trained: Trained, original: Snapshot, rival: Snapshot) -> Trained:
        """A stated rate is met on examples that are new to the model, so the stand-in's threshold is the one."""
        if self.trial.settings.false_positive_rate is None:
            kept = self.with_threshold(original)
        else:
            kept = replace(original, decision=self.with_threshold(replace(rival, decision=None)).decision)
        return replace(trained, best=kept, last=kept)

    def _outdoes_its_stand_in(self, original: Snapshot, stand_in: StandIn, winner: Score) -> bool:
        """Whether the original itself holds its own against the winner, and not for having seen these examples.

        A model that was hardened before does: its file does not say how, so a clone of it is a plain model.
        """
        own = self._level_with(original, winner)
        if stand_in.seen is None or winner.beats(own):
            return False
        return own.beats(self._level_with(stand_in.seen(), winner))

    def _level_with(self, snapshot: Snapshot, other: Score) -> Score:
        held = at_false_positives(snapshot.put_into(self.trial), other.false_positives, self._examples, self.processes)
        return self._score(held, "Validating the original")

    @cached_property
    def _examples(self) -> Examples:
        """As many as can be attacked soon. Those of a class that is not attacked cost nothing, and all stay."""
        validation = self.validation
        is_target = is_attacked(validation.labels, self.trial)
        attacked = is_target.nonzero()[:, 0]
        most = min(MOST_ATTACKED, 2 * cost_of(self.trial, self.processes).curve_size)
        most = min(most, max(LEAST_ATTACKED, self.trial.settings.attacked_size or most))
        chosen = attacked[rows_at_most(validation.subset(attacked), most, self.trial.settings.data_seed)]
        return validation.subset(torch.cat([chosen, (~is_target).nonzero()[:, 0]]).sort().values)

    def _score(self, trial: AnyTrial, title: str) -> Score:
        examples = self._examples  # First, as choosing them gives the shared classifier `self.trial`'s decision.
        subject = trial.subject()
        also_attacks = subject.verifier is not None and subject.verifier.attack is not None
        subject = replace(subject, ranking=False, verifier=subject.verifier if also_attacks else None)
        batch_size = cost_of(trial, self.processes).batch_size
        verdicts = Evaluator(subject=subject, attacks=["auto"]).examples(examples, self.processes, batch_size, title)
        attacked = is_attacked(verdicts.labels, trial)
        right = torch.eq(verdicts.clean, verdicts.labels)
        resisted = sum(
            (right & ~broken.bool() for broken in verdicts.marks.values()), torch.zeros_like(verdicts.labels)
        )
        return Score(
            right=right[attacked],
            resisted=resisted[attacked],
            robust=verdicts.robust[attacked],
            false_positives=false_positives_in(verdicts, trial),
            says_one_class=len(verdicts.clean.unique()) == 1,
        )


def is_attacked(labels: Tensor, trial: AnyTrial) -> Tensor:
    attacked = trial.attacked
    return torch.ones_like(labels, dtype=torch.bool) if attacked is None else labels == attacked


def false_positives_in(verdicts: Verdicts, trial: AnyTrial) -> int | None:
    decision = trial.decision
    if len(decision.classes) != 2:
        return None
    return int(((verdicts.labels != decision.positive) & (verdicts.clean == decision.positive)).sum())


def false_positives_on(examples: Examples, trial: AnyTrial, processes: Processes) -> int | None:
    unattacked = Evaluator(subject=replace(trial.subject(), verifier=None, ranking=False), attacks=[])
    return false_positives_in(unattacked.examples(examples, processes, cost_of(trial, processes).batch_size), trial)


def at_false_positives(trial: AnyTrial, count: int | None, examples: Examples, processes: Processes) -> AnyTrial:
    """With the lowest threshold that flags at most so many of those examples' negatives. None changes nothing."""
    negatives = int((examples.labels != trial.decision.positive).sum())
    if count is None or negatives == 0:
        return trial
    if count == negatives:
        return trial.decided_by(trial.decision.at(0.0))
    settings = replace(trial.settings, threshold=None, false_positive_rate=count / negatives)
    return trial.decided_by(at_stated_rate(replace(trial, settings=settings), examples, processes).decision)
