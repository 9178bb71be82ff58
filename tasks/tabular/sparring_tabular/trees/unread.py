"""Trees that no reader gets to, because they are inside the user's own code, or of a library that has none."""

import inspect
from collections.abc import Iterable
from functools import partial
from itertools import islice
from types import FunctionType

from sparring_tabular.models.base import TableModel
from sparring_tabular.models.libraries import TREE_LIBRARIES, tree_library

DEPTH = 5  # Of attributes within attributes.
WIDTH = 200  # The most objects that are looked at on one level.


def why_unread(model: TableModel) -> str | None:
    """For a model whose last step is no `TreeModel`, if it holds trees all the same. Completes "No proof, as ..."."""
    if model.hidden_trees:
        return model.hidden_trees
    served = model.last.served
    if _counts_trees(served):
        return f"the trees of a {type(served).__name__} are not read"
    level = [served]
    for _ in range(DEPTH):
        level = list(islice((part for each in level for part in _parts_of(each)), WIDTH))
        if held := [part for part in level if _is_trees(part)]:
            holder = "a function" if inspect.isroutine(served) else f"a {type(served).__name__}"
            return (
                f"its {type(held[0]).__name__} is inside {holder}, which may change its answers. If that does not, "
                "give the ensemble or its pipeline itself"
            )
    return None


def _is_trees(value: object) -> bool:
    return _counts_trees(value) or any(tree_library(name).takes(value) for name in TREE_LIBRARIES)


def _counts_trees(value: object) -> bool:
    return hasattr(type(value), "tree_count_")


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple):
        return islice(value, WIDTH)
    if isinstance(value, dict):
        return islice(value.values(), WIDTH)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        return _read_by(value)
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    return getattr(value, "__dict__", {}).values()


def _read_by(function: FunctionType) -> list[object]:
    try:
        names = inspect.getclosurevars(function)
    except ValueError:  # It reads a variable that has no value yet.
        return []
    return [*names.nonlocals.values(), *names.globals.values()]
