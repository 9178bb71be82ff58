"""One example's neighbours: the texts that a few edits reach."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.kinds import Change, Kind, kinds_of
from sparring_nlp.edits.sites import OVERLAPPING, Site, sites_in
from sparring_nlp.threat import TextThreat


class Place(NamedTuple):
    """A kind of edit, by its number among the threat's, and a position within a site."""

    kind: int
    at: int


class Edit(NamedTuple):
    """A change to the site of that number."""

    site: int
    change: Change


class Neighbours:
    """The edits of one example, and the texts that they give.

    Args:
        edits: the most that may be made.
        spans: for each of its texts, the characters that are worth an edit. By default all.
    """

    def __init__(self, example: Example, threat: TextThreat, edits: int, spans: Sequence[range] | None = None) -> None:
        self.example = example
        self.fields = fields_of(example)
        self.threat = threat
        self.edits = edits
        self.spans = spans or [range(len(text)) for text in self.fields]
        self.kinds: list[Kind] = kinds_of(threat, self.fields)

    @cached_property
    def sites(self) -> list[Site]:
        """In the order of their starts."""
        return list(self._editable_sites())

    def _editable_sites(self) -> Iterator[Site]:
        for field, text in enumerate(self.fields):
            if self.edits and self.threat.attacked_text in (None, field):
                for site in sites_in(field, text, self.spans[field], self.threat, self.edits):
                    for kind in self.kinds:
                        if kind.positions(site):
                            yield site
                            break

    @property
    def can_change(self) -> bool:
        return next(self._editable_sites(), None) is not None

    @property
    def clipped_fields(self) -> list[int]:
        """The texts of which the spans leave something out."""
        return [field for field, text in enumerate(self.fields) if len(self.spans[field]) < len(text)]

    def places(self, site: int) -> list[Place]:
        return [Place(number, at) for number, kind in enumerate(self.kinds) for at in kind.positions(self.sites[site])]

    def changes_at(self, site: int, place: Place) -> list[Change]:
        return self.kinds[place.kind].changes(self.sites[site], place.at)

    def changes_of(self, site: int) -> list[Change]:
        """At all its places. A few give the same text."""
        return [change for place in self.places(site) for change in self.changes_at(site, place)]

    # Sets of edits

    @cached_property
    def _has_overlaps(self) -> bool:
        return any(site.role in OVERLAPPING for site in self.sites)

    def is_free(self, site: int, used: Sequence[int]) -> bool:
        """Whether it can take an edit beside those at the used sites. Slots for padding are filled in turn."""
        if site in used or self._waits_for_slot(site, used):
            return False
        return not (self._has_overlaps and any(self.sites[site].overlaps(self.sites[other]) for other in used))

    def _waits_for_slot(self, site: int, used: Sequence[int]) -> bool:
        is_later_slot = self.sites[site].role == "padding" and site > 0 and self.sites[site] == self.sites[site - 1]
        return is_later_slot and site - 1 not in used

    def without_overlaps(self, edits: list[Edit]) -> list[Edit]:
        """Of edits whose sites overlap, the first stays."""
        if not self._has_overlaps:
            return edits
        kept = []
        taken: set[tuple[int, int]] = set()
        for edit in edits:
            site = self.sites[edit.site]
            characters = {(site.field, at) for at in range(site.start, site.end)}
            if taken.isdisjoint(characters):
                taken |= characters
                kept.append(edit)
        return kept

    def random_edit(self, site: int, draw: random.Random) -> Edit | None:
        """Each kind is as likely as any other."""
        own = self.sites[site]
        kind = draw.choice([kind for kind in self.kinds if kind.positions(own)])
        change = kind.random_change(own, draw.choice(kind.positions(own)), draw)
        return None if change is None else Edit(site, change)

    def random_edits(self, draw: random.Random, count: int) -> list[Edit]:
        """So many, or fewer where the sites run out or overlap."""
        chosen = draw.sample(range(len(self.sites)), min(count, len(self.sites)))
        return self.without_overlaps([edit for site in chosen if (edit := self.random_edit(site, draw))])

    def count(self) -> int:
        """How many sets of edits there are. A few give the same text."""
        # ways[site][n] is the number of sets of n edits to that site and the later ones.
        ways = {len(self.sites): [1] + [0] * self.edits}
        for site in reversed(range(len(self.sites))):
            own = self.sites[site]
            size = sum(kind.count(own, at) for kind in self.kinds for at in kind.positions(own))
            skipping = ways[site + 1]
            after = ways[self._first_clear_of(site)]
            ways[site] = [1] + [skipping[count] + size * after[count - 1] for count in range(1, self.edits + 1)]
        return sum(ways[0]) - 1

    def _first_clear_of(self, site: int) -> int:
        later = range(site + 1, len(self.sites))
        return next((other for other in later if not self.sites[site].overlaps(self.sites[other])), len(self.sites))

    def every_set(self) -> Iterator[Sequence[Edit]]:
        """Fewer edits come first."""
        options = []
        for number, site in enumerate(self.sites):
            distinct = {change.made_to(site.text): change for change in self.changes_of(number)}
            options.append([Edit(number, change) for change in distinct.values()])
        for count in range(1, self.edits + 1):
            for chosen in itertools.combinations(range(len(self.sites)), count):
                if all(self.is_free(site, chosen[:at]) for at, site in enumerate(chosen)):
                    yield from itertools.product(*(options[site] for site in chosen))

    # The texts that they give

    def applied(self, edits: Iterable[Edit]) -> Example:
        return self._written(edits, [range(len(text)) for text in self.fields])

    def as_read(self, edits: Iterable[Edit]) -> Example:
        """Without what lies outside the spans."""
        return self._written(edits, self.spans)

    def _written(self, edits: Iterable[Edit], spans: Sequence[range]) -> Example:
        in_order = sorted(edits)
        if isinstance(self.example, str):
            return self._written_field(0, in_order, spans[0])
        return tuple(self._written_field(field, in_order, span) for field, span in enumerate(spans))

    def _written_field(self, field: int, in_order: list[Edit], span: range) -> str:
        text = self.fields[field]
        parts = []
        done = span.start
        for number, change in in_order:
            site = self.sites[number]
            if site.field == field:
                parts += [text[done : site.start], change.made_to(site.text)]
                done = site.start + len(site.text)
        return "".join(parts) + text[done : span.stop]
