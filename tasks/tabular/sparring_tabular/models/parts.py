"""The objects inside a model that is the user's own class or function."""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from types import FunctionType

import numpy as np

WIDTH = 200  # The most entries of one list or dict that are looked at.
MOST = 20_000  # Objects in all.
PLAIN = (str, bytes, int, float, np.generic, np.ndarray, type(None))


def parts_of(served: object) -> Iterator[object]:
    """What it holds or reads, each once and the nearest first. It is not among them itself."""
    found = [served]
    seen = {id(served)}
    for holder in found:  # The list grows as parts are met.
        for part in _held_by(holder):
            if len(found) > MOST:
                return
            if id(part) not in seen and not isinstance(part, PLAIN):
                seen.add(id(part))
                found.append(part)
                yield part


def _held_by(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple):
        return value[:WIDTH]
    if isinstance(value, dict):
        return list(islice(value.values(), WIDTH))
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        return _read_by(value)
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    return list(getattr(value, "__dict__", {}).values())


def _read_by(function: FunctionType) -> list[object]:
    try:
        names = inspect.getclosurevars(function)
    except ValueError:  # It reads a variable that has no value yet.
        return []
    return [*names.nonlocals.values(), *names.globals.values()]
