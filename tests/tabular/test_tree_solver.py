"""The solver may call a programme infeasible only if it is, at any scale."""

import time

import numpy as np
import pytest

from sparring_tabular.trees.solver import LinearProgramme, Status


def solved(programme, seconds=20):
    return programme.solve(np.zeros(1), time.monotonic() + seconds, optimal=False)


@pytest.mark.parametrize("seed", range(40))
def test_a_programme_with_a_planted_solution_is_never_infeasible(seed):
    random = np.random.default_rng(seed)
    programme = LinearProgramme()
    sizes = 10.0 ** random.integers(0, 12, 6)
    planted = np.floor(random.uniform(-1, 1, 6) * sizes)
    for size in sizes:
        programme.variables(1, -size, size, whole=random.random() < 0.7)
    for _ in range(4):
        # Powers of two, so that each product is exact. A term may be a billionth of its neighbour.
        weights = random.choice([-1, 1], 6) * np.exp2(np.round(random.uniform(-30, 0, 6) - np.log2(sizes)))
        weights *= 2.0 ** random.integers(-30, 30)
        total = weights @ planted
        programme.constraint(np.arange(6), weights, low=total, high=total if random.random() < 0.5 else np.inf)
    assert solved(programme).status is Status.FOUND


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_whole_numbers_are_counted_in_any_unit(unit):
    def status(total):
        programme = LinearProgramme()
        programme.constraint(programme.variables(2, -50, 50, whole=True), [2 * unit, 4 * unit], total, total)
        return solved(programme).status

    assert status(7 * unit) is Status.INFEASIBLE
    assert status(6 * unit) is Status.FOUND


def test_a_solution_is_in_the_callers_units():
    programme = LinearProgramme()
    cents = programme.variables(1, 1e9, 3e9, whole=True)
    programme.constraint(cents, 1e-11, low=0.025)
    result = programme.solve(np.ones(1), time.monotonic() + 20, optimal=True)
    assert result.values == pytest.approx([2.5e9])


@pytest.mark.parametrize(("weight", "seconds"), [(np.nan, 20), (np.inf, 20), (1.0, 0)])
def test_what_cannot_be_solved_is_unknown(weight, seconds):
    programme = LinearProgramme()
    programme.constraint(programme.variables(1), weight, high=-1)
    assert solved(programme, seconds).status is Status.UNKNOWN
