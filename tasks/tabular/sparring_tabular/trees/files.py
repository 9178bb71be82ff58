"""Each library's own model file. None is a pickle."""

from pathlib import Path
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional
from sparring.files.models import open_skops
from sparring_tabular.settings import TableSettings

FILES = {"xgboost": "xgboost.json", "lightgbm": "lightgbm.txt", "hist-gradient-boosting": "model.skops"}


def new_trees(settings: TableSettings) -> Any:
    shared = {"max_depth": settings.depth, "learning_rate": settings.shrinkage, "random_state": settings.seed % 2**31}
    if settings.model == "xgboost":
        library = optional("xgboost", "--model xgboost")
        return library.XGBClassifier(n_estimators=settings.trees, enable_categorical=True, **shared)
    leaves = 2 ** min(settings.depth, 12)
    if settings.model == "lightgbm":
        library = optional("lightgbm", "--model lightgbm")
        return library.LGBMClassifier(
            n_estimators=settings.trees,
            num_leaves=leaves,
            verbose=-1,
            deterministic=True,
            force_col_wise=True,
            **shared,
        )
    optional("skops", "Saving a scikit-learn model")
    return HistGradientBoostingClassifier(
        max_iter=settings.trees,
        max_leaf_nodes=leaves,
        early_stopping=False,
        categorical_features="from_dtype",
        **shared,
    )


def save_trees(model: Any, path: Path) -> None:
    if path.suffix == ".skops":
        optional("skops.io", "Saving a scikit-learn model").dump(model, path)
    else:
        getattr(model, "booster_", model).save_model(path)


def open_trees(path: Path) -> Any:
    """By the file's suffix. LightGBM's file gives a `Booster`, as that library cannot make a classifier of it."""
    require(path.is_file(), f"{path} is missing. Check the path.")
    if path.suffix.lower() == ".skops":
        return open_skops(path)
    with path.open("rb") as file:
        is_lightgbm = file.readline(16).strip() == b"tree"
    library = optional("lightgbm" if is_lightgbm else "xgboost", f"The model in {path}")
    try:
        if is_lightgbm:
            text = path.read_text(encoding="utf-8")
            require("end of trees" in text, "it is cut short")  # LightGBM would abort the process.
            return library.Booster(model_str=text)
        model = library.XGBClassifier(enable_categorical=True)
        model.load_model(bytearray(path.read_bytes()))
        return model
    except Exception as error:  # Each library has its own.
        raise UsageError(
            f"{path} cannot be opened as a classifier of XGBoost or LightGBM ({first_line(error)}). Save it again with "
            "the library's save_model."
        ) from error
