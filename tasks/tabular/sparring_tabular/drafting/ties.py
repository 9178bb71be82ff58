"""Columns of which one settles another, as a postcode does its city."""

import numpy as np
import pandas as pd

from sparring_tabular.constraints.caveats import EVIDENCE, settled_by
from sparring_tabular.schema import MAX_COMBINATIONS

SAMPLE = 2000
RARE_SHARE = 0.05  # Of rows whose value no other row has. With more, the data has not shown all the combinations.


def tied_groups(cells: np.ndarray, random: np.random.Generator) -> list[list[int]]:
    """Positions among the columns of `cells`, [rows, columns]."""
    if cells.shape[1] < 2:
        return []
    codes = pd.DataFrame({at: pd.factorize(column, use_na_sentinel=False)[0] for at, column in enumerate(cells.T)})
    ranks = codes.drop_duplicates().to_numpy(np.int32)  # A repeated row would make every column settle every other.
    tallies = [np.bincount(column) for column in ranks.T]
    usual = np.array([tally.argmax() for tally in tallies])
    varied = np.flatnonzero([tally.sum() - tally.max() >= EVIDENCE for tally in tallies])
    sample = ranks[random.permutation(len(ranks))[:SAMPLE]]
    groups: list[set[int]] = []
    for at, tally in sorted(enumerate(tallies), key=lambda each: -len(each[1])):  # A postcode before its city.
        is_covered = (tally == 1).sum() <= RARE_SHARE * len(ranks)
        if not (1 < len(tally) <= MAX_COMBINATIONS and is_covered):
            continue
        others = np.setdiff1d(np.intersect1d(_unrefuted(at, sample), varied), [at])
        if len(others) == 0:
            continue
        columns = np.append(at, others)
        settled = columns[settled_by(0, ranks[:, columns], usual[columns], is_number=False)]
        group = {at, *settled.tolist()}
        if len(group) > 1 and not any(group <= other for other in groups):
            groups.append(group)
    return sorted(map(sorted, groups))


def _unrefuted(at: int, sample: np.ndarray) -> np.ndarray:
    """The columns that are the same in all the sample's rows that agree in this one."""
    _, first, inverse = np.unique(sample[:, at], return_index=True, return_inverse=True)
    return np.flatnonzero((sample == sample[first[inverse]]).all(0))
