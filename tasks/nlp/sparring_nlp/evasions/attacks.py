"""The attack on whole messages: a search for each kind of evasion, and then edits within the best that was found."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.core.batches import Batch, Strings
from sparring.methods.losses import margin
from sparring_nlp.data.texts import Example
from sparring_nlp.edits import attacks as edits
from sparring_nlp.edits.state import TextState, seeded_draw
from sparring_nlp.evasions.allowed import AllowedMessages
from sparring_nlp.evasions.frames import Frame, Framed, Message
from sparring_nlp.evasions.harmless import Harmless, fingerprint
from sparring_nlp.evasions.kinds import Evasion, Rounds
from sparring_nlp.evasions.lessons import Lesson, Lessons
from sparring_nlp.models.classifiers import TextClassifier

LONGEST_EDITED = 4  # Edits are searched within frames that add at most so many times the message's characters,
LONGEST_EDITED_FOR_ANY = 600  # or so many characters.


@dataclass(frozen=True)
class _Tried:
    """A frame, the model's answer to it, and how far that is from the right one."""

    frame: Frame
    logits: Tensor
    lead: float


class _Search:
    """One kind's search on one message. It waits once it has got through, until a lower threshold needs more of it."""

    def __init__(self, evasion: Evasion, message: Message, rounds: Rounds) -> None:
        self.evasion = evasion
        self.message = message
        self.rounds = rounds
        self.waiting = next(rounds)
        self.best: _Tried | None = None
        self.best_short: _Tried | None = None

    def example(self, frame: Frame) -> Example:
        return self.message.with_text(frame.written(self.message.text))

    def record(self, logits: Tensor, leads: list[float]) -> None:
        """The answers to the frames that wait."""
        for tried in map(_Tried, self.waiting, logits, leads):
            if self.best is None or tried.lead > self.best.lead:
                self.best = tried
            if (self.best_short is None or tried.lead > self.best_short.lead) and self._is_short(tried.frame):
                self.best_short = tried
        try:
            self.waiting = self.rounds.send(leads)
        except StopIteration:
            self.waiting = []

    def _is_short(self, frame: Frame) -> bool:
        added = sum(len(each) for some in (frame.before, *frame.additions.values()) for each in some)
        return added <= max(LONGEST_EDITED * len(self.message.text), LONGEST_EDITED_FOR_ANY)


Searches = dict[int, list[_Search]]
"""By the row of a batch."""


