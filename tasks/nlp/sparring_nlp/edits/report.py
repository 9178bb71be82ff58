"""Texts before and after the attack, with the edits marked and what is invisible made visible."""

import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.threat import EditThreat

SHOWN, CONTEXT, LONGEST_WORD = 12, 100, 40


def visible(text: str) -> str:
    """Characters that have no shape, or that reorder others, by their code points."""
    hidden = ("Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs")
    return "".join(
        f"⟨U+{ord(each):04X}⟩" if unicodedata.category(each) in hidden and each not in " \n" else each for each in text
    )


def _shortened(text: str, keep_start: bool, keep_end: bool) -> str:
    if len(text) <= 2 * CONTEXT:
        return visible(text)
    return visible(text[:CONTEXT] * keep_start + " … " + text[-CONTEXT:] * keep_end)


def _marked(around: Neighbours, edits: list[Edit], after: bool) -> list[list[Any]]:
    """As [text, whether it is marked]. The whole word is marked, unless it is very long."""
    pieces: list[list[Any]] = []
    for field, text in enumerate(around.fields):
        done, pieces = 0, pieces + [[" ⟂ ", False]] * bool(field)
        for edit in (edit for edit in sorted(edits) if around.sites[edit.site].field == field):
            _, at, word, _ = around.sites[edit.site]
            start, end = (0, len(word)) if len(word) <= LONGEST_WORD else (edit.start, edit.end)
            shown = word[start : edit.start] + edit.new + word[edit.end : end] if after else word[start:end]
            pieces += [[_shortened(text[done : at + start], done > 0, True), False], [visible(shown), True]]
            done = at + end
        pieces.append([_shortened(text[done:], True, False), False])
    return [piece for piece in pieces if piece[0]]


def _foreign_letters(around: Neighbours, edits: list[Edit]) -> str:
    """A look-alike cannot be seen, so it is named."""
    new = {each for edit in edits for each in edit.new if each.isalpha() and not each.isascii()}
    return "; ".join(
        f"{each} is {unicodedata.name(each, '?').lower()}" for each in sorted(new - {*"".join(around.fields)})
    )


def attacked_texts(subject: Subject, examples: Examples, verdicts: Verdicts, device: torch.device) -> list[Exhibit]:
    threat, classifier = subject.threat, subject.classifier
    broken = ((verdicts.clean == verdicts.labels) & ~verdicts.robust).nonzero()[:, 0]
    if len(broken) == 0:
        return []
    assert isinstance(threat, EditThreat) and verdicts.worst and classifier.classes
    before, names = examples.batch(broken).to(device), classifier.classes
    after = replace(before, inputs={"text": verdicts.worst["text"][broken]})
    arounds = [threat.neighbours(before, row) for row in range(len(broken))]
    found = [around.edits_to(text) or [] for around, text in zip(arounds, after.inputs["text"], strict=True)]

    def decisions(batch: Any) -> list[str]:
        with classifier.running(device), torch.no_grad():
            some = batch.select(slice(SHOWN))
            chances, chosen = classifier.scores(some).softmax(1), classifier.logits(some).argmax(1).tolist()
        shown = [classifier.positive] * len(chosen) if classifier.threshold is not None else chosen
        return [
            f"{names[at]} ({f'{names[of]} ' * (of != at)}{chance[of]:.0%})"
            for at, of, chance in zip(chosen, shown, chances, strict=True)
        ]

    rows = [
        [_marked(around, edits, False), was, _marked(around, edits, True), now + f". {note}" * bool(note)]
        for around, edits, was, now in zip(arounds, found, decisions(before), decisions(after), strict=False)
        for note in [_foreign_letters(around, edits)]
    ]
    sites = ([around.sites[edit.site] for edit in edits] for around, edits in zip(arounds, found, strict=True))
    words = Counter(
        word for each in sites for word in sorted({site.text.lower() for site in each if site.role == "word"})
    )
    common = [(word[:LONGEST_WORD], count) for word, count in words.most_common(10) if count > 1]
    caption = f"The first {len(rows)} of the {len(broken):,} texts that the attack broke. Edited words are marked."
    exhibits = [
        Exhibit("Before and after the attack", caption, columns=["Before", "Decision", "After", "Decision"], rows=rows)
    ]
    if common:
        table = [[word, f"{count:,}"] for word, count in common]
        shares = [count / len(broken) for _, count in common]
        caption = "The words that were edited most often, over all broken texts. The model leans on these."
        exhibits.append(
            Exhibit("What the attacker edited", caption, columns=["Word", "Texts"], rows=table, shares=shares)
        )
    return exhibits
