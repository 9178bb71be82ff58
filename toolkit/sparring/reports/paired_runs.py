"""Runs set against each other example by example, and the winner if that shows one."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from sparring.core.errors import UsageError
from sparring.evaluation.pairing import Pairing
from sparring.reports.comparison import at_false_positives, equal_false_positives, mismatches, names_of
from sparring.reports.headline import detection_of
from sparring.reports.outcomes import Outcomes, have_same_labels, outcomes_of
from sparring.storage.folder import Run


class Unpaired(UsageError):
    """Says why some runs' examples cannot be paired."""


@dataclass(frozen=True)
class Entrant:
    name: str
    run: Run
    outcomes: Outcomes

    @property
    def positives(self) -> np.ndarray | None:
        labels = self.outcomes.labels
        return None if labels is None else labels == self.run.metrics["positive_class"]

    def still_caught_at(self, false_positives: int) -> np.ndarray:
        """For each positive example. So many are caught there, and those are the ones with the highest worst scores."""
        assert self.outcomes.worst is not None
        worst = np.nan_to_num(self.outcomes.worst[self.positives], nan=-np.inf)
        rank = np.argsort(np.argsort(-worst, kind="stable"))
        return rank < at_false_positives(self.run.metrics, false_positives).still_caught.count


@dataclass(frozen=True)
class Match:
    """The leader, which is the pairing's first, against another run. `winner` is the name of one, or None."""

    leader: str
    other: str
    pairing: Pairing
    winner: str | None


@dataclass(frozen=True)
class Round:
    """The leader against each other run, on the `examples` that these words describe."""

    examples: str
    matches: list[Match]

    def sentences(self) -> list[str]:
        examples = f"Of the {self.matches[0].pairing.examples:,} {self.examples}"
        return [f"{examples}, {match.pairing.wins_in_words(match.leader, match.other)}." for match in self.matches]


@dataclass(frozen=True)
class PairedRuns:
    """The first of the `rounds` decides."""

    rounds: list[Round]

    @property
    def winner(self) -> str | None:
        """The leader, if it beats every other run."""
        matches = self.rounds[0].matches
        return matches[0].leader if all(match.winner == match.leader for match in matches) else None

    @property
    def conclusion(self) -> str:
        matches = self.rounds[0].matches
        leader = matches[0].leader
        level = [match for match in matches if match.winner != leader]
        if self.winner:
            rival = matches[0].other if len(matches) == 1 else "each of the others"
            return f"{leader} is the winner: it withstands the attacker more often than {rival}, beyond chance."
        if all(match.pairing.winner for match in level):
            return f"There is no winner: {leader} catches more under attack, but it also raises more false alarms."
        others = " or ".join(match.other for match in level if not match.pairing.winner)
        return f"There is no winner: the difference between {leader} and {others} could be chance."


def compare(first: str | PathLike[str], second: str | PathLike[str]) -> Pairing:
    """Pair the test examples of two runs or audits: how many each wins under attack, and McNemar's exact p.

    Detectors are paired on their positive examples, at equal false positives. Folders that differ in their examples,
    their threat model or their attack raise `UsageError`.
    """
    entrants = _entrants([Run(Path(first)), Run(Path(second))])
    (match,) = _rounds(entrants, leader=0)[0].matches
    if match.pairing.winner and not match.winner:
        raise Unpaired("The one that catches more also raises more false alarms. Give both one --false-positive-rate.")
    return match.pairing


def paired_runs(runs: Sequence[Run]) -> PairedRuns:
    """Of two runs or more. Raises `Unpaired` if they cannot be paired."""
    return PairedRuns(_rounds(_entrants(runs), leader=None))


def comparison_in_words(runs: Sequence[Run]) -> list[str]:
    """Lines for the terminal: the wins and the conclusion, or why there are none."""
    if len(runs) < 2 or mismatches(runs):
        return [f"Warning: {mismatch}" for mismatch in mismatches(runs)]
    try:
        paired = paired_runs(runs)
    except Unpaired as reason:
        return [f"No winner is named. {reason}"]
    return [*(sentence for each in paired.rounds for sentence in each.sentences()), paired.conclusion]


def _entrants(runs: Sequence[Run]) -> list[Entrant]:
    if differences := mismatches(runs):
        raise Unpaired(" ".join(differences))
    entrants = []
    for name, run in zip(names_of(runs), runs, strict=True):
        outcomes = outcomes_of(run)
        if outcomes is None:
            again = "Audit it again" if run.is_audit else "sparring evaluate stores them"
            raise Unpaired(f"{name} has no verdict for each example, so the examples cannot be paired. {again}.")
        entrants.append(Entrant(name, run, outcomes))
    first = entrants[0]
    for other in entrants[1:]:
        if not have_same_labels(first.outcomes, other.outcomes):
            raise Unpaired(f"{first.name} and {other.name} were tested on examples with different labels.")
        if part := _different_part(first.run, other.run):
            raise Unpaired(f"{first.name} and {other.name} were tested on examples that differ in {part}.")
    return entrants


def _different_part(first: Run, second: Run) -> str | None:
    own, others = (run.metrics["test_set"].get("parts", {}) for run in (first, second))
    return next((name for name in own if others.get(name, own[name]) != own[name]), None)


def _rounds(entrants: list[Entrant], leader: int | None) -> list[Round]:
    """With no `leader` given, it is the one that does best in the deciding round."""
    questions = _questions(entrants)
    if leader is None:
        leader = int(np.argmax([right.sum() for right in questions[0].right]))
    others = [place for place in range(len(entrants)) if place != leader]
    return [
        Round(question.examples, [_match(entrants, question, leader, other) for other in others])
        for question in questions
    ]


@dataclass(frozen=True)
class _Question:
    """Each entrant's `right` answers under attack, and its `false_alarms` where those could buy it a win."""

    examples: str
    right: list[np.ndarray]
    false_alarms: list[int] | None = None


def _questions(entrants: list[Entrant]) -> list[_Question]:
    """The one that decides comes first."""
    everything = _Question("test examples", [entrant.outcomes.robust for entrant in entrants])
    runs = [entrant.run for entrant in entrants]
    marks = [entrant.positives for entrant in entrants if entrant.positives is not None]
    are_detectors = all(detection_of(run.metrics) for run in runs) and len(marks) == len(runs)
    if not (are_detectors and all(np.array_equal(each, marks[0]) for each in marks)):
        return [everything]
    positives = marks[0]
    questions = [
        _Question(
            "positive examples, at each model's own threshold",
            [right[positives] for right in everything.right],
            false_alarms=[run.metrics["detection"]["false_positives"] for run in runs],
        ),
        everything,
    ]
    equal = equal_false_positives(runs)
    if equal is not None and all(entrant.outcomes.worst is not None for entrant in entrants):
        level = [entrant.still_caught_at(equal) for entrant in entrants]
        questions.insert(0, _Question(f"positive examples, at {equal:,} false positives each", level))
    return questions


def _match(entrants: list[Entrant], question: _Question, leader: int, other: int) -> Match:
    pairing = Pairing.of(question.right[leader], question.right[other])
    winner = None
    if pairing.winner is not None:
        better = leader if pairing.winner == "first" else other
        alarms = question.false_alarms
        flags_more = alarms is not None and alarms[better] > min(alarms[leader], alarms[other])
        winner = None if flags_more else entrants[better].name
    return Match(entrants[leader].name, entrants[other].name, pairing, winner)
