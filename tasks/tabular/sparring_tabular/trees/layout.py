"""How a table's columns become a model's features, found by trying the model's own preprocessing.

Trying a few values is enough because of what `pipelines.Trace` has established: each feature comes from one
column, and never turns back as a number rises.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparring.core.batches import Batch
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Reach, differ
from sparring_tabular.models.ensemble import ModelInputs, NotExact
from sparring_tabular.trees.features import FeatureMap, with_cells

NOBODY = -1  # The owner of a feature that the attacker cannot change.
ROWS_AT_ONCE = 1024  # A pipeline takes hardly longer over these than over one.


@dataclass(frozen=True)
class CategoryTable:
    """The codes that a categorical cell can take, and a row of features for each."""

    codes: np.ndarray
    features: np.ndarray


class Layout:
    """Valid for the rows of `batch`, within `reach`. Columns count numbers first, then categories.

    Attributes:
        number_count: how many of the columns are numbers.
        moving: the numbers that can change in some row.
        low, high: the least and the greatest value of each number, over all rows.
        owner: each feature's column, or `NOBODY`.
        tables: for each categorical column that can change, by its position among the categorical ones.
    """

    def __init__(self, features: FeatureMap, rules: RowRules, batch: Batch, reach: Reach) -> None:
        self.features = features
        self.rules = rules
        self.batch = batch
        self.reach = reach
        self.number_count = reach.numbers.shape[1]

        extent = rules.extent(reach)
        self.moving = np.flatnonzero(extent.moves(reach.numbers).any(0))
        self.low = np.fmin.reduce(extent.low, initial=np.inf)
        self.high = np.fmax.reduce(extent.high, initial=-np.inf)

        self.owner = np.full(features(with_cells(batch, np.arange(1))).shape[1], NOBODY)
        if len(self.moving):
            self._try_numbers()
        self.tables = {block: self._try_categories(block) for block in np.flatnonzero(reach.free.any(0)).tolist()}

    def is_number(self, columns: np.ndarray) -> np.ndarray:
        return (columns != NOBODY) & (columns < self.number_count)

    def covers(self, reach: Reach) -> np.ndarray:
        """Whether all that each of these rows can become was tried. Nothing is known about the others."""
        extent = self.rules.extent(reach)
        was_moved = np.isin(np.arange(self.number_count), self.moving)
        was_blank = np.isnan(self.reach.numbers).any(0)
        within = (extent.low >= self.low) & (extent.high <= self.high)
        tried = was_moved & within & (was_blank | ~np.isnan(reach.numbers))
        numbers_tried = (tried | ~extent.moves(reach.numbers)).all(1)
        categories_tried = (self.reach.free.any(0) | ~reach.free).all(1)
        return numbers_tried & categories_tried

    def _own(self, column: int, changed: np.ndarray) -> None:
        if (changed & (self.owner != NOBODY) & (self.owner != column)).any():
            raise NotExact("its preprocessing mixes columns")
        self.owner[changed] = column

    def _try_numbers(self) -> None:
        """Each moving number is taken to both its ends, in a row of its own."""
        # That row has the number blank, if any has: an imputer's flag for blanks changes only between blank and filled.
        hosts = np.isnan(self.reach.numbers[:, self.moving]).argmax(0)
        at_low = self._with_one_number(hosts, self.low)
        at_high = self._with_one_number(hosts, self.high)
        self._refuse_numbers_as_categories(at_low, at_high)

        own = self.features(with_cells(self.batch, hosts))
        lowest = self.features(at_low)
        highest = self.features(at_high)
        if (lowest > highest).any():
            raise NotExact("its preprocessing turns a column around")
        for column, changed in zip(self.moving.tolist(), differ(lowest, highest) | differ(own, lowest), strict=True):
            self._own(column, changed)

    def _with_one_number(self, hosts: np.ndarray, values: np.ndarray) -> Batch:
        numbers = self.reach.numbers[hosts]
        numbers[np.arange(len(hosts)), self.moving] = values[self.moving]
        return with_cells(self.batch, hosts, numbers)

    def _refuse_numbers_as_categories(self, at_low: Batch, at_high: Batch) -> None:
        """This looks at the inputs, as both ends may be unknown categories, which are the same feature."""
        trees = self.features.trees
        categorical = np.unique(trees.feature[trees.set_of >= 0])
        if len(categorical) == 0:
            return
        changed = _as_text(self.features.inputs(at_low)) != _as_text(self.features.inputs(at_high))
        read_as_categories = self.moving[changed[:, categorical].any(1)]
        if len(read_as_categories):
            name = self.rules.schema.used[read_as_categories[0]]
            raise NotExact(f"the number {name!r} can move, and is read as categories")

    def _try_categories(self, block: int) -> CategoryTable:
        """Each code is written into a row that has another, and each spelling in the rows is replaced once."""
        own = self.reach.codes
        codes = self.rules.cells.categories_of(block)
        spellings = self._spellings(block)
        is_other = own[spellings, block] != codes[:, None]  # A cell is rewritten only if its code changes.
        hosts = np.append(spellings[is_other.argmax(1)], spellings)
        tried = own[hosts]
        tried[:, block] = np.append(codes, codes[is_other.argmax(0)])

        before = self.features(with_cells(self.batch, hosts))
        after = self.features(with_cells(self.batch, hosts, codes=tried))
        self._own(self.number_count + block, np.any(differ(before, after), axis=0))
        return CategoryTable(codes, after[: len(codes)])

    def _spellings(self, block: int) -> np.ndarray:
        """A row for each way in which a cell of this categorical column is written."""
        writer = self.features.classifier.writer
        if writer is None:
            return np.unique(self.reach.codes[:, block], return_index=True)[1]
        cells = writer.frame[writer.names[self.number_count + block]].iloc[self.batch.inputs["row"].numpy()]
        return np.flatnonzero(~cells.duplicated())

    def boundaries(self, feature: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        """For features of moving numbers: the greatest value of the column at which each is at most its threshold.

        Found to the last bit, by bisection through the preprocessing itself, and for all columns at once. It is
        minus infinity where no value is, and infinity where every value is.
        """
        column = self.owner[feature]
        slot = rank_within(column)  # One row tries a value in each column.
        slots = int(slot.max()) + 1

        def is_at_most(values: np.ndarray) -> np.ndarray:
            """For several values of each, [tries, thresholds]."""
            hosts = np.zeros(len(values) * slots, int)
            rows = slot + slots * np.arange(len(values))[:, None]
            numbers = self.reach.numbers[hosts]
            numbers[rows, column] = values
            return self.features(with_cells(self.batch, hosts, numbers))[rows, feature] <= threshold

        at_low, always = is_at_most(np.array([self.low[column], self.high[column]]))
        never = ~at_low
        low = np.where(always, self.high[column], self.low[column])
        high = np.where(never, self.low[column], self.high[column])
        found = _last_true(is_at_most, low, high, _likely_boundaries(threshold), tries=max(1, ROWS_AT_ONCE // slots))
        return np.where(never, -np.inf, np.where(always, np.inf, found))


def rank_within(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    rank = np.empty(len(groups), int)
    rank[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return rank


def _as_text(inputs: ModelInputs) -> np.ndarray:
    return np.asarray(
        inputs.toarray() if isinstance(inputs, sparse.spmatrix | sparse.sparray) else inputs, object
    ).astype(str)


def _likely_boundaries(threshold: np.ndarray) -> list[np.ndarray]:
    """With no preprocessing: the threshold, the last value that float32 rounds down to it, or its whole part."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = threshold.astype(np.float32)
        below = np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        halfway = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
    return [halfway, threshold, np.floor(threshold), below.astype(float)]


