"""The search for the edits that break one text. It sees only scores, which are above 0 once the model is wrong.

It tries a few edits in every word, and then more in the words whose scores leave the best chance, until little chance
is left. With several edits, the best one stays, and the search goes on from there.
"""

import math
import random
from collections.abc import Generator, Sequence

from sparring_nlp.edits.kinds import Change
from sparring_nlp.edits.neighbours import Edit, Neighbours, Place
from sparring_nlp.edits.ranking import Guide

Steps = Generator[list[list[Edit]], list[float], None]
"""Yields sets of edits to try, and is sent their scores."""

FIRST_TRIES = 2  # At each site.
MOST_SITES = 3000  # Of a longer text, so many are chosen at random.
ROUND = 24
LEAST, USUAL, MOST = 220, 700, 2000  # Tries for the last edit: at least; if nothing shows a way; and at most.
ON_THE_WAY = 100  # Further tries for each edit before the last.
GIVE_UP = 0.005  # The number of breaking edits that are expected among the untried.
TAIL = 0.8  # Beyond a site's mean, the chance of a score falls by e in so many of its standard deviations.
FLAT = 1e-6


class _Site:
    """The untried edits of one site, and the scores of the tried ones."""

    def __init__(self, around: Neighbours, site: int, draw: random.Random, known: Sequence[Edit]) -> None:
        self.around, self.site, self.draw, self.known = around, site, draw, list(known)
        self.places, self.left = around.places(site), dict[Place, list[Change]]()
        draw.shuffle(self.places)
        self.turn, self.seen, self.source = 0, set[int](), dict[Edit, Place]()
        self.size = len(self.places) * len(around.at(site, self.places[0])) or 1  # Roughly.
        self.results: list[tuple[float, Edit]] = []
        self.total = self.squares = 0.0

    def take(self) -> Edit | None:
        """Mostly known good edits. Else the places in turn, or half of the time, the place of a good edit."""
        word = self.around.sites[self.site].text
        while self.known or self.places:
            if self.known and (len(self.seen) % 4 < 3 or not self.places):
                edit = self.known.pop(0)
            else:
                self.turn, place = self.turn + 1, self.places[self.turn % len(self.places)]
                if len(self.results) >= 8 and self.draw.random() < 0.5:
                    place = self.source.get(max(self.draw.choices(self.results, k=16))[1], place)
                if place not in self.left:
                    self.left[place] = self.around.at(self.site, place)
                    self.draw.shuffle(self.left[place])
                if not self.left[place]:
                    self.places = [each for each in self.places if each != place]
                    continue
                self.source[edit := Edit(self.site, *self.left[place].pop())] = place
            if (key := hash(word[: edit.start] + edit.new + word[edit.end :])) not in self.seen:
                self.seen.add(key)
                return edit
        return None

    def record(self, edit: Edit, gain: float) -> None:
        self.results.append((gain, edit))
        self.total, self.squares = self.total + gain, self.squares + gain * gain

    def variance(self) -> float:
        return max(0.0, self.squares / len(self.results) - (self.total / len(self.results)) ** 2)

    def log_chance(self, needed: float, usual_variance: float) -> float:
        """That one more edit here gains so much. Few tries say little, so they lean on the text's other sites."""
        count, mean = len(self.results), self.total / len(self.results)
        variance = (count * self.variance() + 2 * usual_variance + mean * mean / 2) / (count + 1)
        scale = max(TAIL * math.sqrt(variance * (1 + 3 / count)), (max(self.results)[0] - mean) / math.log(count + 2))
        return -max(0.0, needed - mean) / max(scale, FLAT)


