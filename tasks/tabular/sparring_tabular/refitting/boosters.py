"""The learners of XGBoost, LightGBM and CatBoost, from an estimator, a bare booster or the library's own file."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sparring.core.errors import require
from sparring.core.optional import optional
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.models.features import has_category_dtype
from sparring_tabular.refitting.learner import Hyperparameters, Learner, listed, with_changes
from sparring_tabular.refitting.xgboost_traces import DEFAULTS, Traces

XGBOOST_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
LIGHTGBM_OBJECTIVES = ("binary", "multiclass", "multiclassova", "cross_entropy")
# The names in LightGBM's file that its scikit-learn class has others for.
LIGHTGBM_NAMES = {
    "boosting": "boosting_type", "num_iterations": "n_estimators", "bin_construct_sample_cnt": "subsample_for_bin",
    "min_gain_to_split": "min_split_gain", "min_sum_hessian_in_leaf": "min_child_weight",
    "min_data_in_leaf": "min_child_samples", "bagging_fraction": "subsample", "bagging_freq": "subsample_freq",
    "feature_fraction": "colsample_bytree", "lambda_l1": "reg_alpha", "lambda_l2": "reg_lambda", "seed": "random_state",
}  # fmt: skip
# Those about the machine, files and evaluation sets of the first training, and those that are set from the data.
LIGHTGBM_CIRCUMSTANCES = re.compile(
    r"early_stop.*|n_iter_no_change|metric|verbos.*|num_threads|device.*|gpu_.*|num_gpu|.*machine.*|tree_learner|"
    r"local_listen_port|time_out|data|valid|.*filename|.*_column|categorical_feature|num_class|parser_config_file"
)
CATBOOST_CIRCUMSTANCES = (
    "use_best_model", "early_stopping_rounds", "od_type", "od_wait", "od_pval", "verbose", "silent", "logging_level",
    "verbose_eval", "train_dir", "task_type", "devices", "save_snapshot", "cat_features", "callbacks", "metric_period",
    "iterations", "n_estimators", "num_trees", "num_boost_round",
)  # fmt: skip
NO_WEIGHTS = "Weights of rows are never stored: if training had any, give --class-weight or --weight-column."


@dataclass(frozen=True)
class BoosterLearner(Learner):
    """Gives a model that takes its columns as the original does.

    Attributes:
        has_names: whether the original knows its columns' names.
        bare: takes the library's booster out of a fitted estimator, where the original is one.
    """

    has_names: bool = True
    bare: str | None = None

    def fit(
        self, inputs: ModelInputs, targets: np.ndarray, weights: np.ndarray | None, constraints: np.ndarray | None
    ) -> Any:
        if isinstance(inputs, pd.DataFrame) and not self.has_names:
            has_categories = any(has_category_dtype(cells) for _, cells in inputs.items())
            inputs = inputs if has_categories else inputs.to_numpy()
        fitted = super().fit(inputs, targets, weights, constraints)
        return fitted if self.bare is None else getattr(fitted, self.bare)


def xgboost_learner(model: TreeModel, changes: Hyperparameters) -> Learner:
    library = optional("xgboost", "Hardening this model")
    served = model.served
    is_bare = isinstance(served, library.Booster)
    booster = served if is_bare else served.get_booster()
    learner = json.loads(booster.save_raw("json"))["learner"]
    best = None if is_bare else booster.attr("best_iteration")
    rounds = booster.num_boosted_rounds() if best is None else int(best) + 1
    objective = learner["objective"]["name"]
    require(objective in XGBOOST_OBJECTIVES, _other_objective(objective, XGBOOST_OBJECTIVES))
    estimator = library.XGBClassifier(objective=objective, enable_categorical=True) if is_bare else model.unfitted()
    own = estimator.get_params()
    was_loaded = own["booster"] and not any(own[name] for name in ("n_estimators", "max_depth", "learning_rate"))
    remarks = []
    if is_bare or was_loaded:
        kind = learner["gradient_booster"]["name"]
        require(
            kind == "gbtree" and "weight_drop" not in learner["gradient_booster"],
            "The file does not say how this dart or linear booster was trained. Save the XGBClassifier with joblib, "
            "which keeps its hyperparameters, and give that file.",
        )
        shown = Traces(learner, rounds).hyperparameters()
        estimator.set_params(**shown, base_score=None, feature_types=booster.feature_types)
        remarks = [_what_was_recovered(shown | dict(changes)), NO_WEIGHTS]
    elif best is not None:
        estimator.set_params(n_estimators=rounds)
    estimator.set_params(early_stopping_rounds=None, callbacks=None)
    template = type(model)(with_changes(estimator, changes))
    return BoosterLearner(template, {}, remarks, model.names is not None, "_Booster" if is_bare else None)


def _what_was_recovered(known: Hyperparameters) -> str:
    usual = {"learning_rate": DEFAULTS["learning_rate"], "subsample": 1, "colsample_bytree": 1, "max_bin": 256}
    assumed = {name: value for name, value in usual.items() if name not in known}
    always = ("n_estimators", "max_depth", "learning_rate")
    shown = {name: value for name, value in known.items() if name in always or value != DEFAULTS.get(name)}
    return (
        f"XGBoost's own file keeps few hyperparameters. Its trees and your flags give {listed(shown)}. The others "
        f"are assumed to be its defaults, such as {listed(assumed)}. To state one: --hyperparameters subsample=0.8"
    )


def lightgbm_learner(model: TreeModel, changes: Hyperparameters) -> Learner:
    library = optional("lightgbm", "Hardening this model")
    served = model.served
    is_bare = isinstance(served, library.Booster)
    booster = served if is_bare else served.booster_
    text = booster.model_to_string()  # Up to the best iteration.
    reread = library.Booster(model_str=text)
    stored = reread.params
    if is_bare:
        objective = stored.get("objective")
        require(objective in LIGHTGBM_OBJECTIVES, _other_objective(objective, LIGHTGBM_OBJECTIVES))
        own = {LIGHTGBM_NAMES.get(name, name): value for name, value in stored.items()}
    else:
        own = served.get_params()
        own |= {LIGHTGBM_NAMES[name]: own.pop(name) for name in ("num_iterations",) if name in own}
    if constraints := own.pop("monotone_constraint", None) or own.pop("monotonic_cst", None):
        own["monotone_constraints"] = constraints
    stops_early = stored.get("early_stopping_round", 0) > 0 or booster.best_iteration > 0
    if is_bare or stops_early:
        own["n_estimators"] = reread.current_iteration()
    kept = {name: value for name, value in own.items() if not LIGHTGBM_CIRCUMSTANCES.fullmatch(name)}
    estimator = with_changes(library.LGBMClassifier(**kept, verbose=-1), changes, list(stored))
    declared = re.search(r"\[categorical_feature: ([\d,]+)", text)
    arguments = {"categorical_feature": [int(at) for at in declared[1].split(",")]} if declared else {}
    remarks = [NO_WEIGHTS] if is_bare else []
    bare = "booster_" if is_bare else None
    return BoosterLearner(type(model)(estimator), arguments, remarks, model.names is not None, bare)


def catboost_learner(model: TreeModel, changes: Hyperparameters) -> Learner:
    library = optional("catboost", "Hardening this model")
    served = model.served
    require(
        not served.get_text_feature_indices() and not served.get_embedding_feature_indices(),
        "This CatBoost model has text or embedding features, and only numbers and categories are hardened.",
    )
    resolved = served.get_all_params()
    own = {name: value for name, value in served.get_params().items() if name not in CATBOOST_CIRCUMSTANCES}
    if "eta" not in own:  # It would otherwise choose another, from the number of rounds.
        own.setdefault("learning_rate", resolved["learning_rate"])
    estimator = library.CatBoostClassifier(iterations=served.tree_count_, verbose=0)
    estimator.set_params(**own | {"allow_writing_files": False})
    template = type(model)(with_changes(estimator, changes, list(resolved)))
    arguments = {"cat_features": served.get_cat_feature_indices()}
    return BoosterLearner(template, arguments, has_names=model.names is not None)


def _other_objective(objective: object, known: tuple[str, ...]) -> str:
    return f"This booster's objective is {objective}. Hardening refits a classifier, with one of: {', '.join(known)}."
