"""Rows shared out among threads. The solvers release Python's lock, and no row's answer depends on another's."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import TypeVar

import sklearn
import torch

Result = TypeVar("Result")


def for_each(places: Sequence[int], work: Callable[[int, Event], Result]) -> dict[int, Result]:
    """On as many threads as torch may use. After Ctrl-C or an error, the event tells the work in hand to stop."""
    stop = Event()
    threads = min(torch.get_num_threads(), len(places))
    if threads <= 1:
        return {place: work(place, stop) for place in places}
    configure = partial(sklearn.set_config, **sklearn.get_config())  # Each thread has its own, which steps read.
    with ThreadPoolExecutor(threads, initializer=configure) as pool:
        try:
            return dict(zip(places, pool.map(work, places, [stop] * len(places)), strict=True))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