class TextSearch:
    """Args:
    sites: those that are worth an edit.
    score: of the text as it is.
    to_the_end: look for the worst score, on whichever side of the boundary, with little effort.
    guide: suggests edits, if the model can.
    """

    def __init__(
        self,
        around: Neighbours,
        sites: list[int],
        score: float,
        draw: random.Random,
        to_the_end: bool = False,
        guide: Guide | None = None,
    ) -> None:
        self.around, self.clean, self.draw, self.to_the_end = around, score, draw, to_the_end
        self.sites = sorted(draw.sample(sites, MOST_SITES)) if len(sites) > MOST_SITES else sites
        self.guide = guide or (lambda site: [])
        self.best: tuple[float, list[Edit]] = (score, [])
        self.ranked: dict[int, list[tuple[float, Edit]]] = {}  # Each site's best edits, when it was last tried.

    def _try(self, sets: list[list[Edit]]) -> Generator[list[list[Edit]], list[float], list[float]]:
        scores = (yield sets) if sets else []
        for score, edits in zip(scores, sets, strict=True):
            if score > self.best[0] and len(edits) <= self.around.edits:
                self.best = score, edits
        return scores

    def steps(self) -> Steps:
        budget, kept, score = min(self.around.edits, len(self.sites)), list[Edit](), self.clean
        while len(kept) < budget:
            yield from self._one_more(kept, score, last=len(kept) == budget - 1)
            used = [edit.site for edit in kept]
            tops = sorted((each for site, each in self.ranked.items() if site not in used), reverse=True)
            if not tops:
                break
            if len(kept) < budget - 1:
                yield from self._together(kept, tops, budget - len(kept))
            kept, score = [*kept, tops[0][0][1]], score + tops[0][0][0]
        if budget > 1 and not self.to_the_end:
            yield from self._from_many(budget)
            yield from self._reconsider()

    def _one_more(self, kept: list[Edit], score: float, last: bool) -> Steps:
        """Look for the best edit to add to those."""
        used = [edit.site for edit in kept]
        free = [site for site in self.sites if site not in used and not self.around.is_spare(site, used)]
        if kept and len(free) > 40:  # In a long text, the sites that mattered before, and a few others.
            free.sort(key=lambda site: -self.ranked.get(site, [(math.inf,)])[0][0])
            free = free[:30] + self.draw.sample(free[30:], 10)
        sites = [_Site(self.around, site, self.draw, self._known(site)) for site in free]
        chosen, spent, first = [site for site in sites for _ in range(FIRST_TRIES)], 0, FIRST_TRIES * len(sites)
        while chosen:
            tries = [(site, edit) for site in chosen if (edit := site.take())]
            scores = yield from self._try([[*kept, edit] for _, edit in tries])
            for (site, edit), found in zip(tries, scores, strict=True):
                site.record(edit, found - score)
            spent, sites = spent + len(tries), [site for site in sites if site.results]
            thorough = last and not self.to_the_end
            chosen = self._next_round(sites, -score, spent - first, thorough) if sites else []
        self.ranked |= {site.site: sorted(site.results, reverse=True)[:3] for site in sites}

    def _known(self, site: int) -> list[Edit]:
        return [*(edit for _, edit in self.ranked.get(site, ())), *self.guide(site)]

    def _next_round(self, sites: list[_Site], needed: float, spent: int, thorough: bool) -> list[_Site]:
        best, open_sites = max(max(site.results)[0] for site in sites), [site for site in sites if site.places]
        if not open_sites or spent >= (MOST if thorough else ON_THE_WAY):
            return []
        usual = sum(site.variance() for site in sites) / len(sites)
        if usual < FLAT**2 and best < FLAT:  # The scores show nothing, so any edit is as good a guess as another.
            return self.draw.choices(open_sites, k=4 * ROUND) if spent < USUAL else []
        left = [max(1, site.size - len(site.results)) for site in open_sites]
        chances = [site.log_chance(needed, usual) for site in open_sites]
        expected = sum(count * math.exp(chance) for count, chance in zip(left, chances, strict=True))
        if thorough and spent >= LEAST and expected < GIVE_UP * (1 + spent / USUAL) ** 3:
            return []
        chances = [site.log_chance(min(needed, 1.5 * best) if thorough else best, usual) for site in open_sites]
        weights = [math.exp(chance - max(chances)) for chance in chances]
        return self.draw.choices(open_sites, weights, k=ROUND * (1 + spent // 200))

    def _together(self, kept: list[Edit], tops: list[list[tuple[float, Edit]]], count: int) -> Steps:
        """The best single edits at once, as their effects often add up."""
        sets = [[each[0][1] for each in tops[:size]] for size in range(2, count + 1)]
        pool = tops[: count + 3]
        for _ in range(ROUND if len(pool) > 1 else 0):
            sets.append([self.draw.choice(each)[1] for each in self.draw.sample(pool, min(count, len(pool)))])
        yield from self._try([[*kept, *edits] for edits in sets])

    def _from_many(self, budget: int) -> Steps:
        """For a model that gives way only to several edits at once: edit every word, and take back what is spare."""
        if not self.ranked or len(self.sites) <= budget:
            return
        sets = [[each[0][1] for each in self.ranked.values()]]
        sets += [self.around.random_edits(self.draw, len(self.sites), self.sites) for _ in range(3)]
        score, edits = max(zip((yield from self._try(sets)), sets, strict=True))
        size = len(edits) // 2
        while score > 0 and len(edits) > budget and size and len(edits) <= 100 * size:
            sets = [edits[:at] + edits[at + size :] for at in range(0, len(edits), size)]
            found = max(zip((yield from self._try(sets)), sets, strict=True))
            (score, edits), size = (
                (found, min(size, len(found[1]) // 2)) if found[0] > 0 else ((score, edits), size // 2)
            )

    def _reconsider(self) -> Steps:
        """Near the boundary, the first edit may no longer be the best partner for the others."""
        if self.best[0] > -0.3 and len(others := self.best[1][1:]):
            (score,) = yield from self._try([others])
            yield from self._one_more(others, score, last=True)
