"""The compiled branch and bound, on random trees and limits, against every combination of choices."""

import itertools
import math
from threading import Event

import numpy as np
import pytest

from sparring_tabular.trees.branching import Choices, Effort
from sparring_tabular.trees.forks import Forks, Limits


class RandomChoices(Choices):
    """Each fork sends any set of a column's choices left, and may repeat a column that is above it."""

    is_understood = True

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.sizes = random.integers(1, 6, 5)
        self.starts = np.cumsum([0, *self.sizes])
        self.versions = np.array(list(itertools.product(*map(range, self.sizes))))
        self.has_ties = seed % 2
        self.columns, self.leads, self.first_way, self.ways = [], [], [], []
        self.sums = np.zeros(len(self.versions))
        self.tree_starts = [0]
        for _ in range(random.integers(1, 25)):
            self.grow(np.ones(len(self.versions), bool), depth=random.integers(5))
            self.tree_starts.append(len(self.columns))

        spending = random.random((seed % 3, self.starts[-1]))
        spending[:, self.starts[:-1]] = 0
        self.limits = Limits(spending, random.uniform(0, 2, len(spending)))
        spent = spending[:, self.versions + self.starts[:-1]].sum(2)
        self.sums[(spent > self.limits.allowance[:, None]).any(0)] = np.inf

    def grow(self, arrives, depth):
        random = self.random
        self.first_way.append(len(self.ways))
        if depth == 0:
            self.columns.append(-1)
            self.leads.append(float(random.integers(2)) if self.has_ties else random.normal())
            self.sums[arrives] += self.leads[-1]
            return
        column = random.integers(len(self.sizes))
        ways = random.random(self.sizes[column]) < 0.5
        self.columns.append(column)
        self.leads.append(0.0)
        self.ways.extend(ways)
        goes_left = ways[self.versions[:, column]]
        self.grow(arrives & goes_left, depth - 1)
        self.grow(arrives & ~goes_left, depth - 1)

    def forks(self, weights):
        parts = (self.tree_starts, self.columns, self.leads, self.first_way)
        return Forks(*map(np.array, parts), np.array(self.ways, np.uint8))

    def candidate(self, taken):
        return self.sums[(self.versions == taken - self.starts[:-1]).all(1)].item()


@pytest.mark.parametrize("work_at_once", [1, 10**9])
def test_the_least_sum_is_found_and_nothing_below_it(work_at_once, monkeypatch):
    monkeypatch.setattr("sparring_tabular.trees.branching.SLICE", work_at_once)
    effort = Effort(deadline=math.inf, work=math.inf, stop=Event())
    for seed in range(150):
        choices = RandomChoices(seed)
        least = choices.sums.min()
        lowest = choices.search(None, choices.sums[0] + 1e-6, 1e-7, effort)
        assert choices.candidate(lowest.taken) == pytest.approx(least, abs=1e-6)
        assert choices.search(None, least + 1e-6, math.inf, effort).taken is not None
        below = choices.search(None, least - 1e-6, math.inf, effort)
        assert below.taken is None
        assert below.is_complete


def test_a_search_that_is_stopped_proves_nothing():
    stop = Event()
    stop.set()
    assert not RandomChoices(0).search(None, -100.0, math.inf, Effort(math.inf, math.inf, stop)).is_complete
