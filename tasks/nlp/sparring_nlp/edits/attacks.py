"""The attacks on real text. Each asks the model about many texts' candidates at once."""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from sparring.core.batches import Batch, Strings
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring_nlp.edits.classifiers import TextClassifier
from sparring_nlp.edits.neighbours import Example, Neighbours, fields_of
from sparring_nlp.edits.search import TextSearch
from sparring_nlp.edits.threat import EditThreat

CHARACTERS_AT_ONCE, TEXTS_AT_ONCE = 4_000_000, 4096
VALIDATION_TRIES = 8
BEYOND_THE_CUT = 60  # Characters that shorter tokens before them could bring into what the model reads.


def _chunks(tries: Iterator[tuple[int, Example]]) -> Iterator[list[tuple[int, Example]]]:
    chunk, size = [], 0
    for each in tries:
        chunk.append(each)
        if (size := size + sum(map(len, fields_of(each[1])))) >= CHARACTERS_AT_ONCE or len(chunk) == TEXTS_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _scores(state: AttackState, tries: list[tuple[int, Example]]) -> Tensor:
    rows = torch.tensor([row for row, _ in tries], device=state.labels.device)
    state.queries += rows.bincount(minlength=len(state.labels))
    batch = Batch({"text": Strings(text for _, text in tries)}, state.labels[rows])
    return state.scored(rows, state.classifier.logits(batch))


def _offer(state: AttackState, found: list[tuple[int, Example]]) -> None:
    if found:
        rows = torch.tensor([row for row, _ in found], device=state.labels.device)
        state.offer(rows, {"text": Strings(text for _, text in found)})


def _around(state: Any, row: int) -> Neighbours:
    return state.threat.neighbours(state.batch, row)


def _draw() -> random.Random:
    return random.Random(int(torch.randint(2**62, ())))


def auto(state: Any, to_the_end: bool = False) -> None:
    """A `TextSearch` for each text, all in step."""
    searches, draw = {}, _draw()
    for row in (state.movable.nonzero()[:, 0] if to_the_end else state.open_rows()).tolist():
        around = _around(state, row)
        spans = state.classifier.read_spans(around.example)
        read = [
            at
            for at, (field, start, word, _) in enumerate(around.sites)
            if spans[field].start - BEYOND_THE_CUT <= start + len(word) and start < spans[field].stop + BEYOND_THE_CUT
        ]
        clean = float(state.scored(torch.tensor([row]), state.clean[row : row + 1]))
        guide = state.classifier.guide(around, int(state.labels[row]))
        searches[row] = TextSearch(around, read, clean, random.Random(draw.random()), to_the_end, guide)
    running, answers = {row: search.steps() for row, search in searches.items()}, dict.fromkeys(searches)
    while answers:
        asked = {}
        for row, answer in answers.items():
            with contextlib.suppress(StopIteration):
                sets = running[row].send(answer)  # type: ignore[arg-type]
                if to_the_end or searches[row].best[0] <= 0:
                    asked[row] = sets
        tries = ((row, searches[row].around.applied(edits)) for row, sets in asked.items() for edits in sets)
        scores = itertools.chain.from_iterable(_scores(state, chunk).tolist() for chunk in _chunks(tries))
        answers = {row: [*itertools.islice(scores, len(sets))] for row, sets in asked.items()}
    _offer(state, [(row, each.around.applied(each.best[1])) for row, each in searches.items() if each.best[1]])


def exhaustive(state: AttackState) -> None:
    """Try every text that the threat allows. An example that none of them breaks is proved."""
    for row in (state.movable.nonzero()[:, 0] if state.goal else state.open_rows()).tolist():
        worst = -torch.inf
        for chunk in _chunks((row, text) for text in _around(state, row).every()):
            scores = _scores(state, chunk)
            if scores.max() > worst:
                worst = float(scores.max())
                _offer(state, [chunk[int(scores.argmax())]])
            if not state.unbroken[row] and not state.goal:
                break
        if worst <= 0 and state.unbroken[row]:
            state.prove(torch.tensor([row]))


def validation(state: AttackState) -> None:
    """The worst of a few random texts, which is enough to compare epochs."""
    draw, arounds = _draw(), {row: _around(state, row) for row in state.open_rows().tolist()}
    tries = [
        (row, around.applied(around.random_edits(draw, around.edits)))
        for row, around in arounds.items()
        for _ in range(VALIDATION_TRIES)
    ]
    if tries:
        scores = torch.cat([_scores(state, chunk) for chunk in _chunks(iter(tries))]).view(-1, VALIDATION_TRIES)
        top, which = scores.max(1)
        _offer(state, [tries[at * VALIDATION_TRIES + int(which[at])] for at in (top > 0).nonzero()[:, 0].tolist()])


def text_subject(classifier: TextClassifier, threat: EditThreat) -> Subject:
    attacks = {
        "auto": auto,
        "exhaustive": exhaustive,
        "validation": validation,
        "deepen": lambda state: auto(state, True),
    }
    return Subject(classifier=classifier, threat=threat, attacks=attacks, kept_inputs=("text",))
