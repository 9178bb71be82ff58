"""Which module describes a model."""

from pkgutil import resolve_name

from sklearn.exceptions import NotFittedError

from sparring_tabular.models.base import OwnEstimator, TableModel, TreeModel, not_fitted
from sparring_tabular.tree_libraries import READ_LIBRARIES, TREE_LIBRARIES

OTHER_KINDS = (
    "sparring_tabular.models.onnx:OnnxTable",
    "sparring_tabular.models.sklearn:PipelineModel",
    "sparring_tabular.models.sklearn:Wrapper",
    "sparring_tabular.models.sklearn:Committee",
    "sparring_tabular.models.calibration:Calibrated",
    "sparring_tabular.models.linear:LinearModel",
    "sparring_tabular.models.perceptron:Perceptron",
)


def tree_library(name: str) -> type[TreeModel]:
    return tree_libraries()[name]


def tree_libraries() -> dict[str, type[TreeModel]]:
    return {name: resolve_name(path) for name, path in (TREE_LIBRARIES | READ_LIBRARIES).items()}


def kinds() -> list[type[TableModel]]:
    return [*tree_libraries().values(), *map(resolve_name, OTHER_KINDS)]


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
