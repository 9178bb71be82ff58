"""Which module describes a model."""

from pkgutil import resolve_name

from sklearn.exceptions import NotFittedError

from sparring_tabular.models.base import OwnEstimator, TableModel, TreeModel, not_fitted
from sparring_tabular.tree_libraries import TREE_LIBRARIES

OTHER_KINDS = (
    "sparring_tabular.models.onnx:OnnxTable",
    "sparring_tabular.models.sklearn:PipelineModel",
    "sparring_tabular.models.sklearn:Wrapper",
    "sparring_tabular.models.sklearn:Committee",
)


def tree_library(name: str) -> type[TreeModel]:
    return resolve_name(TREE_LIBRARIES[name])


def kinds() -> list[type[TableModel]]:
    return [resolve_name(name) for name in (*TREE_LIBRARIES.values(), *OTHER_KINDS)]


def model_of(served: object) -> TableModel:
    """Any model, as its library's module describes it."""
    if isinstance(served, TableModel):
        return served
    if isinstance(served, OwnEstimator):
        try:
            return served.table_model()
        except NotFittedError as error:
            raise not_fitted(served) from error
    return next((kind for kind in kinds() if kind.takes(served)), TableModel)(served)
