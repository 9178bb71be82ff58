"""The search for the edits that break one text. It sees only scores, which are above 0 once the model is wrong.

It tries a few edits in every word, and then more in the words whose scores leave the best chance, until little chance
is left. With several edits, the best one stays, and the search goes on from there. Where a gradient suggests edits,
those come first, and the search ends once further tries have long stopped doing better.
"""

import math
import random
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from sparring_nlp.edits.kinds import Change
from sparring_nlp.edits.neighbours import Edit, Neighbours, Place

Steps = Generator[list[list[Edit]], list[float], None]
"""Yields sets of edits to try, and is sent their scores."""

FIRST_TRIES = 2  # At each site.
MOST_SITES = 3000  # In a longer text, the first tries are of several sites at once, and so many go on.
ROUND = 24
LEAST_TRIES = 220  # For the last edit.
BLIND_TRIES = 700  # For the last edit, if no score shows a way.
MOST_TRIES = 2000
LEAST_SUGGESTED_TRIES = 140  # For the last edit, with suggestions;
PATIENCE = 3  # and so many times those that it took to find the best.
SUGGESTED_ON_THE_WAY = 48
ON_THE_WAY = 100  # Further tries for each edit before the last.
BEST_SITES = 30  # After the first edit, so many that mattered before are tried again,
OTHER_SITES = 10  # and so many of the others.
GIVE_UP = 0.005  # The number of breaking edits that are expected among the untried.
TAIL = 0.8  # Beyond a site's mean, the chance of a score falls by e in so many of its standard deviations.
FLAT = 1e-6
NEAR_BOUNDARY = -0.3
MOST_PARTS = 100  # Into which a set of too many edits is cut, to see which part is spare.


class Suggested(NamedTuple):
    """The most promising edits, the best first: at each site, and of all."""

    by_site: dict[int, list[Edit]]
    overall: list[Edit]


Suggestions = Callable[[Sequence[Edit], Sequence[int]], Suggested | None]
"""Takes the edits that are kept, and the sites that are free. None if the model cannot tell."""


class Gain(NamedTuple):
    """How much one edit raised the score."""

    size: float
    edit: Edit


class Found(NamedTuple):
    score: float
    edits: list[Edit]


class _SiteSearch:
    """The untried edits of one site, and the gains of the tried ones."""

    def __init__(self, around: Neighbours, site: int, draw: random.Random, promising: Sequence[Edit]) -> None:
        self.around = around
        self.site = site
        self.draw = draw
        self.promising = list(promising)
        self.places = around.places(site)
        draw.shuffle(self.places)
        self.rough_size = len(self.places) * len(around.changes_at(site, self.places[0])) or 1
        self.gains: list[Gain] = []
        self.best = -math.inf
        self.mean = 0.0
        self.variance = 0.0
        self._untried: dict[Place, list[Change]] = {}
        self._place_of: dict[Edit, Place] = {}
        self._seen: set[int] = set()
        self._turn = 0
        self._total = 0.0
        self._squares = 0.0

    def take(self) -> Edit | None:
        """An edit that gives a new text. Three in four are promising ones, while those last."""
        while self.promising or self.places:
            promising_is_due = len(self._seen) % 4 < 3 or not self.places
            edit = self.promising.pop(0) if self.promising and promising_is_due else self._at_next_place()
            if edit is not None and self.claims(edit):
                return edit
        return None

    def claims(self, edit: Edit) -> bool:
        """Whether it gives a new text. It then counts as taken."""
        key = hash(edit.change.made_to(self.around.sites[self.site].text))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _at_next_place(self) -> Edit | None:
        """The places in turn, or half of the time, the place of a good edit. None if that place is used up."""
        place = self.places[self._turn % len(self.places)]
        self._turn += 1
        if len(self.gains) >= 8 and self.draw.random() < 0.5:
            good = max(self.draw.choices(self.gains, k=16))
            place = self._place_of.get(good.edit, place)
        if place not in self._untried:
            self._untried[place] = self.around.changes_at(self.site, place)
            self.draw.shuffle(self._untried[place])
        if not self._untried[place]:
            self.places = [each for each in self.places if each != place]
            return None
        edit = Edit(self.site, self._untried[place].pop())
        self._place_of[edit] = place
        return edit

    def record(self, gain: Gain) -> None:
        self.gains.append(gain)
        self._total += gain.size
        self._squares += gain.size**2
        self.best = max(self.best, gain.size)
        self.mean = self._total / len(self.gains)
        self.variance = max(0.0, self._squares / len(self.gains) - self.mean**2)

    @property
    def untried(self) -> int:
        return max(1, self.rough_size - len(self.gains))

    def log_chance(self, needed: float, usual_variance: float) -> float:
        """That one more edit here gains so much. Few tries say little, so they lean on the text's other sites."""
        count = len(self.gains)
        variance = (count * self.variance + 2 * usual_variance + self.mean**2 / 2) / (count + 1)
        by_spread = TAIL * math.sqrt(variance * (1 + 3 / count))
        by_best = (self.best - self.mean) / math.log(count + 2)
        return -max(0.0, needed - self.mean) / max(by_spread, by_best, FLAT)