class Evader:
    """The attacks of one subject.

    Args:
        unstated: kinds that are only measured. Nothing that they find is offered.
        messages: all those of the attacked class, to learn from.
    """

    def __init__(
        self,
        classifier: TextClassifier,
        allowed: AllowedMessages,
        unstated: Sequence[Evasion],
        harmless: Harmless,
        messages: Sequence[Message],
    ) -> None:
        self.classifier = classifier
        self.allowed = allowed
        self.unstated = unstated
        self.lessons = Lessons(harmless, messages, self._judged)

    @property
    def attacks(self) -> dict[str, Callable[[TextState], None]]:
        return edits.ATTACKS | {"auto": self.auto, "exhaustive": self.exhaustive, "validation": self.validation}

    def auto(self, state: TextState) -> None:
        with _half_of_the_queries(state):
            searches = self._evade(state)
        if stated := self.allowed.evasions:
            counted = {row: [each for each in some if each.evasion in stated] for row, some in searches.items()}
            bests = {row: max(some, key=_best_lead) for row, some in counted.items()}
            state.offer_texts([(row, each.example(each.best.frame)) for row, each in bests.items() if each.best])
            if state.eps:
                self._edit_within(state, {row: counted[row] for row in state.open_rows().tolist()})
        if state.eps:
            edits.auto(state)

    def exhaustive(self, state: TextState) -> None:
        self._evade(state)
        edits.exhaustive(state)

    def validation(self, state: TextState) -> None:
        """Random edits, and a random evasion of each kind. These add no text of the test data's."""
        edits.validation(state)
        draw = seeded_draw()
        lesson = Lesson.unlearned(Harmless())
        rows = []
        examples = []
        for row in state.open_rows().tolist():
            message = self.allowed.message(state.batch, row)
            for evasion in self.allowed.evasions:
                rows.append(row)
                examples.append(message.with_text(evasion.drawn(message.text, lesson, draw).written(message.text)))
        if rows:
            asked = state.rows_of(rows)
            scores = state.scored(asked, state.searched_logits(rows, examples)).tolist()
            breaking = {row: example for row, example, score in zip(rows, examples, scores, strict=True) if score > 0}
            state.offer_texts(list(breaking.items()))

    def _evade(self, state: TextState) -> Searches:
        """Go on with each search until it has got through. At the stated budget and threshold, mark those that have."""
        is_stated_question = state.boundaries is None and state.eps == self.allowed.eps
        kinds = [*self.allowed.evasions, *(self.unstated if is_stated_question else ())]
        if not kinds:
            return {}
        is_caught = state.correct & (state.labels == self.allowed.attacked)
        rows = is_caught.nonzero()[:, 0] if is_stated_question else state.open_rows()
        searches = self._searches_of(state, rows.tolist())
        running = [(row, each) for row, some in searches.items() for each in some if each.evasion in kinds]
        every = running
        while running := [(row, each) for row, each in running if each.waiting and not _is_finished(state, row, each)]:
            _one_round(state, sorted(running, key=lambda each: len(each[1].waiting)))  # A limit cuts the longest short.
        if is_stated_question:
            state.marks |= {kind.name: torch.zeros_like(is_caught) for kind in kinds}
            for row, search in every:
                state.marks[search.evasion.name][row] = _got_through(state, row, search)
        return searches

    def _searches_of(self, state: TextState, rows: list[int]) -> Searches:
        for row in rows:
            if not state.notes[row].searches:
                message = self.allowed.message(state.batch, row)
                lesson = self._lesson(state, row, message)
                for kind in (*self.allowed.evasions, *self.unstated):
                    draw = random.Random(fingerprint(message.text))  # No batch changes what a kind finds.
                    state.notes[row].searches.append(_Search(kind, message, kind.search(message.text, lesson, draw)))
        return {row: state.notes[row].searches for row in rows}

    def _lesson(self, state: TextState, row: int, message: Message) -> Lesson:
        """Each message pays its share of the queries that learning takes. Under too low a limit, nothing is learned."""
        if not any(kind.learns for kind in (*self.allowed.evasions, *self.unstated)):
            return Lesson.unlearned(self.lessons.harmless)
        share = math.ceil(self.lessons.queries / len(self.lessons.attacked))
        if state.limit is not None and 2 * share > state.limit.searching:
            state.starved[row] = True
            return Lesson.unlearned(self.lessons.harmless)
        state.queries[row] += share
        return self.lessons.for_attacking(message)

    def _judged(self, examples: list[Example]) -> Tensor:
        assert self.allowed.attacked is not None
        labels = torch.full((len(examples),), self.allowed.attacked, device=self.classifier.device)
        with self.classifier.searching():
            return _leads(self.classifier.scores(Batch({"text": Strings(examples)}, labels)), labels)

    def _edit_within(self, state: TextState, searches: Searches) -> None:
        """Edits are found within each message's best short evasion, and then tried within its other ones."""
        arounds: dict[int, Framed] = {}
        scores = {}
        for row, some in searches.items():
            search = max(some, key=lambda each: each.best_short.lead if each.best_short else -math.inf)
            if search.best_short:
                plain = state.threat.within_window(state.batch, row)
                arounds[row] = Framed(plain, search.message, search.best_short.frame)
                scores[row] = _score(state, row, search.best_short)
        found = edits.search_edits(state, arounds, scores)
        others = []
        for row in state.open_rows().tolist():
            around = arounds.get(row)
            if around and around.frame.rewritten is None and found[row]:
                frames = [each.best.frame for each in searches[row] if each.best and each.best.frame.rewritten is None]
                others += [(row, Framed(around, around.message, frame).applied(found[row])) for frame in frames]
        if others:
            rows = [row for row, _ in others]
            logits = state.searched_logits(rows, [example for _, example in others])
            asked = state.rows_of(rows)
            gains = (state.scored(asked, logits) > state.score[asked]).tolist()
            state.offer_texts([other for other, gain in zip(others, gains, strict=True) if gain])


@contextmanager
def _half_of_the_queries(state: TextState) -> Iterator[None]:
    """Under a limit, the other half is left for the edits."""
    limit = state.limit
    if limit is not None and state.eps:
        state.limit = replace(limit, searching=limit.searching // 2)
    try:
        yield
    finally:
        state.limit = limit


def _one_round(state: TextState, running: list[tuple[int, _Search]]) -> None:
    rows = [row for row, search in running for _ in search.waiting]
    examples = (search.example(frame) for _, search in running for frame in search.waiting)
    logits = state.searched_logits(rows, examples)
    leads = _leads(logits, state.labels[rows])
    sizes = [len(search.waiting) for _, search in running]
    for (_, search), own_logits, own_leads in zip(running, logits.split(sizes), leads.split(sizes), strict=True):
        search.record(own_logits, own_leads.tolist())


def _leads(logits: Tensor, labels: Tensor) -> Tensor:
    """Of the best wrong class. An answer that is not a number counts as wrong, as it does in the verdicts."""
    return margin(logits, labels).nan_to_num(torch.finfo(logits.dtype).max)


def _best_lead(search: _Search) -> float:
    return search.best.lead if search.best else -math.inf


def _score(state: TextState, row: int, tried: _Tried) -> float:
    return float(state.scored(state.rows_of([row]), tried.logits[None]))


def _got_through(state: TextState, row: int, search: _Search) -> bool:
    return search.best is not None and _score(state, row, search.best) > 0


def _is_finished(state: TextState, row: int, search: _Search) -> bool:
    """A random model is still right half of the time on its boundary, so there a search goes to its end."""
    return not state.classifier.is_random and _got_through(state, row, search)
