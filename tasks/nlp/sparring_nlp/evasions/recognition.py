"""Whether a text is an evasion of a message with a few edits, judged from the two texts alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.evasions.frames import EDIT, order_of_addition
from sparring_nlp.evasions.harmless import Fillers
from sparring_nlp.evasions.spellings import PLAIN, Spelling


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """All the frames of one shape.

    Attributes:
        gaps: the most fillers that may follow so many of the text's characters.
        before: the most that may come first.
    """

    spelling: Spelling = PLAIN
    fillers: Fillers = field(default_factory=lambda: Fillers(()))
    gaps: Mapping[int, int] = field(default_factory=dict)
    before: int = 0


class _Stop(NamedTuple):
    """A place in the original where something may happen: an edit to that site, or else an addition."""

    at: int
    order: int
    site: int = -1


class _Progress(NamedTuple):
    """The original up to `read` has been turned into the target up to `written`."""

    read: int
    written: int


Reached = dict[_Progress, int]
"""With the fewest edits that it takes."""


def fewest_edits(around: Neighbours, field: int, target: str, pattern: Pattern, most: int) -> int | None:
    """With which that text of an example, in a frame of that pattern, becomes the target. None if over `most`."""
    pieces = pattern.spelling.unfinished(target)
    if pattern.spelling.finished(pieces) != target:
        return None
    return _Walk(around, field, pieces, pattern, most).fewest_edits()


class _Walk:
    """Goes through the original once, and keeps every way in which the target can have been written so far."""

    def __init__(self, around: Neighbours, field: int, target: str, pattern: Pattern, most: int) -> None:
        self.around = around
        self.field = field
        self.original = around.fields[field]
        self.target = target
        self.pattern = pattern
        self.most = most

    def fewest_edits(self) -> int | None:
        reached = {_Progress(0, start): 0 for start in self._starts()}
        for stop in self._stops():
            reached = self._copied(reached, stop.at)
            if not reached:
                return None
            here = {progress: edits for progress, edits in reached.items() if progress.read == stop.at}
            onward = self._edited(here, stop.site) if stop.order == EDIT else self._filled(here, stop.at)
            for progress, edits in onward:
                reached[progress] = min(edits, reached.get(progress, edits))
        return self._copied(reached, len(self.original)).get(_Progress(len(self.original), len(self.target)))

    def _starts(self) -> list[int]:
        """Where the message itself can begin. What comes before it has its spaces behind."""
        shifted = f" {self.target}"
        return [
            end for end in self.pattern.fillers.ends(shifted, 0, self.pattern.before) if shifted.startswith(" ", end)
        ]

    def _stops(self) -> list[_Stop]:
        stops = [_Stop(at, order_of_addition(at, self.original)) for at in self.pattern.gaps]
        sites = enumerate(self.around.sites if self.most else ())
        return sorted(
            [*stops, *(_Stop(site.start, EDIT, number) for number, site in sites if site.field == self.field)]
        )

    def _copied(self, reached: Reached, until: int) -> Reached:
        """Those that have read further than that already stay as they are."""
        copied: Reached = {}
        for progress, edits in reached.items():
            piece = self.pattern.spelling.piece(self.original[progress.read : until])
            if self.target.startswith(piece, progress.written):
                further = _Progress(max(progress.read, until), progress.written + len(piece))
                copied[further] = min(edits, copied.get(further, edits))
        return copied

    def _filled(self, here: Reached, at: int) -> Iterator[tuple[_Progress, int]]:
        for progress, edits in here.items():
            for end in self.pattern.fillers.ends(self.target, progress.written, self.pattern.gaps[at]):
                yield _Progress(at, end), edits

    def _edited(self, here: Reached, number: int) -> Iterator[tuple[_Progress, int]]:
        able = {progress: edits for progress, edits in here.items() if edits < self.most}
        if not able:
            return
        site = self.around.sites[number]
        forms = {self.pattern.spelling.piece(change.made_to(site.text)) for change in self.around.changes_of(number)}
        for size in set(map(len, forms)):
            for progress, edits in able.items():
                if self.target[progress.written : progress.written + size] in forms:
                    yield _Progress(site.end, progress.written + size), edits + 1
