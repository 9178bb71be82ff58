"""Reading the trees of XGBoost, LightGBM and scikit-learn. Each compares and rounds in its own way.

Nothing read here is trusted until it has been checked against the model's own `predict_proba`.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import ensemble, tree

from sparring_tabular.models.base import library_of
from sparring_tabular.models.ensemble import Ensemble, NotExact, Tree

FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesClassifier,
    tree.DecisionTreeClassifier,
    tree.ExtraTreeClassifier,
)
LIGHTGBM_ZERO = float(np.float32(1e-35))


def reader_of(model: Any) -> Callable[[Any, bool], Ensemble] | None:
    """None for what is not a known tree ensemble. A subclass may predict in any way, so it is not one."""
    library, name = type(model).__module__.partition(".")[0], type(model).__name__
    if library == "xgboost" and name in ("XGBClassifier", "XGBRFClassifier", "Booster"):
        return _xgboost
    if library == "lightgbm" and name in ("LGBMClassifier", "Booster"):
        return _lightgbm
    readers = {ensemble.GradientBoostingClassifier: _boosting, ensemble.HistGradientBoostingClassifier: _histogram}
    return _forest if type(model) in FORESTS else readers.get(type(model))


def dense(rows: Any, categories: list[Any] | None = None) -> np.ndarray:
    """As float64. A frame's columns of the category dtype become codes: their own, or by the next of `categories`."""
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, float)
    known, columns = iter(categories or ()), []
    for _, cells in rows.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            codes = cells.cat.set_categories(next(known, cells.cat.categories)).cat.codes.to_numpy()
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(cells.to_numpy(float, na_value=np.nan))
    return np.column_stack(columns)


def _single(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)


def _in_output(values: Any, output: int, outputs: int) -> np.ndarray:
    return np.outer(np.asarray(values, float), np.arange(outputs) == output)


def own_categories(model: Any) -> dict[int, list[Any] | None]:
    """The inputs that the model itself reads as categories, with their values where it stores those."""
    if "xgboost" in library_of(model):
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        places = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        stored = booster.get_categories(export_to_arrow=True) if places and hasattr(booster, "get_categories") else None
        lists = [] if stored is None or stored.empty() else [values for _, values in stored.to_arrow()]
        return {at: lists[at].to_pylist() if lists and lists[at] is not None else None for at in places}
    if "lightgbm" in library_of(model):
        booster = getattr(model, "booster_", model)
        found = re.search(r"\[categorical_feature: ([\d,]+)", booster.model_to_string(num_iteration=1))
        places = [int(at) for at in found[1].split(",")] if found else []
        lists = booster.pandas_categorical or []
        return dict(zip(places, lists if len(lists) == len(places) else [None] * len(places), strict=True))
    if getattr(model, "is_categorical_", None) is not None:
        lists = model._preprocessor.named_transformers_["encoder"].categories_
        return dict(zip(np.flatnonzero(model.is_categorical_).tolist(), map(list, lists), strict=True))
    return {}


def _xgboost(model: Any, is_sparse: bool) -> Ensemble:
    """It compares float32 with <. What a sparse matrix leaves out is missing to it, not zero."""
    wrapped = hasattr(model, "get_booster")
    booster = model.get_booster() if wrapped else model
    learner = json.loads(booster.save_raw("json"))["learner"]
    if learner["gradient_booster"]["name"] != "gbtree" or "weight_drop" in learner["gradient_booster"]:
        raise NotExact("its booster is not the plain gbtree")
    saved, outputs = learner["gradient_booster"]["model"], max(1, int(learner["learner_model_param"]["num_class"]))
    best = booster.attr("best_iteration") if wrapped else None  # Only the scikit-learn class stops there.
    trees = []
    for each, output in list(zip(saved["trees"], saved["tree_info"], strict=True))[
        : None if best is None else saved["iteration_indptr"][int(best) + 1]
    ]:
        if int(each["tree_param"].get("size_leaf_vector", 1)) > 1:
            raise NotExact("its leaves hold vectors")
        conditions = np.array(each["split_conditions"], np.float32)
        conditions[each["categories_nodes"]] = 0  # Some versions write NaN there.
        spans = zip(each["categories_nodes"], each["categories_segments"], each["categories_sizes"], strict=True)
        trees.append(
            Tree(
                each["split_indices"], np.nextafter(conditions, np.float32(-np.inf)), each["left_children"],
                each["right_children"], each["default_left"], _in_output(conditions, output, outputs),
                {node: each["categories"][start : start + size] for node, start, size in spans}, others_left=True,
            )
        )  # fmt: skip
    missing = np.float32(getattr(model, "missing", np.nan))
    if is_sparse and not (np.isnan(missing) or missing == 0):
        raise NotExact("it has two values for a missing cell")
    categories = [values for values in own_categories(model).values() if values is not None]

    def raw(rows: Any) -> np.ndarray:
        return (
            model.predict(rows, output_margin=True) if wrapped else model.inplace_predict(rows, predict_type="margin")
        )

    absent = np.full(booster.num_features(), 0.0 if is_sparse else float(missing))
    return Ensemble(trees, lambda rows: _single(dense(rows, categories)), raw, absent)


