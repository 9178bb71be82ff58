"""The attacks on real text. Each asks the model about many texts' candidates at once."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch

from sparring.core.batches import Batch, Strings
from sparring_nlp.data.texts import Example
from sparring_nlp.edits.allowed import MOST_PER_TEXT
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.search import TextSearch
from sparring_nlp.edits.state import TextState, chunks, seeded_draw

VALIDATION_TRIES = 8


class _Candidate(NamedTuple):
    """`read` is as much of what the edits give as the model reads."""

    edits: Sequence[Edit]
    read: Example


def _rows_to_attack(state: TextState, past_the_boundary: bool) -> list[int]:
    return (state.movable.nonzero()[:, 0] if past_the_boundary else state.open_rows()).tolist()


def auto(state: TextState, to_the_end: bool = False) -> None:
    arounds = {row: state.threat.within_window(state.batch, row) for row in _rows_to_attack(state, to_the_end)}
    clean = state.scored(torch.arange(len(state.labels), device=state.labels.device), state.clean).tolist()
    search_edits(state, arounds, dict(enumerate(clean)), to_the_end)


def search_edits(
    state: TextState, arounds: Mapping[int, Neighbours], unedited: Mapping[int, float], to_the_end: bool = False
) -> dict[int, list[Edit]]:
    """A `TextSearch` for each of these rows, all in step, from its score without edits. Gives the best edits."""
    searches = {}
    for row, around in arounds.items():
        suggestions = partial(state.memory.ranker.suggested, around, int(state.labels[row]))
        searches[row] = TextSearch(around, unedited[row], state.notes[row].seed, to_the_end, suggestions)
    running = {row: search.steps() for row, search in searches.items()}
    answers: dict[int, list[float] | None] = dict.fromkeys(searches)
    while answers:
        asked = {}
        for row, answer in answers.items():
            with contextlib.suppress(StopIteration):
                sets = next(running[row]) if answer is None else running[row].send(answer)
                if to_the_end or searches[row].best.score <= 0:
                    asked[row] = sets
        rows = [row for row, sets in asked.items() for _ in sets]
        versions = (arounds[row].as_read(edits) for row, sets in asked.items() for edits in sets)
        scores = iter(state.scored(state.rows_of(rows), state.searched_logits(rows, versions)).tolist())
        answers = {row: list(itertools.islice(scores, len(sets))) for row, sets in asked.items()}
    found = {row: search.best.edits for row, search in searches.items()}
    state.offer_texts([(row, arounds[row].applied(edits)) for row, edits in found.items() if edits])
    return found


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
    candidates = (_Candidate(edits, around.as_read(edits)) for edits in around.every_set())
    for chunk in chunks(candidates, lambda candidate: candidate.read):
        rows = state.rows_of([row] * len(chunk))
        scores = state.ask(rows, Batch({"text": Strings(candidate.read for candidate in chunk)}, state.labels[rows]))
        if scores.max() > worst:
            worst = float(scores.max())
            state.offer_texts([(row, around.applied(chunk[int(scores.argmax())].edits))])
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
    arounds = {row: state.threat.within_window(state.batch, row) for row in state.open_rows().tolist()}
    rows = [row for row in arounds for _ in range(VALIDATION_TRIES)]
    sets = [arounds[row].random_edits(draw, arounds[row].edits) for row in rows]
    versions = (arounds[row].as_read(edits) for row, edits in zip(rows, sets, strict=True))
    scores = state.scored(state.rows_of(rows), state.searched_logits(rows, versions)).view(-1, VALIDATION_TRIES)
    worst, which = scores.max(1)
    breaking = [at * VALIDATION_TRIES + int(which[at]) for at in (worst > 0).nonzero()[:, 0].tolist()]
    state.offer_texts([(rows[at], arounds[rows[at]].applied(sets[at])) for at in breaking])


ATTACKS: dict[str, Callable[[TextState], None]] = {
    "auto": auto,
    "exhaustive": exhaustive,
    "validation": validation,
    "deepen": partial(auto, to_the_end=True),
}
