"""LightGBM: its scikit-learn class, its `Booster`, and its text file."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional
from sparring.files.labels import label_names
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import Boosting, TreeModel, libraries_of
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, NotExact, Tree
from sparring_tabular.models.features import dense, has_category_dtype, in_output, listed_constraints, single

ZERO = float(np.float32(1e-35))  # It reads anything smaller as zero.


class LightGBMModel(TreeModel):
    """It compares float64 with <=. Each feature treats NaN, zero or nothing as missing."""

    packages = ("lightgbm",)
    file_name = "lightgbm.txt"

    @classmethod
    def takes(cls, served: object) -> bool:
        kinds = {kind.__name__ for kind in type(served).__mro__}
        return "lightgbm" in libraries_of(served) and bool(kinds & {"LGBMClassifier", "Booster"})

    @classmethod
    def opens(cls, path: Path, start: bytes) -> bool:
        return start.removeprefix(b"\xef\xbb\xbf").startswith((b"tree\n", b"tree\r"))

    @classmethod
    def open(cls, path: Path) -> Self:
        """It gives a `Booster`, as the library cannot make a classifier of a file."""
        library = optional("lightgbm", f"The model in {path}")
        try:
            text = path.read_text(encoding="utf-8-sig")
            require(_is_whole(text), "it is cut short")
            return cls(library.Booster(model_str=text))
        except Exception as error:  # Its errors have many types.
            raise UsageError(
                f"{path} cannot be opened as a classifier of LightGBM ({first_line(error)}). Copy it again, or save "
                "it again with save_model."
            ) from error

    @classmethod
    def new(cls, boosting: Boosting) -> Self:
        served = optional("lightgbm", "--model lightgbm").LGBMClassifier(
            n_estimators=boosting.trees,
            max_depth=boosting.depth,
            num_leaves=boosting.leaves,
            learning_rate=boosting.shrinkage,
            random_state=boosting.seed,
            verbose=-1,
            deterministic=True,
            force_col_wise=True,
        )
        return cls(served)

    def save(self, path: Path) -> None:
        self._booster.save_model(path)

    def monotone_constraints(self, inputs: ModelInputs) -> np.ndarray:
        return listed_constraints(self.served.get_params().get("monotone_constraints"), inputs)

    def with_monotone(self, constraints: np.ndarray) -> Any:
        return clone(self.served).set_params(monotone_constraints=constraints.tolist())

    @property
    def gives_probabilities(self) -> bool:
        return True

    def probabilities(self, inputs: ModelInputs) -> Any:
        return self.served.predict(inputs) if self._is_booster else self.served.predict_proba(inputs)

    @property
    def names(self) -> list[str] | None:
        names = self.served.feature_name() if self._is_booster else super().names
        return None if names is None or names[0] == "Column_0" else names

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        header = self._booster.model_to_string(num_iteration=1)
        found = re.search(r"\[categorical_feature: ([\d,]+)", header)
        declared = [int(at) for at in found[1].split(",")] if found else []
        lists = self._booster.pandas_categorical or []
        ranges = re.findall(r"^feature_infos=(.*)$", header, re.MULTILINE)[0].split()
        uses = {at: ColumnUse(is_category=True, categories=_codes_in(ranges[at]) or None) for at in declared}
        for at, categories in _columns_of(lists, rows, declared, ranges).items():
            uses[at] = ColumnUse(is_category=True, categories=categories, category_dtype=True)
        return uses

    def category_lists(self, cells: pd.Series) -> list[list[Any]]:
        is_fitted = self._is_booster or self.served.__sklearn_is_fitted__()
        return (self._booster.pandas_categorical or []) if is_fitted else []

    def read(self, is_sparse: bool) -> Ensemble:
        saved = self._booster.dump_model()  # Up to the best iteration, as it predicts.
        outputs = saved["num_tree_per_iteration"]
        # The raw score is the leaves' sum. To give log odds, a forest's is averaged, and `sigmoid` scales it.
        steepness = re.search(r"sigmoid:(\S+)", saved.get("objective", ""))
        scale = float(steepness[1]) if steepness else 1.0
        if saved["average_output"]:
            scale /= len(saved["tree_info"]) // outputs
        missing = np.full(saved["max_feature_idx"] + 1, np.nan)
        trees = [_tree(each, outputs, scale, missing) for each in saved["tree_info"]]
        # In a sparse matrix, a tiny value counts as zero only to a feature for which zero is missing.
        features = partial(self._features, rounds_to_zero=(missing == 0) | (not is_sparse))
        return Ensemble(
            trees,
            features,
            lambda inputs: scale * self.served.predict(inputs, raw_score=True),
            missing,
            steepness=scale,
        )

    @property
    def _is_booster(self) -> bool:
        return not hasattr(self.served, "get_params")

    @property
    def _booster(self) -> Any:
        return self.served if self._is_booster else self.served.booster_

    def _features(self, inputs: ModelInputs, rounds_to_zero: np.ndarray) -> np.ndarray:
        values = dense(inputs, self._booster.pandas_categorical)
        if not isinstance(inputs, pd.DataFrame) and inputs.dtype != np.float64:  # It casts integers to float32.
            values = single(values)
        return np.where(rounds_to_zero & (np.abs(values) <= ZERO), 0.0, values)


class Node(NamedTuple):
    feature: int = 0
    threshold: float = 0.0
    left: int = -1
    right: int = -1
    missing_left: bool = False
    value: float = 0.0


def _tree(saved: dict[str, Any], outputs: int, scale: float, missing: np.ndarray) -> Tree:
    """It also marks, in `missing`, the features for which a zero is missing."""
    waiting = [saved["tree_structure"]]
    nodes = []
    left_codes = {}
    for number, node in enumerate(waiting):  # The list grows as children are met.
        if node.get("leaf_coeff"):
            raise NotExact("its leaves are linear models")
        if "leaf_value" in node:
            nodes.append(Node(value=scale * node["leaf_value"]))
            continue
        threshold = node["threshold"]
        missing_left = node["default_left"]
        if node["decision_type"] == "==":
            left_codes[number] = [int(code) for code in str(threshold).split("||")]
            threshold = 0.0
            missing_left = False
        elif node["missing_type"] == "None":  # NaN is then read as zero.
            missing_left = threshold >= 0
        elif node["missing_type"] == "Zero":
            missing[node["split_feature"]] = 0.0
        nodes.append(Node(node["split_feature"], threshold, len(waiting), len(waiting) + 1, missing_left))
        waiting += [node["left_child"], node["right_child"]]
    return Tree(
        feature=np.array([node.feature for node in nodes]),
        threshold=np.array([node.threshold for node in nodes]),
        left=np.array([node.left for node in nodes]),
        right=np.array([node.right for node in nodes]),
        missing_left=np.array([node.missing_left for node in nodes]),
        value=in_output([node.value for node in nodes], saved["tree_index"] % outputs, outputs),
        left_codes=left_codes,
    )


def _columns_of(
    lists: Sequence[list[Any]], rows: pd.DataFrame, declared: Sequence[int], ranges: Sequence[str]
) -> dict[int, list[Any]]:
    """The column that each list of categories belongs to.

    LightGBM stores a list for each column of the category dtype, in order, but not which columns those were: an
    ordered category is not `declared`, and a column of codes can be. So the lists go where they fit the cells best.
    """
    typed = [at for at in range(rows.shape[1]) if has_category_dtype(rows.iloc[:, at])]
    if len(typed) == len(lists) or not lists:
        return dict(zip(typed, lists, strict=False))
    names = [{*label_names(pd.Series(categories, dtype=object))} for categories in lists]
    # For each number of lists placed among the columns so far: the best total fit, and the columns that give it.
    best: dict[int, tuple[float, list[int]]] = {0: (0.0, [])}
    for at in range(rows.shape[1]):
        cells = rows.iloc[:, at].dropna()
        written = {*label_names(cells.drop_duplicates())}
        certainty = 2.0 * (cells.dtype.kind not in "biuf") + (at in declared)
        for placed, (total, columns) in sorted(best.items(), reverse=True):
            if placed < len(lists) and _may_be_codes(ranges[at], len(lists[placed])):
                fit = total + certainty + 2 * len(written & names[placed]) / max(1, len(written))
                if fit > best.get(placed + 1, (-1.0, []))[0]:
                    best[placed + 1] = (fit, [*columns, at])
    return dict(zip(best[max(best)][1], lists, strict=False))


def _codes_in(seen: str) -> list[int]:
    """From what training saw of a categorical feature. -1 stands for a blank."""
    return sorted(int(code) for code in seen.split(":") if code.isdecimal())


def _may_be_codes(seen: str, count: int) -> bool:
    """`seen` is what training saw of a feature: "[low:high]", codes between colons, or "none"."""
    return seen == "none" or all(float(value) in range(-1, count) for value in seen.strip("[]").split(":"))


def _is_whole(text: str) -> bool:
    """LightGBM aborts the process on a file that ends inside its trees or its parameters."""
    after_trees = text.partition("\nend of trees\n")[2]
    after_parameters = after_trees.partition("\nend of parameters\n")[2].strip()
    # Only its Python package writes the categories, so a file may end without them. They are then checked as JSON.
    return "\nend of parameters\n" in after_trees and (after_parameters == "" or ":" in after_parameters)