def _lightgbm(model: Any, is_sparse: bool) -> Ensemble:
    """It compares float64 with <=. Each feature treats NaN, zero or nothing as missing."""
    booster = getattr(model, "booster_", model)
    saved = booster.dump_model()  # Up to the best iteration, as it predicts.
    outputs, missing, trees = saved["num_tree_per_iteration"], np.full(saved["max_feature_idx"] + 1, np.nan), []
    for each in saved["tree_info"]:
        nodes, rows, sets = [each["tree_structure"]], [], {}
        for number, node in enumerate(nodes):  # The list grows as children are met.
            if node.get("leaf_coeff"):
                raise NotExact("its leaves are linear models")
            if "leaf_value" in node:
                rows.append((0, 0.0, -1, -1, False, node["leaf_value"]))
                continue
            feature, threshold, missing_left = node["split_feature"], node["threshold"], node["default_left"]
            if node["decision_type"] == "==":
                sets[number], threshold, missing_left = [int(code) for code in str(threshold).split("||")], 0.0, False
            elif node["missing_type"] == "None":
                missing_left = threshold >= 0
            elif node["missing_type"] == "Zero":
                missing[feature] = 0.0
            rows.append((feature, threshold, len(nodes), len(nodes) + 1, missing_left, 0.0))
            nodes += [node["left_child"], node["right_child"]]
        *columns, values = map(np.array, zip(*rows, strict=True))
        trees.append(Tree(*columns, _in_output(values, each["tree_index"] % outputs, outputs), sets))  # type: ignore[arg-type,call-arg]

    def features(rows: Any) -> np.ndarray:
        values = dense(rows, booster.pandas_categorical)
        return np.where(np.abs(values) <= LIGHTGBM_ZERO, 0.0, values)

    return Ensemble(trees, features, lambda rows: model.predict(rows, raw_score=True), missing)


def _from_scikit(fitted: Any, value: np.ndarray) -> Tree:
    """It compares float32 with <=."""
    return Tree(
        fitted.feature,
        fitted.threshold,
        fitted.children_left,
        fitted.children_right,
        fitted.missing_go_to_left,
        value,
        {},
    )


def _forest(model: Any, is_sparse: bool) -> Ensemble:
    trees = []
    for each in getattr(model, "estimators_", [model]):
        votes = each.tree_.value[:, 0] / each.tree_.value[:, 0].sum(1, keepdims=True)
        trees.append(_from_scikit(each.tree_, votes[:, 1:] if votes.shape[1] == 2 else votes))
    return Ensemble(trees, lambda rows: _single(dense(rows)), None, np.full(model.n_features_in_, np.nan))


def _boosting(model: Any, is_sparse: bool) -> Ensemble:
    if model.init not in (None, "zero"):
        raise NotExact("it starts from another model")
    trees = [
        _from_scikit(each.tree_, _in_output(model.learning_rate * each.tree_.value[:, 0, 0], output, len(stage)))
        for stage in model.estimators_
        for output, each in enumerate(stage)
    ]
    missing = np.full(model.n_features_in_, np.nan)
    return Ensemble(trees, lambda rows: _single(dense(rows)), model.decision_function, missing)


def _histogram(model: Any, is_sparse: bool) -> Ensemble:
    """It compares float64 with <=. Its own encoder puts the categories first, and makes unknown ones missing."""
    categorical = np.zeros(model.n_features_in_, bool) if model.is_categorical_ is None else model.is_categorical_
    order = np.argsort(~categorical, kind="stable")

    def trees() -> Iterator[Tree]:
        for stage in model._predictors:
            for output, each in enumerate(stage):
                nodes, bits = (
                    each.nodes,
                    np.unpackbits(each.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little"),
                )
                splits = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~nodes["is_leaf"].astype(bool))
                yield Tree(
                    order[nodes["feature_idx"]], nodes["num_threshold"],
                    np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)), nodes["right"],
                    nodes["missing_go_to_left"], _in_output(nodes["value"], output, len(stage)),
                    {int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]]) for node in splits},
                )  # fmt: skip

    def features(rows: Any) -> np.ndarray:
        return dense(rows) if model._preprocessor is None else model._preprocessor.transform(rows)[:, np.argsort(order)]

    return Ensemble(list(trees()), features, model.decision_function, np.full(model.n_features_in_, np.nan))
