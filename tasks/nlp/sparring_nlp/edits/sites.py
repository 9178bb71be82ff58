"""The stretches of a text that an edit can fall on."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import regex

from sparring_nlp.threat import TextThreat
from sparring_nlp.words.scripts import LETTERS, PIECES, PIECES_AS_IN_LATIN, UNSPACED

LONGEST_WHOLE = 40  # A longer run of letters is not a word that people restyle.
UNSPACED_RUN = regex.compile(rf"(?V1)(?:(?=[[{LETTERS}]&&[{UNSPACED}]])\X){{2,{LONGEST_WHOLE + 1}}}")


Role = Literal[
    "word",
    "letter",  # Of a script without spaces, with its marks.
    "other",  # Any other character, or the empty end of a text.
    "after word",  # The same, where an insertion would be the word's.
    "padding",  # A slot for a word after the text.
    "pair",  # Two letters in a row, which can change places.
    "run",  # All letters in a row, which can be restyled together.
    "phrase",  # An entry in the list of synonyms that is more than one word or letter.
]
OVERLAPPING = ("pair", "run", "phrase")


class Site(NamedTuple):
    """What takes at most one edit. Of sites that overlap, only one is edited.

    Attributes:
        field: which text of a pair it is in.
    """

    field: int
    start: int
    text: str
    role: Role

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def overlaps(self, other: "Site") -> bool:
        return self.field == other.field and self.start < other.end and other.start < self.end


def sites_in(field: int, text: str, span: range, threat: TextThreat, edits: int) -> Iterator[Site]:
    """Those that reach into a span of the text, in the order of their starts. Some may allow no edit."""
    for site in _sites_in(field, text, span.stop, threat):
        if site.end > span.start or not site.text:
            yield site
    if span.stop == len(text) and "padding" in threat.kinds:
        yield from [Site(field, len(text), "", "padding")] * edits


def _sites_in(field: int, text: str, stop: int, threat: TextThreat) -> Iterator[Site]:
    any_character = "characters" in threat.kinds
    synonyms = threat.thesaurus
    phrases = synonyms if synonyms and synonyms.has_phrases and not threat.latin_words else None
    previous = None
    for piece in (PIECES_AS_IN_LATIN if threat.latin_words else PIECES).finditer(text):
        start = piece.start()
        if start >= stop:
            return
        if piece.lastgroup == "word":
            yield Site(field, start, piece[0], "word")
        elif piece.lastgroup == "letter":
            yield Site(field, start, piece[0], "letter")
            yield from _with_next_letters(field, text, piece, begins_run=previous != "letter")
        elif any_character:
            yield Site(field, start, piece[0], "after word" if previous == "word" else "other")
        for end in phrases.ends_of_entries(text, start) if phrases else ():
            if end > piece.end() or piece.lastgroup == "other":
                yield Site(field, start, text[start:end], "phrase")
        previous = piece.lastgroup
    if any_character and previous != "word":
        yield Site(field, len(text), "", "other")


def _with_next_letters(field: int, text: str, letter: "regex.Match[str]", begins_run: bool) -> Iterator[Site]:
    following = PIECES.match(text, letter.end())
    if following is None or following.lastgroup != "letter":
        return
    if following[0] != letter[0]:
        yield Site(field, letter.start(), letter[0] + following[0], "pair")
    run = UNSPACED_RUN.match(text, letter.start()) if begins_run else None
    if run is not None and len(run[0]) <= LONGEST_WHOLE:
        yield Site(field, letter.start(), run[0], "run")
