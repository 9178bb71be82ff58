"""The features that CatBoost's trees compare: its numbers, and then what it looks up for its categories.

It hashes a combination of categories, and looks up a statistic of the training rows that had that combination. A
combination may also hold whether a number is above a border. There is then a feature for each answer, so that no
feature depends on both a number and a category.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sparring_tabular.models.ensemble import ModelInputs, NotExact
from sparring_tabular.models.features import dense, single

MULTIPLIER = np.uint64(0x4906BA494954CB65)  # Of the library's hash of a combination.
MOST_FEATURES = 20_000


class Condition(NamedTuple):
    """Whether the number in this input column is above the border."""

    column: int
    border: float


class Match(NamedTuple):
    """Whether the category in this input column has this hash."""

    column: int
    hash: int


@dataclass(frozen=True)
class Table:
    """A value for each combination's hash. The keys are in order."""

    keys: np.ndarray
    values: np.ndarray
    unseen: float

    def at(self, keys: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], self.unseen)


@dataclass(frozen=True, eq=False)
class Statistic:
    """Of the combination of these columns' categories, conditions and matches. With no table, it is its one match."""

    columns: Sequence[int] = ()
    conditions: Sequence[Condition] = ()
    matches: Sequence[Match] = ()
    table: Table | None = None

    def of(self, hashes: dict[int, np.ndarray], answers: Sequence[bool]) -> np.ndarray:
        """For the hashes of some rows' categories, by column, if the conditions have these answers."""
        matched = [hashes[match.column] == match.hash for match in self.matches]
        if self.table is None:
            return matched[0]
        key = np.zeros(1, np.uint64)
        for part in (*(hashes[column] for column in self.columns), *answers, *matched):
            key = MULTIPLIER * (key + MULTIPLIER * np.array(part, np.int64, ndmin=1).view(np.uint64))
        return self.table.at(key)


class _Feature(NamedTuple):
    statistic: Statistic
    answers: tuple[bool, ...]


class CategoryFeatures:
    """The first features are the model's inputs, with 0 for each category. `feature_of` adds the others.

    Args:
        saved: the model's JSON.
        width: the number of its inputs.
        hash_texts: gives the library's own hash of each text.
    """

    def __init__(self, saved: dict[str, Any], width: int, hash_texts: Callable[[list[str]], dict[str, int]]) -> None:
        described = saved["features_info"]
        self.width = width
        self.hash_texts = hash_texts
        self.counts = saved.get("ctr_data", {})
        self.number_columns = [each["flat_feature_index"] for each in described.get("float_features", ())]
        self.category_columns = [each["flat_feature_index"] for each in described.get("categorical_features", ())]
        self._features: dict[_Feature, int] = {}
        self._hashes: dict[str, int] = {}

    @property
    def count(self) -> int:
        return self.width + len(self._features)

    @property
    def inputs_read(self) -> set[frozenset[int]]:
        """The columns of each combination that the trees use."""
        statistics = {feature.statistic for feature in self._features}
        return {frozenset([*each.columns, *(match.column for match in each.matches)]) for each in statistics}

    def feature_of(self, statistic: Statistic, answers: tuple[bool, ...]) -> int:
        if len(self._features) > MOST_FEATURES:
            raise NotExact("it has too many combinations of categories. Lower its max_ctr_complexity")
        return self._features.setdefault(_Feature(statistic, answers), self.count)

    def one_hot(self, category: int, value: int) -> Statistic:
        return Statistic(matches=[Match(self.category_columns[category], _signed(value))])

    def counted(self, saved: dict[str, Any]) -> Statistic:
        """From an entry of the JSON's "ctrs"."""
        columns = []
        conditions = []
        matches = []
        for part in saved["elements"]:
            if part["combination_element"] == "float_feature":
                column = self.number_columns[part["float_feature_index"]]
                conditions.append(Condition(column, float(np.float32(part["border"]))))
            elif part["combination_element"] == "cat_feature_value":
                columns.append(self.category_columns[part["cat_feature_index"]])
            else:
                matches.append(Match(self.category_columns[part["cat_feature_index"]], _signed(part["value"])))
        return Statistic(columns, conditions, matches, _table(saved, self.counts[saved["identifier"]]))

    def __call__(self, inputs: ModelInputs) -> np.ndarray:
        frame = pd.DataFrame(dense(inputs) if sparse.issparse(inputs) else inputs)
        features = np.zeros((len(frame), self.count))
        features[:, self.number_columns] = single(frame.iloc[:, self.number_columns].to_numpy(float, na_value=np.nan))
        if self._features:
            cells = np.column_stack([self._hashed(frame.iloc[:, column]) for column in self.category_columns])
            distinct, which = np.unique(cells, axis=0, return_inverse=True)
            hashes = dict(zip(self.category_columns, distinct.T, strict=True))
            looked_up = np.column_stack([each.statistic.of(hashes, each.answers) for each in self._features])
            features[:, self.width :] = looked_up[which.ravel()]
        return features

    def _hashed(self, cells: pd.Series) -> np.ndarray:
        which, distinct = pd.factorize(cells, use_na_sentinel=False)
        texts = [_as_text(cell) for cell in distinct]
        if new := sorted({*texts} - self._hashes.keys()):
            self._hashes |= self.hash_texts(new)
        return np.array([_signed(self._hashes[text]) for text in texts])[which]


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int | np.integer | np.bool_):
        return str(int(cell))
    raise NotExact(f"a category can become {cell!r}, and CatBoost takes only text and whole numbers")


def _signed(value: int) -> int:
    """A hash as the library holds it: in 32 bits, with a sign."""
    return (int(value) + 2**31) % 2**32 - 2**31


def _table(saved: dict[str, Any], counted: dict[str, Any]) -> Table:
    """The statistic is (hits + a prior) / (rows + a prior), shifted and scaled, all in float32."""
    stride = counted["hash_stride"]
    keys = np.array([int(key) for key in counted["hash_map"][::stride]], np.uint64)
    counts = np.array([counted["hash_map"][at::stride] for at in range(1, stride)], np.float32).T
    counts = np.vstack([counts, np.zeros_like(counts[:1])])  # The last is for a combination that was not seen.
    kind = saved["ctr_type"]
    rows = counts.sum(1)
    if kind == "Borders":
        hits = counts[:, saved["target_border_idx"] + 1 :].sum(1)
    elif kind == "Buckets":
        hits = counts[:, saved["target_border_idx"]]
    elif kind in ("Counter", "FeatureFreq"):
        hits = counts[:, 0]
        rows = np.full_like(hits, counted["counter_denominator"])
    else:
        raise NotExact(f"its statistics of categories are of the kind {kind}, which is not read")
    share = (hits + np.float32(saved["prior_numerator"])) / (rows + np.float32(saved["prior_denomerator"]))
    values = (share + np.float32(saved["shift"])) * np.float32(saved["scale"])
    order = np.argsort(keys)
    return Table(keys[order], values[order], unseen=values[-1])
