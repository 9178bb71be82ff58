"""XGBoost: its scikit-learn classes, its `Booster`, and its JSON and UBJSON files."""

import itertools
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional
from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import Boosting, TreeModel, libraries_of
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, NotExact, Tree
from sparring_tabular.models.features import dense, has_category_dtype, in_output, listed_constraints, single
from sparring_tabular.models.ubjson import is_whole

SUFFIXES = (".json", ".ubj", ".txt", ".model", ".xgb", ".bst")
OLD_FORMAT = (
    "{path} is in XGBoost's old binary format, which XGBoost 3.1 and later cannot read. Convert it with an earlier "
    "version: pip install 'xgboost<3.1', and then xgboost.Booster(model_file={name!r}).save_model('model.json')."
)


class XGBoostModel(TreeModel):
    """It compares float32 with <. What a sparse matrix leaves out is missing to it, not zero."""

    packages = ("xgboost",)
    file_name = "xgboost.json"
    takes_class_numbers = True
    single_precision_sums = True

    @classmethod
    def takes(cls, served: object) -> bool:
        kinds = {kind.__name__ for kind in type(served).__mro__}
        return "xgboost" in libraries_of(served) and bool(kinds & {"XGBClassifier", "Booster"})

    @classmethod
    def opens(cls, path: Path, start: bytes) -> bool:
        return _is_old_format(start) or (path.suffix.lower() in SUFFIXES and _without_mark(start).startswith(b"{"))

    @classmethod
    def open(cls, path: Path) -> Self:
        library = optional("xgboost", f"The model in {path}")
        content = _without_mark(path.read_bytes())
        served = library.XGBClassifier(enable_categorical=True)
        is_old = _is_old_format(content)
        if is_old:
            version = tuple(int(part) for part in library.__version__.split(".")[:2])
            require(version < (3, 1), OLD_FORMAT.format(path=path, name=path.name))
        try:
            served.load_model(bytearray(content if is_old else _checked(content)))
        except Exception as error:  # Its errors have many types.
            raise UsageError(
                f"{path} cannot be opened as a classifier of XGBoost ({first_line(error)}). Copy it again, or save it "
                "again with save_model."
            ) from error
        return cls(served)

    @classmethod
    def new(cls, boosting: Boosting) -> Self:
        served = optional("xgboost", "--model xgboost").XGBClassifier(
            n_estimators=boosting.trees,
            max_depth=boosting.depth,
            learning_rate=boosting.shrinkage,
            random_state=boosting.seed,
            enable_categorical=True,
        )
        return cls(served)

    def save(self, path: Path) -> None:
        self.served.save_model(path)

    def monotone_constraints(self, inputs: ModelInputs) -> np.ndarray:
        return listed_constraints(self.served.get_params().get("monotone_constraints"), inputs)

    def with_monotone(self, constraints: np.ndarray) -> Any:
        return clone(self.served).set_params(monotone_constraints=tuple(constraints.tolist()))

    def remarks(self, note: Note) -> None:
        if (best := self._booster.attr("best_iteration")) is not None:
            note(
                f"The model stopped early, at round {int(best) + 1}. XGBClassifier predicts up to there; a Booster "
                "uses all."
            )

    @property
    def gives_probabilities(self) -> bool:
        return True

    def probabilities(self, inputs: ModelInputs) -> Any:
        predict = self.served.inplace_predict if self._is_booster else self.served.predict_proba
        return predict(inputs)

    @property
    def names(self) -> list[str] | None:
        return self.served.feature_names if self._is_booster else super().names

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        uses = {}
        # A zero stays a number, which an attacker can raise, though XGBoost may be told to send it the missing way.
        if not np.isnan(self._missing) and self._missing != 0:
            uses = dict.fromkeys(range(rows.shape[1]), ColumnUse(missing=float(self.served.missing)))
        for at, kind in enumerate(self._booster.feature_types or ()):
            if kind == "c":
                uses[at] = self._category_use(at, rows.iloc[:, at])
        return uses

    def category_lists(self, cells: pd.Series) -> list[list[Any]]:
        is_fitted = self._is_booster or self.served.__sklearn_is_fitted__()
        names = (self._booster.feature_names or []) if is_fitted else []
        if cells.name not in names:
            return []
        stored = self._stored.get(names.index(cells.name))
        return [] if stored is None else [stored.names(cells)]

    def read(self, is_sparse: bool) -> Ensemble:
        learner = self._learner()
        if learner["gradient_booster"]["name"] != "gbtree" or "weight_drop" in learner["gradient_booster"]:
            raise NotExact("its booster is not the plain gbtree")
        if is_sparse and not (np.isnan(self._missing) or self._missing == 0):
            raise NotExact("it has two values for a missing cell")
        saved = learner["gradient_booster"]["model"]
        outputs = max(1, int(learner["learner_model_param"]["num_class"]))
        best = None if self._is_booster else self._booster.attr("best_iteration")  # Only the class stops there.
        count = len(saved["trees"]) if best is None else saved["iteration_indptr"][int(best) + 1]
        trees = [_tree(saved["trees"][at], saved["tree_info"][at], outputs) for at in range(count)]
        missing = np.full(self._booster.num_features(), 0.0 if is_sparse else self._missing)
        return Ensemble(trees, self._features, self._margins, missing)

    @property
    def _is_booster(self) -> bool:
        return not hasattr(self.served, "get_booster")

    @property
    def _booster(self) -> Any:
        return self.served if self._is_booster else self.served.get_booster()

    @property
    def _missing(self) -> float:
        return float(np.float32(getattr(self.served, "missing", np.nan)))

    def _learner(self) -> dict[str, Any]:
        return json.loads(self._booster.save_raw("json"))["learner"]

    def _margins(self, inputs: ModelInputs) -> np.ndarray:
        if self._is_booster:
            return self.served.inplace_predict(inputs, predict_type="margin")
        return self.served.predict(inputs, output_margin=True)

    @cached_property
    def _boosted(self) -> dict[str, Any]:
        booster = self._learner()["gradient_booster"]
        return booster.get("gbtree", booster)["model"]  # The dart booster wraps a plain one.

    @cached_property
    def _stored(self) -> dict[int, "StoredCategories"]:
        """XGBoost 3.1 and later store the categories of a frame."""
        if "c" not in (self._booster.feature_types or ()):
            return {}
        columns = self._boosted.get("cats", {}).get("enc", [])
        return {
            at: StoredCategories(each["values"], each.get("offsets"))
            for at, each in enumerate(columns)
            if each["values"]
        }

    def _category_use(self, at: int, cells: pd.Series) -> ColumnUse:
        if at in self._stored:
            return ColumnUse(is_category=True, categories=self._stored[at].names(cells), category_dtype=True)
        codes = self._codes_in_splits(at)
        if cells.dtype.kind in "iuf" and self._are_codes({*cells.dropna()}, codes):
            return ColumnUse(is_category=True, categories=sorted(codes) or None)
        return ColumnUse(is_category=True, category_dtype=True)

    def _codes_in_splits(self, feature: int) -> set[int]:
        codes: set[int] = set()
        for saved in self._boosted["trees"]:
            for node, node_codes in _codes_by_node(saved).items():
                codes.update(node_codes if saved["split_indices"][node] == feature else ())
        return codes

    def _are_codes(self, numbers: set[float], codes: set[int]) -> bool:
        """Whether a column's numbers are the codes themselves, and not the categories of a frame in training."""
        if self.names is None or numbers == {*range(len(numbers))}:
            return True
        return codes <= numbers and max(codes, default=0) >= len(numbers)

    def _recoded(self, inputs: ModelInputs) -> ModelInputs:
        """It goes by the names of categories where it has stored those, and not by the frame's own codes."""
        if not isinstance(inputs, pd.DataFrame) or not self._stored:
            return inputs
        recoded = inputs.copy(deep=False)
        for at, stored in self._stored.items():
            if has_category_dtype(cells := inputs.iloc[:, at]):
                recoded.isetitem(at, cells.cat.set_categories(stored.names(cells)))
        return recoded

    def _features(self, inputs: ModelInputs) -> np.ndarray:
        if not sparse.issparse(inputs) or self._missing == 0:
            return single(dense(self._recoded(inputs)))
        # Only what is left out is missing. A stored value that float32 rounds to zero becomes the next best thing.
        stored = sparse.csr_matrix(inputs, dtype=float, copy=True)
        rounded = single(stored.data)
        stored.data = np.where(rounded == 0, np.copysign(5e-324, stored.data), rounded)
        return stored.toarray()


