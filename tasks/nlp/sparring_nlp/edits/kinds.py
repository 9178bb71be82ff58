"""The five kinds of edit. Each lists its changes at one position of a site, so that no long list is ever built."""

import random
import string
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from sparring_nlp.edits.lookalikes import INVISIBLE, SEPARATORS, STAND_INS, lookalikes
from sparring_nlp.edits.sites import LONGEST_WHOLE, Site
from sparring_nlp.threat import TextThreat
from sparring_nlp.words.scripts import PIECES, alphabet_for
from sparring_nlp.words.synonyms import Synonyms, listed_as

WHOLE = -1  # The position of the changes that rewrite a whole site.
NOWHERE = range(0)
ONLY_WHOLE = range(WHOLE, 0)
SHORTEST_WITH_TYPOS = 4
REPEATS = (1, 2, 3)
KEYBOARD = string.ascii_lowercase + string.digits + string.punctuation + " "
HIDING = "\u200b\u0435\u00e9"  # A zero-width space, a Cyrillic e, and an accented one.
MOST_OWN_CHARACTERS = 200
HARMLESS = (
    "afternoon", "again", "agenda", "also", "anyway", "attached", "autumn", "bridge", "calendar", "chapter", "coffee",
    "desk", "dinner", "evening", "garden", "hello", "here", "home", "kitchen", "later", "letter", "library", "lunch",
    "meeting", "monday", "morning", "notes", "office", "ok", "paper", "regards", "report", "river", "schedule",
    "station", "table", "then", "today", "tomorrow", "train", "weather", "weekend", "window", "yesterday",
)  # fmt: skip


class Change(NamedTuple):
    """A site's characters from `start` up to `end` give way to `new`."""

    start: int
    end: int
    new: str

    def made_to(self, text: str) -> str:
        return text[: self.start] + self.new + text[self.end :]


@lru_cache(1024)
def _insertions(at: int, characters: str) -> tuple[Change, ...]:
    return tuple(Change(at, at, each) for each in characters)


@lru_cache(4096)
def _replacements(at: int, old: str, characters: str) -> tuple[Change, ...]:
    """With the deletion."""
    return tuple(Change(at, at + 1, each) for each in ("", *characters) if each != old)


class Kind(ABC):
    @abstractmethod
    def positions(self, site: Site) -> range:
        """Where it may edit the site."""

    @abstractmethod
    def changes(self, site: Site, at: int) -> list[Change]:
        """Those that a search tries at one of those positions."""

    def random_change(self, site: Site, at: int, draw: random.Random) -> Change | None:
        """One of those, each as likely as any other."""
        changes = self.changes(site, at)
        return draw.choice(changes) if changes else None

    def count(self, site: Site, at: int) -> int:
        """How many changes are allowed there."""
        return len(self.changes(site, at))

    def changes_typing(self, site: Site, at: int, characters: str) -> list[Change]:
        """At least all the allowed changes that leave one of these characters at that position."""
        return self.changes(site, at)


@dataclass(frozen=True)
class Typos(Kind):
    """A word keeps its first and last letter. Where there are no spaces, no letter is known to be either."""

    latin_only: bool

    def positions(self, site: Site) -> range:
        if site.role == "word":
            return range(1, len(site.text)) if len(site.text) >= SHORTEST_WITH_TYPOS else NOWHERE
        if site.role == "letter":
            return range(len(site.text))
        return ONLY_WHOLE if site.role == "pair" else NOWHERE

    def changes(self, site: Site, at: int) -> list[Change]:
        word = site.text
        if site.role == "pair":
            first, second = (piece[0] for piece in PIECES.finditer(word))
            return [Change(0, len(word), second + first)]
        letters = string.ascii_lowercase if self.latin_only else alphabet_for(word)
        changeable = len(word) - 1 if site.role == "word" else len(word)
        changes = list(_insertions(at, letters))
        if at < changeable:
            changes += _replacements(at, word[at], letters)
        if at + 1 < changeable and word[at] != word[at + 1]:
            changes.append(Change(at, at + 2, word[at + 1] + word[at]))
        return changes


class Disguises(Kind):
    def positions(self, site: Site) -> range:
        if site.role == "word":
            return range(WHOLE, len(site.text))
        if site.role == "letter":
            return range(len(site.text))
        return ONLY_WHOLE if site.role == "run" else NOWHERE

    def changes(self, site: Site, at: int) -> list[Change]:
        if at == WHOLE:
            return list(_disguises_of_word(site.text))
        changes = list(_disguises_of_letter(at, site.text[at]))
        if at > 0 or site.role == "letter":
            changes += _insertions(at, SEPARATORS + INVISIBLE)
        return changes


