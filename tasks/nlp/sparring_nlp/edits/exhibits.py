"""Texts before and after the attack, with the edits marked and what is invisible made visible."""

import unicodedata
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import regex
import torch

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.verdicts import Verdicts
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.edits.sites import LONGEST_WHOLE
from sparring_nlp.models.answers import answer_in_words
from sparring_nlp.models.classifiers import TextClassifier
from sparring_nlp.words.scripts import alphabet_for

SHOWN = 12
CONTEXT = 100
SHAPELESS = ("Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs")  # Unicode's categories.
IGNORABLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
NOT_WORDS = ("other", "after word", "padding")


class _Broken(NamedTuple):
    around: Neighbours
    edits: list[Edit]


class _Piece(NamedTuple):
    text: str
    is_marked: bool = False


def attacked_texts(
    classifier: TextClassifier, allowed: AllowedEdits, examples: Examples, verdicts: Verdicts
) -> list[Exhibit]:
    rows = ((verdicts.clean == verdicts.labels) & ~verdicts.robust).nonzero()[:, 0]
    if len(rows) == 0:
        return []
    assert verdicts.worst is not None
    before = examples.batch(rows).to(classifier.device)
    after = replace(before, inputs={"text": verdicts.worst["text"][rows]})
    by_row = {}
    for row, text in enumerate(after.inputs["text"]):
        around = allowed.neighbours(before, row)
        if (edits := edits_between(around, text)) is not None:  # The others took more than edits.
            by_row[row] = _Broken(around, edits)
    if not by_row:
        return []
    broken = list(by_row.values())
    shown = torch.tensor(list(by_row)[:SHOWN])
    answers = (answers_in_words(classifier, batch.select(shown)) for batch in (before, after))
    table = []
    for each, was, now in zip(broken, *answers, strict=False):
        remark = _foreign_letters(each)
        outcome = f"{now}. {remark}" if remark else now
        table.append([_marked(each, after=False), was, _marked(each, after=True), outcome])
    caption = f"The first {len(table)} of the {len(broken):,} texts that edits alone broke. Edited words are marked."
    columns = ["Before", "Decision", "After", "Decision"]
    return [Exhibit("Before and after the attack", caption, columns=columns, rows=table), *_commonest_words(broken)]


def answers_in_words(classifier: TextClassifier, batch: Batch) -> list[str]:
    with classifier.running(classifier.device), torch.no_grad():
        answers = zip(
            classifier.logits(batch).argmax(1).tolist(), classifier.probabilities(batch).tolist(), strict=True
        )
    return [answer_in_words(classifier.decision, chosen, chances) for chosen, chances in answers]


def _commonest_words(broken: list[_Broken]) -> list[Exhibit]:
    texts_with: Counter[str] = Counter()
    for around, edits in broken:
        sites = [around.sites[edit.site] for edit in edits]
        texts_with.update(sorted({site.text.lower() for site in sites if site.role not in NOT_WORDS}))
    common = [(word[:LONGEST_WHOLE], count) for word, count in texts_with.most_common(10) if count > 1]
    if not common:
        return []
    exhibit = Exhibit(
        "What the attacker edited",
        "The words that were edited most often, over all broken texts. The model leans on these.",
        columns=["Word", "Texts"],
        rows=[[word, f"{count:,}"] for word, count in common],
        shares=[count / len(broken) for _, count in common],
    )
    return [exhibit]


def _marked(broken: _Broken, after: bool) -> list[list[str | bool]]:
    """The whole of an edited word is marked, unless it is very long."""
    pieces = []
    for field, text in enumerate(broken.around.fields):
        if field > 0:
            pieces.append(_Piece(" ⟂ "))
        done = 0
        for number, change in sorted(broken.edits):
            site = broken.around.sites[number]
            if site.field != field:
                continue
            span = range(len(site.text)) if len(site.text) <= LONGEST_WHOLE else range(change.start, change.end)
            middle = change.new if after else site.text[change.start : change.end]
            marked = site.text[span.start : change.start] + middle + site.text[change.end : span.stop]
            pieces.append(_Piece(_shortened(text[done : site.start + span.start], keep_start=done > 0, keep_end=True)))
            pieces.append(_Piece(visible(marked), is_marked=True))
            done = site.start + span.stop
        pieces.append(_Piece(_shortened(text[done:], keep_start=True, keep_end=False)))
    return [list(piece) for piece in pieces if piece.text]


def _shortened(text: str, keep_start: bool, keep_end: bool) -> str:
    if len(text) <= 2 * CONTEXT:
        return visible(text)
    start = text[:CONTEXT] if keep_start else ""
    end = text[-CONTEXT:] if keep_end else ""
    return visible(f"{start} … {end}")


def visible(text: str) -> str:
    """Characters that have no shape, or that reorder others, by their code points."""

    def shown(character: str) -> str:
        has_no_shape = unicodedata.category(character) in SHAPELESS or IGNORABLE.match(character)
        is_shapeless = has_no_shape and character not in " \n"
        return f"⟨U+{ord(character):04X}⟩" if is_shapeless else character

    return "".join(map(shown, text))


def _foreign_letters(broken: _Broken) -> str:
    """A look-alike cannot be seen, so it is named. That is a letter from outside the word's alphabet."""
    named = set()
    for number, change in broken.edits:
        site = broken.around.sites[number]
        own = {*site.text, *site.text.swapcase(), *alphabet_for(site.text)}
        is_one_letter = len(change.new) == 1
        if is_one_letter and change.new.isalpha() and change.new not in own:
            named.add(change.new)
    return "; ".join(f"{each} is {unicodedata.name(each, '?').lower()}" for each in sorted(named))
