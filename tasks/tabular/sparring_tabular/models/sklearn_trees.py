"""scikit-learn's trees, forests and boosting. A run saves them with skops."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import ensemble, tree
from sklearn.base import clone

from sparring.core.optional import optional
from sparring.files.models import open_skops
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import Boosting, TreeModel
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, NotExact, Tree
from sparring_tabular.models.features import by_value, dense, in_output, listed_constraints, single

FORESTS = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier, tree.DecisionTreeClassifier)
BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.HistGradientBoostingClassifier)


class ScikitTrees(TreeModel):
    packages = ("sklearn",)
    file_name = "model.skops"
    most_categories = 255

    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, FORESTS + BOOSTING)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(open_skops(path))

    @classmethod
    def new(cls, boosting: Boosting) -> Self:
        optional("skops", "Saving a scikit-learn model")
        served = ensemble.HistGradientBoostingClassifier(
            max_iter=boosting.trees,
            max_depth=boosting.depth,
            max_leaf_nodes=boosting.leaves,
            learning_rate=boosting.shrinkage,
            random_state=boosting.seed,
            early_stopping=False,
            categorical_features="from_dtype",
        )
        return cls(served)

    def save(self, path: Path) -> None:
        optional("skops.io", "Saving a scikit-learn model").dump(self.served, path)

    def monotone_constraints(self, inputs: ModelInputs) -> np.ndarray | None:
        parameters = self.served.get_params()
        return listed_constraints(parameters["monotonic_cst"], inputs) if "monotonic_cst" in parameters else None

    def with_monotone(self, constraints: np.ndarray) -> Any:
        return clone(self.served).set_params(monotonic_cst=constraints.tolist())

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        if getattr(self.served, "is_categorical_", None) is None:
            return {}
        lists = self.served._preprocessor.named_transformers_["encoder"].categories_
        places = np.flatnonzero(self.served.is_categorical_).tolist()
        return {at: ColumnUse.of_categories(categories) for at, categories in zip(places, lists, strict=True)}

    def read(self, is_sparse: bool) -> Ensemble:
        if isinstance(self.served, FORESTS):
            return _forest(self.served)
        if isinstance(self.served, ensemble.GradientBoostingClassifier):
            return _boosting(self.served)
        return _histogram_boosting(self.served)


def _tree(fitted: Any, value: np.ndarray) -> Tree:
    """It compares float32 with <=."""
    return Tree(
        feature=fitted.feature,
        threshold=fitted.threshold,
        left=fitted.children_left,
        right=fitted.children_right,
        missing_left=fitted.missing_go_to_left,
        value=value,
        left_codes={},
    )


def _as_float32(inputs: ModelInputs) -> np.ndarray:
    return single(by_value(inputs))


def _forest(model: Any) -> Ensemble:
    trees = []
    for each in getattr(model, "estimators_", [model]):
        counts = each.tree_.value[:, 0]
        votes = counts / counts.sum(1, keepdims=True)
        trees.append(_tree(each.tree_, votes[:, 1:] if votes.shape[1] == 2 else votes))
    return Ensemble(trees, _as_float32, None, np.full(model.n_features_in_, np.nan))


def _boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise NotExact("it starts from another model")
    scale = 2.0 if model.loss == "exponential" else 1.0  # That loss's raw score is half the log odds.
    trees = [
        _tree(each.tree_, in_output(scale * model.learning_rate * each.tree_.value[:, 0, 0], output, len(stage)))
        for stage in model.estimators_
        for output, each in enumerate(stage)
    ]
    missing = np.full(model.n_features_in_, np.nan)
    return Ensemble(
        trees, _as_float32, lambda inputs: scale * model.decision_function(inputs), missing, steepness=scale
    )


def _histogram_boosting(model: Any) -> Ensemble:
    """It compares float64 with <=. Its own encoder puts the categories first, and makes unknown ones missing."""
    is_category = np.zeros(model.n_features_in_, bool) if model.is_categorical_ is None else model.is_categorical_
    order = np.argsort(~is_category, kind="stable")
    trees = [
        _histogram_tree(predictor, order, output, len(stage))
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]

    def features(inputs: ModelInputs) -> np.ndarray:
        if model._preprocessor is None:
            return dense(inputs)
        return model._preprocessor.transform(inputs)[:, np.argsort(order)]

    return Ensemble(trees, features, model.decision_function, np.full(model.n_features_in_, np.nan))


def _histogram_tree(predictor: Any, order: np.ndarray, output: int, outputs: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    goes_left = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    on_categories = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
    return Tree(
        feature=order[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        left=np.where(is_leaf, -1, nodes["left"].astype(int)),
        right=nodes["right"],
        missing_left=nodes["missing_go_to_left"],
        value=in_output(nodes["value"], output, outputs),
        left_codes={int(node): np.flatnonzero(goes_left[nodes["bitset_idx"][node]]) for node in on_categories},
    )