@lru_cache(4096)
def _disguises_of_letter(at: int, letter: str) -> tuple[Change, ...]:
    forms = [*lookalikes(letter), letter.swapcase(), *(letter * (1 + more) for more in REPEATS)]
    return tuple(Change(at, at + 1, form) for form in forms if form != letter)


@lru_cache(4096)
def _disguises_of_word(word: str) -> tuple[Change, ...]:
    return tuple(Change(0, len(word), form) for form in dict.fromkeys(_restyled(word)) if form != word)


def _restyled(word: str) -> list[str]:
    """Another case throughout, digits and signs for one letter or for all, and a separator between all letters."""
    if len(word) > LONGEST_WHOLE:
        return []
    forms = [word.upper(), word.lower(), word.capitalize(), word.capitalize().swapcase()]
    for odd in (0, 1):
        forms.append("".join(each.upper() if at % 2 == odd else each.lower() for at, each in enumerate(word)))
    for letters in (*dict.fromkeys(word.lower()), "aeio", word.lower()):
        forms += [_with_stand_ins(word, letters, which) for which in (0, -1)]
    return forms + [separator.join(word) for separator in SEPARATORS]


def _with_stand_ins(word: str, letters: str, which: int) -> str:
    return "".join(STAND_INS.get(each.lower(), each)[which] if each.lower() in letters else each for each in word)


@dataclass(frozen=True)
class Characters(Kind):
    """Any character is allowed. A search tries a keyboard's, the example's own, and a few that hide."""

    fields: Sequence[str]

    @cached_property
    def _tried(self) -> str:
        own = sorted(set("".join(self.fields)))[:MOST_OWN_CHARACTERS]
        return "".join(dict.fromkeys([*KEYBOARD, *own, *HIDING]))

    def positions(self, site: Site) -> range:
        if site.role == "word":
            return range(len(site.text) + 1)
        if site.role == "letter":
            return range(len(site.text))
        return range(1) if site.role in ("other", "after word") else NOWHERE

    def changes(self, site: Site, at: int) -> list[Change]:
        return self.changes_typing(site, at, self._tried)

    def random_change(self, site: Site, at: int, draw: random.Random) -> Change:
        """Without listing them, as each example has its own."""
        inserted = "" if site.role == "after word" else self._tried
        replacing = ["", *self._tried.replace(site.text[at], "")] if at < len(site.text) else []
        number = draw.randrange(len(inserted) + len(replacing))
        if number < len(inserted):
            return Change(at, at, inserted[number])
        return Change(at, at + 1, replacing[number - len(inserted)])

    def count(self, site: Site, at: int) -> int:
        return 2 * sys.maxunicode

    def changes_typing(self, site: Site, at: int, characters: str) -> list[Change]:
        changes = [] if site.role == "after word" else list(_insertions(at, characters))
        if at < len(site.text):
            changes += _replacements(at, site.text[at], characters)
        return changes


@dataclass(frozen=True)
class SynonymSwaps(Kind):
    known: Synonyms

    def positions(self, site: Site) -> range:
        is_entry = site.role in ("word", "letter", "phrase") and listed_as(site.text) in self.known
        return ONLY_WHOLE if is_entry else NOWHERE

    def changes(self, site: Site, at: int) -> list[Change]:
        forms = (_in_case_of(site.text, other) for other in self.known[listed_as(site.text)])
        return [Change(0, len(site.text), form) for form in forms if form != site.text]


def _in_case_of(word: str, other: str) -> str:
    if word.isupper() and len(word) > 1:
        return other.upper()
    return other[:1].upper() + other[1:] if word[0].isupper() else other


class Padding(Kind):
    def positions(self, site: Site) -> range:
        return range(1) if site.role == "padding" else NOWHERE

    def changes(self, site: Site, at: int) -> list[Change]:
        return [Change(0, 0, f" {word}") for word in HARMLESS]


def kinds_of(threat: TextThreat, fields: Sequence[str]) -> list[Kind]:
    """The threat's kinds, in its order, for an example with these texts."""
    kinds: dict[str, Kind] = {
        "typos": Typos(threat.latin_words),
        "disguises": Disguises(),
        "characters": Characters(fields),
        "padding": Padding(),
    }
    if threat.thesaurus is not None:
        kinds["synonyms"] = SynonymSwaps(threat.thesaurus)
    return [kinds[name] for name in threat.kinds]
