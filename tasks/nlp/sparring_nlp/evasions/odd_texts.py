"""False positives on harmless texts that are written oddly. A filter that flags all odd writing only looks robust."""

import random
from collections.abc import Mapping, Sequence
from typing import TypedDict

import torch

from sparring_nlp.data.texts import Example, Texts, Written, columns_of
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.evasions.frames import Message
from sparring_nlp.evasions.harmless import at_least
from sparring_nlp.evasions.spellings import Spelling, restylings, spacings
from sparring_nlp.models.classifiers import TextClassifier, clean_answers
from sparring_nlp.threat import TextThreat

MOST_SHORT = 300
MOST_LONG = 100
LONG_WORDS = 450
MISSPELLING = TextThreat(edits=2, kinds=["typos"])


class Flagged(TypedDict):
    texts: int
    flagged: int


def odd_versions(harmless: Sequence[Message]) -> dict[str, list[Example]]:
    """By their names in a report. They depend on the texts alone, so all models meet the same ones."""
    if not harmless:
        return {}
    draw = random.Random(0)
    chosen = draw.sample(harmless, min(MOST_SHORT, len(harmless)))
    texts = [message.text for message in harmless if message.text.strip()] or ["."]

    def respelled(spellings: list[Spelling]) -> list[Example]:
        return [message.with_text(draw.choice(spellings).written(message.text)) for message in chosen]

    def misspelled(message: Message) -> Example:
        around = Neighbours(message.example, MISSPELLING, MISSPELLING.edits)
        return around.applied(around.random_edits(draw, around.edits))

    def long(message: Message) -> Example:
        return message.with_text(" ".join(at_least(LONG_WORDS, draw.choices(texts, k=LONG_WORDS))))

    return {
        "restyled": respelled(restylings()),
        "spaced": respelled(spacings()),
        "misspelled": [misspelled(message) for message in chosen],
        "long": [long(message) for message in chosen[:MOST_LONG]],
    }


def false_positives(
    classifier: TextClassifier, attacked: int, harmless: Mapping[str, Sequence[Example]]
) -> dict[str, Flagged]:
    """How many of each set of harmless examples are given the attacked class."""
    counts = {}
    for name, examples in harmless.items():
        written = Written(Texts.unlabelled(columns_of(examples)))
        answers = clean_answers(classifier, written, classifier.device, at_once=MOST_SHORT)
        counts[name] = Flagged(texts=len(examples), flagged=int(torch.eq(answers, attacked).sum()))
    return counts
