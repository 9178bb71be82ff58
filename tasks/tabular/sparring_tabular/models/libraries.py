"""The libraries whose models are understood. Each is imported only when a model is looked at."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparring_tabular.models.base import TableModel, TreeModel

TREE_LIBRARIES = {
    "xgboost": "sparring_tabular.models.xgboost:XGBoostModel",
    "lightgbm": "sparring_tabular.models.lightgbm:LightGBMModel",
    "hist-gradient-boosting": "sparring_tabular.models.sklearn_trees:ScikitTrees",
}
"""By the name that `sparring train tabular --model` takes."""
OTHER_KINDS = (
    "sparring_tabular.models.onnx:OnnxTable",
    "sparring_tabular.models.sklearn:PipelineModel",
    "sparring_tabular.models.sklearn:Wrapper",
    "sparring_tabular.models.sklearn:Committee",
)


def tree_library(name: str) -> "type[TreeModel]":
    return resolve_name(TREE_LIBRARIES[name])


def kinds() -> "list[type[TableModel]]":
    return [resolve_name(name) for name in (*TREE_LIBRARIES.values(), *OTHER_KINDS)]


def model_of(served: object) -> "TableModel":
    """Any model, as its library's module describes it."""
    from sparring_tabular.models.base import OwnEstimator, TableModel  # The settings import this file, without torch.

    if isinstance(served, TableModel):
        return served
    if isinstance(served, OwnEstimator):
        return served.table_model()
    return next((kind for kind in kinds() if kind.takes(served)), TableModel)(served)