@dataclass(frozen=True)
class StoredCategories:
    """One column's categories, as a model's file has them: numbers, or UTF-8 bytes with the offset of each name."""

    values: list[int]
    offsets: list[int] | None

    def names(self, cells: pd.Series) -> list[Any]:
        """In the order of their codes.

        XGBoost 3.2 counts characters where it means bytes. So it splits other names than ASCII at the wrong places,
        and loses the end of the last ones. Those are then completed from `cells`.
        """
        if self.offsets is None:
            return self.values
        content = bytes(value % 256 for value in self.values)
        spans = list(itertools.pairwise(self.offsets))
        by_bytes = [content[start:end].decode(errors="replace") for start, end in spans]
        if content.isascii():
            return by_bytes
        written = cells.cat.categories if has_category_dtype(cells) else sorted(cells.dropna().astype(str).unique())
        if any(name in written for name in by_bytes if not name.isascii()):
            return by_bytes
        text = content.decode(errors="ignore")
        names = [text[start:end] for start, end in spans if end <= len(text)]
        whole = {*names}
        others = [name for name in written if name not in whole]
        lost = spans[len(names) :]
        if [len(name) for name in others[: len(lost)]] == [end - start for start, end in lost]:
            completed = names + others[: len(lost)]
            if "".join(completed).encode().startswith(content):
                return completed
        for start, end in lost:
            fitting = [name for name in others if len(name) == end - start and name.startswith(text[start:end])]
            require(
                len(fitting) == 1,
                f"XGBoost did not store all categories of {cells.name!r} in full, as some are not ASCII, and these "
                "rows do not show the rest. Give the training rows as the reference (--reference).",
            )
            names.append(fitting[0])
            others.remove(fitting[0])
        return names


