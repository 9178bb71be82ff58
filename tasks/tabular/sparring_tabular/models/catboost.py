"""CatBoost: its classifier, and its .cbm file."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sparring.core.decision import Decision, Threshold
from sparring.core.errors import UsageError, first_line
from sparring.core.optional import optional
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import TreeModel, libraries_of, not_fitted
from sparring_tabular.models.catboost_categories import CategoryFeatures, Condition, Statistic
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, Tree
from sparring_tabular.models.features import listed_constraints

Saved = dict[str, Any]
"""A part of the library's JSON."""


class CatBoostModel(TreeModel):
    """It compares float32 with >, and adds its leaves in float64."""

    packages = ("catboost",)
    file_name = "catboost.cbm"

    @classmethod
    def takes(cls, served: object) -> bool:
        kinds = {kind.__name__ for kind in type(served).__mro__}
        return "catboost" in libraries_of(served) and "CatBoostClassifier" in kinds

    @classmethod
    def opens(cls, path: Path, start: bytes) -> bool:
        return start.startswith(b"CBM1") or path.suffix.lower() == ".cbm"

    @classmethod
    def open(cls, path: Path) -> Self:
        served = optional("catboost", f"The model in {path}").CatBoostClassifier()
        try:
            served.load_model(str(path))
        except Exception as error:  # Its errors have many types.
            raise UsageError(
                f"{path} cannot be opened as a classifier of CatBoost ({first_line(error)}). Copy it again, or save it "
                "again with save_model."
            ) from error
        if len(served.classes_) < 2:
            raise UsageError(f"{path} is a model of CatBoost that has no classes. Give a CatBoostClassifier's file.")
        return cls(served)

    def save(self, path: Path) -> None:
        self.served.save_model(str(path))

    def unfitted(self) -> Any:
        """scikit-learn's `clone` refuses one whose parameters hold a list."""
        return type(self.served)(**self.served.get_params())

    def monotone_constraints(self, inputs: ModelInputs) -> np.ndarray:
        return listed_constraints(self.served.get_params().get("monotone_constraints"), inputs)

    def with_monotone(self, constraints: np.ndarray) -> Any:
        return self.unfitted().set_params(monotone_constraints=constraints.tolist())

    @property
    def names(self) -> list[str] | None:
        names = self._fitted.feature_names_
        return None if names == [str(at) for at in range(len(names))] else names

    @property
    def width(self) -> int:
        return len(self._fitted.feature_names_)

    def decision(self, inputs: ModelInputs, classes: Sequence[str]) -> Decision:
        """It may store a threshold of its own."""
        value = self.served.get_probability_threshold() if len(classes) == 2 else 0.5
        if value == 0.5 or not self.gives_likeliest_class:
            return super().decision(inputs, classes)
        decision = Decision(classes, threshold=Threshold(value, on=1))
        return decision.checked_against(self.probabilities(inputs), self.predicted(inputs, classes))

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        """It stores only the hashes of its categories."""
        return dict.fromkeys(self._fitted.get_cat_feature_indices(), ColumnUse(is_category=True))

    def read(self, is_sparse: bool) -> Ensemble:
        saved = _as_json(self.served)
        features = CategoryFeatures(saved, self.width, _hashes)
        reader = _TreeReader(saved, features)
        trees = [reader.tree(_as_nested(each)) for each in saved.get("oblivious_trees", ())]
        trees += [reader.tree(each) for each in saved.get("trees", ())]
        missing = np.full(features.count, np.nan)
        return Ensemble(trees, features, self._margins, missing, lookups=features.inputs_read)

    def _margins(self, inputs: ModelInputs) -> np.ndarray:
        return self.served.predict(inputs, prediction_type="RawFormulaVal")

    @property
    def _fitted(self) -> Any:
        if not self.served.is_fitted():
            raise not_fitted(self.served)
        return self.served


def _as_json(model: Any, pool: object = None) -> Saved:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes())


def _hashes(texts: Sequence[str]) -> dict[str, int]:
    """The library shows its hashes of categories only in a saved model, so it is given a tiny one to save."""
    library = optional("catboost", "Reading a CatBoost model")
    tiny = library.CatBoostClassifier(iterations=1, verbose=False, allow_writing_files=False, thread_count=1)
    tiny.fit([["a"], ["b"]], [0, 1], cat_features=[0])
    saved = _as_json(tiny, library.Pool([[text] for text in texts], cat_features=[0]))
    return {each["value"]: each["hash"] for each in saved["features_info"]["cat_features_hash"]}


