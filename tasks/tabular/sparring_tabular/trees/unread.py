"""Trees that no reader gets to, because they are inside the user's own code, or of a library that has none."""

import inspect

from sparring_tabular.models.base import TableModel
from sparring_tabular.models.libraries import tree_libraries
from sparring_tabular.models.parts import parts_of


def why_unread(model: TableModel) -> str | None:
    """For a model whose last step is no `TreeModel`, if it holds trees all the same. Completes "No proof, as ..."."""
    if model.hidden_trees:
        return model.hidden_trees
    served = model.last.served
    if _counts_trees(served):
        return f"the trees of a {type(served).__name__} are not read"
    for part in parts_of(served):
        if _is_trees(part):
            holder = "a function" if inspect.isroutine(served) else f"a {type(served).__name__}"
            return (
                f"its {type(part).__name__} is inside {holder}, which may change its answers. If that does not, "
                "give the ensemble or its pipeline itself"
            )
    return None


def _is_trees(value: object) -> bool:
    return _counts_trees(value) or any(library.takes(value) for library in tree_libraries().values())


def _counts_trees(value: object) -> bool:
    return hasattr(type(value), "tree_count_")
