"""The state of an attack on real text, and what it remembers of a batch.

One batch is attacked at several budgets and thresholds. Those searches take the same first steps, so a text's scores
are kept, and the model is asked about it only once.
"""

import random
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from sparring.core.batches import Batch, Strings
from sparring.evaluation.state import AttackState
from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.ranking import Ranker
from sparring_nlp.models.classifiers import TextClassifier

T = TypeVar("T")

CHARACTERS_AT_ONCE = 4_000_000
TEXTS_AT_ONCE = 4096
MOST_REMEMBERED = 1_000_000  # Logits, in all.


def seeded_draw() -> random.Random:
    """Python's generator, seeded from torch's."""
    return random.Random(int(torch.randint(2**62, ())))


def chunks(items: Iterable[T], text_of: Callable[[T], Example]) -> Iterator[list[T]]:
    """Few enough to be written out at once."""
    chunk = []
    characters = 0
    for item in items:
        chunk.append(item)
        characters += sum(map(len, fields_of(text_of(item))))
        if characters >= CHARACTERS_AT_ONCE or len(chunk) == TEXTS_AT_ONCE:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk


@dataclass
class Notes:
    """About one example.

    Attributes:
        seed: of each search for its edits.
        logits: of its versions, by their hashes.
        searches: those that wait, to go on at a lower threshold.
    """

    seed: float
    logits: dict[int, list[float]] = field(default_factory=dict)
    searches: list[Any] = field(default_factory=list)


class Memory:
    """One subject's. It holds the notes of one batch at a time."""

    def __init__(self, classifier: TextClassifier) -> None:
        self.classifier = classifier
        self.ranker = Ranker(classifier)
        self._notes: dict[Hashable, Notes] = {}

    def notes_on(self, batch: Batch, clean: Tensor) -> list[Notes]:
        """For each row. Rows of the last batch keep theirs, unless their logits show that the model has changed."""
        places = range(len(batch)) if batch.index is None else batch.index.tolist()
        keys = list(zip(places, batch.inputs["text"], map(tuple, clean.tolist()), strict=True))
        if any(key not in self._notes for key in keys):
            draw = seeded_draw()
            self._notes = {key: Notes(draw.random()) for key in keys}
            self.ranker.forget_gradients()
        return [self._notes[key] for key in keys]

    @property
    def room(self) -> int:
        """How many versions of each example are remembered."""
        return MOST_REMEMBERED // (len(self._notes) * max(2, len(self.classifier.decision.classes)))


class TextState(AttackState):
    classifier: TextClassifier
    threat: AllowedEdits

    def __init__(
        self, classifier: TextClassifier, threat: AllowedEdits, batch: Batch, clean: Tensor, memory: Memory
    ) -> None:
        super().__init__(classifier, threat, batch, clean)
        self.memory = memory
        self.notes = memory.notes_on(batch, clean)

    def rows_of(self, rows: list[int]) -> Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self.labels.device)

    def searched_logits(self, rows: list[int], examples: Iterable[Example]) -> Tensor:
        """Of a version of the example in each of those rows. They guide a search, and decide no verdict."""
        logits: list[list[float]] = []
        for chunk in chunks(zip(rows, examples, strict=True), lambda version: version[1]):
            logits += self._recalled_or_asked(chunk)
        return self.clean.new_tensor(logits).view(len(rows), self.clean.shape[1])

    def _recalled_or_asked(self, versions: list[tuple[int, Example]]) -> list[list[float]]:
        known = [self.notes[row].logits.get(hash(example)) for row, example in versions]
        new = list(dict.fromkeys(version for version, logits in zip(versions, known, strict=True) if logits is None))
        fresh = {}
        if new:
            rows = self.rows_of([row for row, _ in new])
            batch = Batch({"text": Strings(example for _, example in new)}, self.labels[rows])
            with self.classifier.searching():
                fresh = dict(zip(new, self.asked_logits(rows, batch).tolist(), strict=True))
        room = 0 if self.classifier.is_random else self.memory.room
        is_starved = self.starved.tolist()  # Then some of those logits are not the model's.
        for (row, example), logits in fresh.items():
            if len(self.notes[row].logits) < room and not is_starved[row]:
                self.notes[row].logits[hash(example)] = logits
        return [logits or fresh[version] for version, logits in zip(versions, known, strict=True)]

    def offer_texts(self, versions: list[tuple[int, Example]]) -> None:
        """For the verdict, each with its row. What is already a row's worst needs no second look."""
        fresh = [(row, example) for row, example in versions if example != self.worst["text"][row]]
        if fresh:
            self.offer(self.rows_of([row for row, _ in fresh]), {"text": Strings(example for _, example in fresh)})
