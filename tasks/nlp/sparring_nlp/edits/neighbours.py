"""One example's neighbours: the texts that a few edits reach."""

import itertools
import math
import random
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sparring_nlp.edits import kinds
from sparring_nlp.threat import TextThreat

Example = Any
"""A string, or a tuple of the two strings of a pair."""
Place = tuple[str, int]
"""A kind of edit, and a position within a site."""


class Site(NamedTuple):
    """What takes at most one edit: a word, any other character, a text's end, or a slot for padding after it."""

    field: int
    start: int
    text: str
    role: str  # "word", "other", "after word" (where an insertion would be the word's), or "padding".


class Edit(NamedTuple):
    site: int
    start: int  # Within the site.
    end: int
    new: str


def fields_of(example: Example) -> tuple[str, ...]:
    return (example,) if isinstance(example, str) else tuple(example)


def _is_letter(character: str) -> bool:
    """With the marks on letters, which in many scripts are the vowels."""
    return character.isalpha() or (character >= "\u0300" and unicodedata.category(character)[0] == "M")


class Neighbours:
    def __init__(self, example: Example, threat: TextThreat, edits: int) -> None:
        self.example, self.fields, self.threat, self.edits = example, fields_of(example), threat, edits
        self.sites = [
            site
            for field, text in enumerate(self.fields)
            if threat.attacked_text in (None, field)
            for site in self._sites(field, text)
        ]

    def _sites(self, field: int, text: str) -> Iterator[Site]:
        at, role, anywhere = 0, "other", "characters" in self.threat.kinds
        for is_word, run in itertools.groupby(text, _is_letter):
            for piece in ["".join(run)] if is_word else run:
                site = Site(field, at, piece, "word" if is_word else role)
                if self._has_places(site) if is_word else anywhere:
                    yield site
                at, role = at + len(piece), "after word" if is_word else "other"
        if anywhere and role == "other":
            yield Site(field, at, "", role)
        yield from [Site(field, at, "", "padding")] * (self.edits if "padding" in self.threat.kinds else 0)

    def _has_places(self, site: Site) -> bool:
        return any(self._positions(site, kind) for kind in self.threat.kinds)

    def _positions(self, site: Site, kind: str) -> range:
        if site.role == "padding":
            return range(kind == "padding")
        if kind == "synonyms" and kinds.listed_as(site.text) not in self.threat.synonyms:  # type: ignore[operator]
            return range(0)
        return kinds.positions(kind, site.text, site.role == "word")

    def places(self, site: int) -> list[Place]:
        return [(kind, at) for kind in self.threat.kinds for at in self._positions(self.sites[site], kind)]

    @cached_property
    def _alphabet(self) -> list[str]:
        """What a search tries under `characters`: a keyboard, the text's own characters, and a few that hide."""
        own = sorted({*"".join(self.fields)})[:200]
        return [*dict.fromkeys([*kinds.KEYBOARD, *own, "\u200b", "\u0435", "\u00e9"])]

    def at(self, site: int, place: Place, alphabet: Iterable[str] | None = None) -> list[kinds.Change]:
        (kind, at), (_, _, word, role) = place, self.sites[site]
        if kind == "characters":
            return kinds.characters(word, at, self._alphabet if alphabet is None else alphabet, role != "after word")
        if kind == "synonyms":
            return kinds.synonyms(word, self.threat.synonyms)  # type: ignore[arg-type]
        return kinds.padding() if kind == "padding" else getattr(kinds, kind)(word, at)

    def applied(self, edits: Iterable[Edit]) -> Example:
        fields = list(self.fields)
        for site, start, end, new in sorted(edits, reverse=True):
            field, at = self.sites[site][:2]
            fields[field] = fields[field][: at + start] + new + fields[field][at + end :]
        return fields[0] if isinstance(self.example, str) else tuple(fields)

    def random_edit(self, site: int, draw: random.Random) -> Edit | None:
        """Each kind is as likely as any other."""
        spans = [(kind, span) for kind in self.threat.kinds if (span := self._positions(self.sites[site], kind))]
        kind, span = draw.choice(spans)
        changes = self.at(site, (kind, draw.choice(span)))
        return Edit(site, *draw.choice(changes)) if changes else None

    def random_edits(self, draw: random.Random, count: int, among: Sequence[int] | None = None) -> list[Edit]:
        among = range(len(self.sites)) if among is None else among
        return [edit for site in draw.sample(among, min(count, len(among))) if (edit := self.random_edit(site, draw))]

    def count(self) -> int:
        """How many sets of edits there are. A few give the same text."""
        ways = [1] + [0] * self.edits
        for site in range(len(self.sites)):
            size = sum(
                2 * sys.maxunicode if place[0] == "characters" else len(self.at(site, place))
                for place in self.places(site)
            )
            ways = [1] + [more + size * fewer for fewer, more in itertools.pairwise(ways)]
        return sum(ways) - 1

    def every(self) -> Iterator[Example]:
        """Fewer edits come first."""
        options = []
        for site, (_, _, word, _) in enumerate(self.sites):
            changes = (change for place in self.places(site) for change in self.at(site, place))
            distinct = {hash(word[:start] + new + word[end:]): (start, end, new) for start, end, new in changes}
            options.append([Edit(site, *change) for change in distinct.values()])
        for count in range(1, self.edits + 1):
            for chosen in itertools.combinations(range(len(self.sites)), count):
                if not any(self.is_spare(site, chosen) for site in chosen):
                    yield from map(self.applied, itertools.product(*(options[site] for site in chosen)))

    def is_spare(self, site: int, used: Sequence[int]) -> bool:
        """A slot for padding is of no use until the one before it is filled."""
        return site > 0 and self.sites[site] == self.sites[site - 1] and site - 1 not in used

    def edits_to(self, other: Example) -> list[Edit] | None:
        """The fewest edits that give that example, or None if the threat does not allow it."""
        fields = fields_of(other)
        if len(fields) != len(self.fields):
            return None
        found = [self._edits_in(field, text) for field, text in enumerate(fields)]
        edits = [edit for each in found for edit in each or ()]
        return None if None in found or len(edits) > self.edits else edits

    def _edits_in(self, field: int, target: str) -> list[Edit] | None:
        """Site by site, the cheapest way to have written each beginning of the target."""
        text, done, reached = self.fields[field], 0, dict[int, list[Edit]]({0: []})
        for site, (own, start, word, _) in enumerate(self.sites):
            if own != field:
                continue
            between, onward = text[done:start], dict[int, list[Edit]]()
            for at, edits in (
                (at + len(between), way) for at, way in reached.items() if target.startswith(between, at)
            ):
                steps = [(len(word), edits)] if target.startswith(word, at) else []
                if len(edits) < self.edits:
                    steps += [(size, [*edits, edit]) for size, edit in self._matches(site, target, at)]
                for size, way in steps:
                    if len(way) < (len(onward[at + size]) if at + size in onward else math.inf):
                        onward[at + size] = way
            done, reached = start + len(word), onward
        return next((edits for at, edits in reached.items() if target[at:] == text[done:]), None)

    def _matches(self, site: int, target: str, at: int) -> Iterator[tuple[int, Edit]]:
        """The site's edits that write the target from there, and their lengths. Each is near the first difference."""
        word = self.sites[site].text
        same = len([*itertools.takewhile(bool, map(str.__eq__, word, target[at : at + len(word)]))])
        for kind in self.threat.kinds:
            span = self._positions(self.sites[site], kind)
            for position in {kinds.WHOLE, same - 2, same - 1, same}:
                alphabet = target[at + position : at + position + 1]
                for start, end, new in self.at(site, (kind, position), alphabet) if position in span else ():
                    if start <= same and target.startswith(new + word[end:], at + start):
                        yield len(word) + len(new) - (end - start), Edit(site, start, end, new)