class TextSearch:
    """One example's search. Drive `steps`, and read `best`.

    Args:
        score: of the text as it is.
        seed: searches that share one try the same edits, as far as their budgets and boundaries let them.
        to_the_end: look for the worst score, on whichever side of the boundary, with little effort.
        suggestions: edits to try first, if the model can tell.
    """

    def __init__(
        self,
        around: Neighbours,
        score: float,
        seed: float,
        to_the_end: bool = False,
        suggestions: Suggestions | None = None,
    ) -> None:
        self.around = around
        self.clean = score
        self.seed = seed
        self.draw = random.Random(seed)
        self.to_the_end = to_the_end
        self.suggestions = suggestions
        self.sites = list(range(len(around.sites)))
        self.best = Found(score, [])
        self._ranked: dict[int, list[Gain]] = {}  # Each site's best edits, when it was last tried.
        self._screened: dict[int, list[Edit]] = {}

    def steps(self) -> Steps:
        if len(self.sites) > MOST_SITES:
            yield from self._screen()
        budget = min(self.around.edits, len(self.sites))
        kept = Found(self.clean, [])
        while len(kept.edits) < budget:
            left = budget - len(kept.edits)
            yield from self._one_more(kept, last=left == 1)
            used = [edit.site for edit in kept.edits]
            tops = sorted((top for site, top in self._ranked.items() if self.around.is_free(site, used)), reverse=True)
            if not tops:
                break
            if left > 1:
                yield from self._together(kept.edits, tops, left)
            gain = tops[0][0]
            kept = Found(kept.score + gain.size, [*kept.edits, gain.edit])
        if budget > 1 and not self.to_the_end:
            yield from self._from_many(budget)
            yield from self._reconsider()

    def _try(self, sets: list[list[Edit]]) -> Generator[list[list[Edit]], list[float], list[Found]]:
        """A set of more edits than the threat allows may guide the search, but is never its answer."""
        sets = [self.around.without_overlaps(edits) for edits in sets]
        scores = (yield sets) if sets else []
        results = [Found(score, edits) for score, edits in zip(scores, sets, strict=True)]
        for found in results:
            if found.score > self.best.score and len(found.edits) <= self.around.edits:
                self.best = found
        return results

    def _screen(self) -> Steps:
        """Give each site its first tries in random groups, and keep the sites whose groups moved the score most."""
        groups = []
        count = MOST_SITES // FIRST_TRIES
        for _ in range(FIRST_TRIES):
            edits = [edit for site in self.sites if (edit := self.around.random_edit(site, self.draw))]
            self.draw.shuffle(edits)
            groups += [edits[first::count] for first in range(count)]
        moved = dict.fromkeys(self.sites, 0.0)
        for found in sorted((yield from self._try(groups)), reverse=True):
            for edit in found.edits:
                moved[edit.site] += found.score - self.clean
                self._screened.setdefault(edit.site, []).append(edit)
        self.draw.shuffle(self.sites)  # Ties must not favour the text's beginning.
        self.sites = sorted(sorted(self.sites, key=lambda site: -moved[site])[:MOST_SITES])

    def _one_more(self, kept: Found, last: bool) -> Steps:
        """Look for the best edit to add to those."""
        self.draw.seed(f"{self.seed} {[edit.site for edit in kept.edits]}")
        free = self._free(kept.edits)
        suggested = self.suggestions(kept.edits, free) if self.suggestions else None
        by_site = {site: _SiteSearch(self.around, site, self.draw, self._promising(site, suggested)) for site in free}
        searches = list(by_site.values())
        tries = [(search, edit) for search in searches for _ in range(FIRST_TRIES) if (edit := search.take())]
        if suggested:
            tries += [(by_site[edit.site], edit) for edit in suggested.overall if by_site[edit.site].claims(edit)]
        thorough = last and not self.to_the_end
        spent = -len(tries)  # The first tries are not counted.
        best = -math.inf
        spent_on_best = 0
        while searches:
            results = yield from self._try([[*kept.edits, edit] for _, edit in tries])
            for (search, edit), found in zip(tries, results, strict=True):
                search.record(Gain(found.score - kept.score, edit))
            spent += len(tries)
            searches = [search for search in searches if search.gains]
            if (score := max((found.score for found in results), default=best)) > best:
                best = score
                spent_on_best = spent
            enough = max(LEAST_SUGGESTED_TRIES, PATIENCE * spent_on_best) if thorough else SUGGESTED_ON_THE_WAY
            chosen = [] if suggested and spent >= enough else self._next_round(searches, -kept.score, spent, thorough)
            if not chosen:
                break
            tries = [(search, edit) for search in chosen if (edit := search.take())]
        self._ranked |= {search.site: sorted(search.gains, reverse=True)[:3] for search in searches}

    def _free(self, kept: list[Edit]) -> list[int]:
        used = [edit.site for edit in kept]
        free = [site for site in self.sites if self.around.is_free(site, used)]
        if not kept or len(free) <= BEST_SITES + OTHER_SITES:
            return free
        free.sort(key=lambda site: -self._ranked[site][0].size if site in self._ranked else -math.inf)
        return free[:BEST_SITES] + self.draw.sample(free[BEST_SITES:], OTHER_SITES)

    def _promising(self, site: int, suggested: Suggested | None) -> list[Edit]:
        known = [gain.edit for gain in self._ranked[site]] if site in self._ranked else self._screened.get(site, [])
        return (
            known
            if suggested is None
            else [*known[:1], *suggested.by_site[site][:2], *known[1:], *suggested.by_site[site]]
        )

    def _next_round(self, searches: list[_SiteSearch], needed: float, spent: int, thorough: bool) -> list[_SiteSearch]:
        """The sites to try next, some of them several times. None, once little chance is left."""
        unfinished = [search for search in searches if search.places]
        if not unfinished or spent >= (MOST_TRIES if thorough else ON_THE_WAY):
            return []
        best = max(search.best for search in searches)
        usual = sum(search.variance for search in searches) / len(searches)
        if usual < FLAT**2 and best < FLAT:  # The scores show nothing, so any edit is as good a guess as another.
            return self.draw.choices(unfinished, k=4 * ROUND) if spent < BLIND_TRIES else []
        expected = sum(search.untried * math.exp(search.log_chance(needed, usual)) for search in unfinished)
        if thorough and spent >= LEAST_TRIES and expected < GIVE_UP * (1 + spent / BLIND_TRIES) ** 3:
            return []
        aim = best if spent < ON_THE_WAY else min(needed, 1.5 * best)
        chances = [search.log_chance(aim, usual) for search in unfinished]
        likeliest = max(chances)
        weights = [math.exp(chance - likeliest) for chance in chances]
        return self.draw.choices(unfinished, weights, k=ROUND * (1 + spent // 200))

    def _together(self, kept: list[Edit], tops: list[list[Gain]], count: int) -> Steps:
        """The best single edits at once, as their effects often add up."""
        best = self.around.without_overlaps([top[0].edit for top in tops])
        sets = [best[:size] for size in range(2, count + 1)]
        pool = tops[: count + 3]
        for _ in range(ROUND if len(pool) > 1 else 0):
            sets.append([self.draw.choice(top).edit for top in self.draw.sample(pool, min(count, len(pool)))])
        yield from self._try([[*kept, *edits] for edits in sets])

    def _from_many(self, budget: int) -> Steps:
        """For a model that gives way only to several edits at once: edit every word, and take back what is spare."""
        count = len(self.around.sites)
        if not self._ranked or count <= budget:
            return
        sets = [[top[0].edit for top in self._ranked.values()]]
        sets += [self.around.random_edits(self.draw, count) for _ in range(3)]
        found = max((yield from self._try(sets)))
        size = len(found.edits) // 2
        while found.score > 0 and budget < len(found.edits) <= MOST_PARTS * size:
            edits = found.edits
            fewer = max((yield from self._try([edits[:at] + edits[at + size :] for at in range(0, len(edits), size)])))
            if fewer.score > 0:
                found = fewer
                size = min(size, len(fewer.edits) // 2)
            else:
                size //= 2

    def _reconsider(self) -> Steps:
        """Near the boundary, the first edit may no longer be the best partner for the others."""
        others = self.best.edits[1:]
        if self.best.score > NEAR_BOUNDARY and others:
            (without_first,) = yield from self._try([others])
            yield from self._one_more(without_first, last=True)
