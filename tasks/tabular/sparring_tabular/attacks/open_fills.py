"""The search of blanks whose stated range has an open end, ever further from the values seen."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from sparring.core.model_errors import ModelFailed
from sparring.evaluation.state import AttackState, Step
from sparring_tabular.attacks.cell_search import RowSearch
from sparring_tabular.constraints.cells import STRETCHES


def with_open_fills(attacks: Mapping[str, Callable[..., object]]) -> dict[str, Callable[..., object]]:
    """A subject's attacks, whose "auto" and "deepen" go on to this search."""
    return {
        **attacks,
        "auto": partial(_then_further, attacks["auto"], to_the_end=False),
        "deepen": partial(_then_further, attacks["deepen"], to_the_end=True),
    }


def _then_further(attack: Step, state: AttackState, *, to_the_end: bool) -> None:
    attack(state)
    for stretch in STRETCHES:
        rows = state.movable.nonzero()[:, 0] if to_the_end else state.rows_short_of_goal()
        rows = rows[~state.provable[rows]]
        if len(rows) == 0:
            return
        search = RowSearch(state, rows.cpu().numpy(), np.inf if to_the_end else state.goal)
        search.reach = search.limits.stretched(search.reach, stretch)
        try:
            search.climb_from_best(sweeps=3)
            search.restart(restarts=1, sweeps=2)
            search.try_peaks()
        except ModelFailed:  # Its arithmetic overflows out here, so nothing further can be served.
            return
        finally:
            search.offer()
