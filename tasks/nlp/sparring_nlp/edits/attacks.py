"""The attacks on real text. Each asks the model about many texts' candidates at once."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from sparring.core.batches import Batch, Strings
from sparring.evaluation.state import AttackState
from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.allowed import MOST_PER_TEXT, AllowedEdits
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.ranking import suggestions_by_gradient
from sparring_nlp.edits.search import TextSearch
from sparring_nlp.models.classifiers import TextClassifier

T = TypeVar("T")

CHARACTERS_AT_ONCE = 4_000_000
TEXTS_AT_ONCE = 4096
VALIDATION_TRIES = 8


class TextState(AttackState):
    classifier: TextClassifier
    threat: AllowedEdits


class Candidate(NamedTuple):
    """Edits to the example in that row of the batch. `read` is as much of the result as the model reads."""

    row: int
    around: Neighbours
    edits: Sequence[Edit]
    read: Example


def _candidate(row: int, around: Neighbours, edits: Sequence[Edit]) -> Candidate:
    return Candidate(row, around, edits, around.as_read(edits))


def _chunks(candidates: Iterable[T], read: Callable[[T], Example] = attrgetter("read")) -> Iterator[list[T]]:
    chunk = []
    characters = 0
    for candidate in candidates:
        chunk.append(candidate)
        characters += sum(map(len, fields_of(read(candidate))))
        if characters >= CHARACTERS_AT_ONCE or len(chunk) == TEXTS_AT_ONCE:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk


def _rows(state: TextState, candidates: list[Candidate]) -> Tensor:
    return torch.tensor([candidate.row for candidate in candidates], device=state.labels.device)


def _scores(state: TextState, candidates: list[Candidate]) -> Tensor:
    rows = _rows(state, candidates)
    batch = Batch({"text": Strings(candidate.read for candidate in candidates)}, state.labels[rows])
    return state.ask(rows, batch)


def logits_of(state: TextState, rows: list[int], examples: Iterable[Example]) -> Tensor:
    """Of a version of the example in each of those rows. Only so many are written out at once."""
    remaining = iter(rows)
    parts = []
    for chunk in _chunks(examples, lambda example: example):
        some = torch.tensor(list(itertools.islice(remaining, len(chunk))), device=state.labels.device)
        parts.append(state.asked_logits(some, Batch({"text": Strings(chunk)}, state.labels[some])))
    return torch.cat(parts)


def _offer(state: TextState, candidates: list[Candidate]) -> None:
    """In full, for the verdict."""
    if candidates:
        texts = Strings(candidate.around.applied(candidate.edits) for candidate in candidates)
        state.offer(_rows(state, candidates), {"text": texts})


def _rows_to_attack(state: TextState, past_the_boundary: bool) -> list[int]:
    return (state.movable.nonzero()[:, 0] if past_the_boundary else state.open_rows()).tolist()


def seeded_draw() -> random.Random:
    """Python's generator, seeded from torch's."""
    return random.Random(int(torch.randint(2**62, ())))


def auto(state: TextState, to_the_end: bool = False) -> None:
    arounds = {row: state.threat.within_window(state.batch, row) for row in _rows_to_attack(state, to_the_end)}
    clean = state.scored(torch.arange(len(state.labels), device=state.labels.device), state.clean).tolist()
    search_edits(state, arounds, dict(enumerate(clean)), to_the_end)


def search_edits(
    state: TextState, arounds: Mapping[int, Neighbours], unedited: Mapping[int, float], to_the_end: bool = False
) -> dict[int, list[Edit]]:
    """A `TextSearch` for each of these rows, all in step, from its score without edits. Gives the best edits."""
    draw = seeded_draw()
    searches = {}
    for row, around in arounds.items():
        suggestions = (
            suggestions_by_gradient(state.classifier, around, int(state.labels[row])) if around.edits else None
        )
        searches[row] = TextSearch(around, unedited[row], random.Random(draw.random()), to_the_end, suggestions)
    running = {row: search.steps() for row, search in searches.items()}
    answers: dict[int, list[float] | None] = dict.fromkeys(searches)
    while answers:
        asked = {}
        for row, answer in answers.items():
            with contextlib.suppress(StopIteration):
                sets = next(running[row]) if answer is None else running[row].send(answer)
                if to_the_end or searches[row].best.score <= 0:
                    asked[row] = sets
        candidates = (_candidate(row, searches[row].around, edits) for row, sets in asked.items() for edits in sets)
        scores = itertools.chain.from_iterable(_scores(state, chunk).tolist() for chunk in _chunks(candidates))
        answers = {row: list(itertools.islice(scores, len(sets))) for row, sets in asked.items()}
    _offer(state, [_candidate(row, each.around, each.best.edits) for row, each in searches.items() if each.best.edits])
    return {row: each.best.edits for row, each in searches.items()}


def exhaustive(state: TextState) -> None:
    """Try every text that the threat allows. An example that none of them breaks is proved.

    The edits within the window come first. The others are left out only where they cannot change a token that is read.
    """
    for row in _rows_to_attack(state, bool(state.goal)):
        around = state.threat.within_window(state.batch, row)
        is_proved = _withstands_all(state, row, around)
        if not is_proved and state.unbroken[row] and around.clipped_fields:
            whole = state.threat.neighbours(state.batch, row)
            is_proved = whole.count() <= MOST_PER_TEXT and _withstands_all(state, row, whole)
        if is_proved and state.unbroken[row]:
            state.prove(torch.tensor([row]))


def _withstands_all(state: TextState, row: int, around: Neighbours) -> bool:
    """Whether no set of these edits breaks the example, whatever is done to the part of it that is left out."""
    worst = -torch.inf
    rest_is_unread = _rest_is_unread(state, around, [around.as_read([])])
    for chunk in _chunks(_candidate(row, around, edits) for edits in around.every_set()):
        scores = _scores(state, chunk)
        if scores.max() > worst:
            worst = float(scores.max())
            _offer(state, [chunk[int(scores.argmax())]])
        if not state.unbroken[row] and not state.goal:
            return False
        rest_is_unread = rest_is_unread and _rest_is_unread(state, around, [candidate.read for candidate in chunk])
    return worst <= 0 and rest_is_unread


def _rest_is_unread(state: TextState, around: Neighbours, parts: list[Example]) -> bool:
    """Where both texts of a pair are cut, an edit far beyond the window can change how they share it."""
    clipped = around.clipped_fields
    window = state.threat.window
    if window is None or not clipped:
        return True
    return len(clipped) == 1 and window.is_filled_by(parts, clipped[0])


def validation(state: TextState) -> None:
    """The worst of a few random texts, which is enough to compare epochs."""
    draw = seeded_draw()
    candidates = []
    for row in state.open_rows().tolist():
        around = state.threat.within_window(state.batch, row)
        sets = (around.random_edits(draw, around.edits) for _ in range(VALIDATION_TRIES))
        candidates += [_candidate(row, around, edits) for edits in sets]
    if candidates:
        scores = torch.cat([_scores(state, chunk) for chunk in _chunks(candidates)]).view(-1, VALIDATION_TRIES)
        worst, which = scores.max(1)
        broken = (worst > 0).nonzero()[:, 0].tolist()
        _offer(state, [candidates[at * VALIDATION_TRIES + int(which[at])] for at in broken])


ATTACKS: dict[str, Callable[[TextState], None]] = {
    "auto": auto,
    "exhaustive": exhaustive,
    "validation": validation,
    "deepen": partial(auto, to_the_end=True),
}
