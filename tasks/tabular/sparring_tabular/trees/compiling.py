"""numba compiles the search once for each installation. That is done before any row's time starts to run."""

import sys
from functools import cache

import numpy as np

from sparring_tabular.trees.forks import Forks, Limits

NOTICE = "Compiling the solver for trees. That takes some twenty seconds, once for each installation."


@cache
def compile_search() -> None:
    """By solving one stump."""
    from numba.core import event

    from sparring_tabular.trees import kernel

    class Notice(event.Listener):
        is_given = False

        def on_start(self, started: object) -> None:
            if not self.is_given:
                print(NOTICE, file=sys.stderr, flush=True)
            self.is_given = True

        def on_end(self, ended: object) -> None:
            pass

    stump = Forks(np.array([0, 3]), np.array([0, -1, -1]), np.zeros(3), np.zeros(3, int), np.array([1, 0], np.uint8))
    with event.install_listener("numba:compile", Notice()):
        case, _ = kernel.whole_case(stump, np.array([0, 2]), 0)
        kernel.explore(kernel.narrowed(case, np.ones(2, np.uint8)), Limits(np.zeros((0, 2)), np.zeros(0)), 0.0, 1.0, 1)