def _last_true(
    test: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, guesses: list[np.ndarray], tries: int
) -> np.ndarray:
    """The greatest floats that pass a test, which `low` passes and `high` fails.

    Each call of the test has up to `tries` values for each: first those beside the guesses, then evenly spaced ones.
    """
    passing = _ordinal(low)
    failing = _ordinal(high)
    waiting = [_ordinal(guess) + step for guess in guesses for step in (-1, 0, 1)]
    while (failing > passing + 1).any():
        if waiting:
            tried = np.array(waiting[:tries])
            waiting = waiting[tries:]
        else:
            spacing = np.maximum(failing // (tries + 1) - passing // (tries + 1), 1)  # A difference could overflow.
            tried = np.cumsum([passing, *[spacing] * tries], axis=0)[1:]
        tried = tried.clip(passing, failing)
        passes = test(_float(tried))
        passing = np.where(passes, tried, passing).max(0)
        failing = np.where(passes, failing, tried).min(0)
    return _float(passing)


def _ordinal(values: np.ndarray) -> np.ndarray:
    """Floats as integers in the same order, so that neighbouring floats are neighbouring integers."""
    bits = values.view(np.int64)
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def _float(ordinals: np.ndarray) -> np.ndarray:
    return _ordinal(ordinals).view(float)