def _tree(saved: dict[str, Any], output: int, outputs: int) -> Tree:
    if int(saved["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise NotExact("its leaves hold vectors")
    conditions = np.array(saved["split_conditions"], np.float32)  # At a leaf, this is its value.
    conditions[saved["categories_nodes"]] = 0  # Some versions write NaN there.
    return Tree(
        feature=saved["split_indices"],
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        left=saved["left_children"],
        right=saved["right_children"],
        missing_left=saved["default_left"],
        value=in_output(conditions, output, outputs),
        left_codes=_codes_by_node(saved),
        others_left=True,
    )


def _codes_by_node(saved: dict[str, Any]) -> dict[int, list[int]]:
    spans = zip(saved["categories_nodes"], saved["categories_segments"], saved["categories_sizes"], strict=True)
    return {node: saved["categories"][start : start + size] for node, start, size in spans}


def _without_mark(content: bytes) -> bytes:
    """An editor may put a byte-order mark or spaces before JSON."""
    bare = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    return bare if bare.startswith(b"{") else content


def _is_old_format(start: bytes) -> bool:
    """It has a header of 136 bytes, after "binf" in some versions, and then the objective's name with its length."""
    header = start.removeprefix(b"binf")
    return start.startswith(b"binf") or (header[137:144] == bytes(7) and b":" in header[144 : 144 + header[136]])


def _checked(content: bytes) -> bytes:
    """XGBoost's own parser reads past the end of a file that was cut short, and takes the process with it."""
    if content[1:2] in b"LliIU":
        require(is_whole(content), "it is cut short")
        return content
    json.loads(content)
    return b"{" + content[1:].lstrip()
