"""Which edits turn an example into another text, if the threat allows it. Every candidate is checked this way."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.kinds import WHOLE
from sparring_nlp.edits.neighbours import Edit, Neighbours

# An edit can end before the first difference that it makes, as where "big oak" becomes "big old oak".
# Only in a long run of repeats is it further back than this, so those sites are tried last.
LOOK_BACK = 100


class _Progress(NamedTuple):
    """The original up to `read` has been turned into the target up to `written`, by edits before the site `site`."""

    read: int
    written: int
    site: int


def edits_between(around: Neighbours, other: Example) -> list[Edit] | None:
    """The fewest edits that give that example, or None if the threat does not allow it."""
    targets = fields_of(other)
    if len(targets) != len(around.fields):
        return None
    edits: list[Edit] = []
    for field, target in enumerate(targets):
        if target != around.fields[field]:
            alignment = _Alignment(around, field, target)
            most = around.edits - len(edits)
            found = alignment.fewest_edits(most, LOOK_BACK) or alignment.fewest_edits(most, len(alignment.original))
            if found is None:
                return None
            edits += found
    return edits


class _Alignment:
    """A search by the number of edits. It skips what the two texts share, so a long text costs little."""

    def __init__(self, around: Neighbours, field: int, target: str) -> None:
        self.around = around
        self.field = field
        self.original = around.fields[field]
        self.target = target
        self.longest_site = max((len(site.text) for site in around.sites), default=0)
        self._known: dict[tuple[int, int], dict[int, Edit]] = {}

    def fewest_edits(self, most: int, look_back: int) -> list[Edit] | None:
        reached: dict[_Progress, list[Edit]] = {_Progress(0, 0, 0): []}
        seen = set(reached)
        while reached:
            onward = {}
            for progress, edits in reached.items():
                rest = self.original[progress.read :]
                wanted = self.target[progress.written :]
                if rest == wanted:
                    return edits
                if len(edits) == most:
                    continue
                difference = progress.read + _shared_length(rest, wanted)
                for further, edit in self._steps(progress, difference, look_back):
                    if further not in seen:
                        seen.add(further)
                        onward[further] = [*edits, edit]
            reached = onward
        return None

    def _steps(self, progress: _Progress, difference: int, look_back: int) -> Iterator[tuple[_Progress, Edit]]:
        """Each edit that could account for the original's first character that differs."""
        sites = self.around.sites
        earliest = max(progress.read, difference - look_back - self.longest_site)
        first = bisect.bisect_left(sites, (self.field, earliest), key=lambda site: (site.field, site.start))
        for number in range(max(first, progress.site), len(sites)):
            site = sites[number]
            if site.field != self.field or site.start > difference:
                return
            at = progress.written + site.start - progress.read
            for length, edit in self._matches(number, at).items():
                yield _Progress(site.end, at + length, number + 1), edit

    def _matches(self, number: int, at: int) -> dict[int, Edit]:
        """A site's edits that write the target from there on, by the length of what they write."""
        if (number, at) in self._known:
            return self._known[number, at]
        site = self.around.sites[number]
        same = _shared_length(site.text, self.target[at : at + len(site.text)])
        found = self._known[number, at] = {}
        for kind in self.around.kinds:
            for position in {WHOLE, same - 2, same - 1, same}.intersection(kind.positions(site)):
                typed = self.target[at + position : at + position + 1]
                for change in kind.changes_typing(site, position, typed):
                    if self.target.startswith(written := change.made_to(site.text), at):
                        found.setdefault(len(written), Edit(number, change))
        return found


def _shared_length(first: str, second: str) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))
