"""Spaces that belong to a file's layout, and not to its cells."""

from collections.abc import Callable, Collection

import pandas as pd


def without_layout(written: pd.DataFrame, separator: str, prose: Collection[str] = ()) -> pd.DataFrame:
    """Without the spaces after every separator, or before every one. It is `written` itself if there are none.

    Args:
        written: cells of text, untrimmed.
        prose: columns in which every cell may have a space of its own, as in SST-2. These alone show no layout.
    """

    def are_spaced(names: pd.Index, has_space: Callable[[pd.Series], pd.Series]) -> bool:
        if all(name in prose for name in names):
            return False
        for name in names:
            cells = written[name]
            is_quoted = cells.str.contains(separator, regex=False)  # Its quotation marks touch the separators.
            if not (has_space(cells) | is_quoted | (cells == "")).all():
                return False
        return True

    after = are_spaced(written.columns[1:], lambda cells: cells.str.startswith(" "))
    before = are_spaced(written.columns[:-1], lambda cells: cells.str.endswith(" "))
    if before:
        return written.apply(lambda cells: cells.str.strip(" ") if after else cells.str.rstrip(" "))
    return written.apply(lambda cells: cells.str.lstrip(" ")) if after else written
