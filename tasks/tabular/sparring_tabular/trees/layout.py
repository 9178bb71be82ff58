"""How a table's columns become a model's features, found by trying the model's own preprocessing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from sparring.core.batches import Batch
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.ensemble import NotExact


def with_cells(
    batch: Batch, rows: np.ndarray, numbers: np.ndarray | None = None, codes: np.ndarray | None = None
) -> Batch:
    """Those rows of a batch, with other cells."""
    chosen = batch.select(torch.from_numpy(rows).to(batch.labels.device))
    cells = {"numbers": numbers, "codes": codes}
    return replace(
        chosen,
        inputs=chosen.inputs | {name: torch.from_numpy(part) for name, part in cells.items() if part is not None},
    )


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


class Layout:
    """Valid for the rows of `batch`, within `reach`. Columns count numbers first, then categories.

    Args:
        features: a batch's features, [rows, features].
        spellings: for each categorical column, a row for each way in which one of its cells is written.

    Attributes:
        owner: each feature's column; -1 for one that the attacker cannot change.
        tables: for each categorical column that can change: the codes that it can take, and the features of each.
    """

    def __init__(
        self,
        features: Callable[[Batch], np.ndarray],
        rules: RowRules,
        batch: Batch,
        reach: Reach,
        spellings: list[np.ndarray],
    ) -> None:
        self.features, self.batch, self.count = features, batch, reach.numbers.shape[1]
        low, high = rules.extent(reach)
        self.moving = np.flatnonzero((low < high).any(0))
        self.low, self.high = np.fmin.reduce(low, initial=np.inf), np.fmax.reduce(high, initial=-np.inf)
        self.numbers, self.tables = reach.numbers, dict[int, tuple[np.ndarray, np.ndarray]]()
        self.owner = np.full(features(with_cells(batch, np.arange(1))).shape[1], -1)
        if len(self.moving):
            lowest, highest = (self._alone(ends[self.moving]) for ends in (self.low, self.high))
            if (lowest > highest).any():
                raise NotExact("its preprocessing turns a column around")
            for column, changed in zip(self.moving.tolist(), differ(lowest, highest), strict=True):
                self._own(column, changed)
        for block in np.flatnonzero(reach.free.any(0)).tolist():
            self._try_categories(block, rules, reach.codes, spellings[block])

    def _own(self, column: int, changed: np.ndarray) -> None:
        if (changed & (self.owner >= 0) & (self.owner != column)).any():
            raise NotExact("its preprocessing mixes columns")
        self.owner[changed] = column

    def _alone(self, values: np.ndarray) -> np.ndarray:
        """The features with one moving column at its value in each row."""
        rows = (~np.isnan(self.numbers[:, self.moving])).argmax(0)
        numbers = self.numbers[rows]
        numbers[np.arange(len(rows)), self.moving] = values
        return self.features(with_cells(self.batch, rows, numbers))

    def _try_categories(self, block: int, rules: RowRules, own: np.ndarray, spellings: np.ndarray) -> None:
        codes = rules.cells.categories_of(block)
        hosts = (own[spellings, block] != codes[:, None]).argmax(1)  # A cell is rewritten only if its code changes.
        others = codes[(codes != own[spellings, block, None]).argmax(1)]
        rows, tried = np.append(spellings[hosts], spellings), own[np.append(spellings[hosts], spellings)]
        tried[:, block] = np.append(codes, others)
        before, after = (
            self.features(with_cells(self.batch, rows)),
            self.features(with_cells(self.batch, rows, None, tried)),
        )
        self._own(self.count + block, np.any(differ(before, after), axis=0))
        self.tables[int(block)] = codes, after[: len(codes)]

    def boundaries(self, feature: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """For features of moving numbers: the greatest value of the column at which each is at most its threshold.

        Found to the last bit, by bisection through the preprocessing itself, and for all columns at once.
        """
        column = self.owner[feature]
        order = np.argsort(column, kind="stable")
        slot = np.empty(len(column), int)
        slot[order] = np.arange(len(column)) - np.searchsorted(column[order], column[order])
        rows = np.zeros(slot.max(initial=0) + 1, int)
        filled = np.where(np.isnan(self.numbers[0]) & np.isfinite(self.low), self.low, self.numbers[0])
        template = with_cells(self.batch, rows)

        def at_most(values: np.ndarray) -> np.ndarray:
            numbers = np.tile(filled, (len(rows), 1))
            numbers[slot, column] = values
            return self.features(with_cells(template, np.arange(len(rows)), numbers))[slot, feature] <= threshold

        low, high = _ordinal(self.low[column]), _ordinal(self.high[column])
        never, always = ~at_most(self.low[column]), at_most(self.high[column])
        # With no preprocessing, a boundary is its threshold, or the last value that float32 rounds down to that.
        with np.errstate(over="ignore", invalid="ignore"):
            halfway = (threshold + np.nextafter(threshold.astype(np.float32), np.float32(np.inf))) / 2
        guesses = [_ordinal(guess) + step for guess in (threshold, halfway) for step in (-1, 0, 1)]
        while ((high > low + 1) & ~never & ~always).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            if guesses:
                guess = guesses.pop()
                middle = np.where((low < guess) & (guess < high), guess, middle)
            below = at_most(_ordinal(middle).view(float))
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.where(never, -np.inf, np.where(always, np.inf, _ordinal(low).view(float)))


def _ordinal(values: np.ndarray) -> np.ndarray:
    """Floats as integers in the same order. It is its own inverse."""
    bits = values.view(np.int64)
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