def _as_nested(oblivious: Saved) -> Saved:
    """In the form of its other trees. Each level has one split, which gives one bit of a leaf's number."""
    splits = oblivious.get("splits") or []
    nodes = [{"value": values} for values in np.reshape(oblivious["leaf_values"], (2 ** len(splits), -1))]
    for split in reversed(splits):
        half = len(nodes) // 2
        nodes = [{"split": split, "left": nodes[at], "right": nodes[half + at]} for at in range(half)]
    return nodes[0]


@dataclass(frozen=True)
class _Cut:
    """A split of a category's statistic, or of a plain number."""

    border: float
    statistic: Statistic | None = None
    column: int = 0


@dataclass
class _Nodes:
    """Of a tree that is being read."""

    feature: list[int] = field(default_factory=list)
    threshold: list[float] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    right: list[int] = field(default_factory=list)
    leaf_values: dict[int, Any] = field(default_factory=dict)

    def add(self, feature: int = 0, threshold: float = 0.0) -> int:
        self.feature.append(feature)
        self.threshold.append(threshold)
        self.left.append(-1)
        self.right.append(-1)
        return len(self.feature) - 1


class _TreeReader:
    def __init__(self, saved: Saved, features: CategoryFeatures) -> None:
        self.features = features
        self.scale = saved["scale_and_bias"][0]
        described = saved["features_info"]
        self.cuts = list(self._cuts(described))
        self.blanks_go_right = [
            each["flat_feature_index"]
            for each in described.get("float_features", ())
            if each["nan_value_treatment"] == "AsTrue"
        ]

    def _cuts(self, described: Saved) -> Iterator[_Cut]:
        """In the order of the splits' numbers."""
        for number in described.get("float_features", ()):
            for border in number.get("borders") or ():
                yield _Cut(float(np.float32(border)), column=number["flat_feature_index"])
        for category in described.get("categorical_features", ()):
            for value in category.get("values") or ():
                yield _Cut(0.5, self.features.one_hot(category["feature_index"], value))
        for counted in described.get("ctrs", ()):
            statistic = self.features.counted(counted)
            for border in counted["borders"]:
                yield _Cut(float(np.float32(border)), statistic)

    def tree(self, root: Saved) -> Tree:
        nodes = _Nodes()
        self._add(nodes, root, {})
        leaf_values = np.array(list(nodes.leaf_values.values()), float).reshape(len(nodes.leaf_values), -1)
        value = np.zeros((len(nodes.feature), leaf_values.shape[1]))
        value[list(nodes.leaf_values)] = self.scale * leaf_values
        missing_left = ~np.isin(nodes.feature, self.blanks_go_right)
        return Tree(nodes.feature, nodes.threshold, nodes.left, nodes.right, missing_left, value, left_codes={})

    def _add(self, nodes: _Nodes, saved: Saved, known: dict[Condition, bool]) -> int:
        """Add a subtree, and give its root. `known` says which numbers were above their borders on the way to it."""
        if "split" not in saved:
            leaf = nodes.add()
            nodes.leaf_values[leaf] = saved["value"]
            return leaf
        cut = self.cuts[saved["split"]["split_index"]]
        if cut.statistic is None:
            return self._fork(nodes, Condition(cut.column, cut.border), saved["left"], saved["right"], known)
        for condition in cut.statistic.conditions:
            if condition not in known:  # The statistic depends on it, so it is asked first.
                return self._fork(nodes, condition, saved, saved, known)
        answers = tuple(known[condition] for condition in cut.statistic.conditions)
        node = nodes.add(self.features.feature_of(cut.statistic, answers), cut.border)
        nodes.left[node] = self._add(nodes, saved["left"], known)
        nodes.right[node] = self._add(nodes, saved["right"], known)
        return node

    def _fork(
        self, nodes: _Nodes, condition: Condition, left: Saved, right: Saved, known: dict[Condition, bool]
    ) -> int:
        node = nodes.add(condition.column, condition.border)
        nodes.left[node] = self._add(nodes, left, known | {condition: False})
        nodes.right[node] = self._add(nodes, right, known | {condition: True})
        return node
