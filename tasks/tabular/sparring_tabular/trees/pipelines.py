"""The steps in front of a model. It can be solved exactly only behind steps that treat each column on its own.

A step is accepted by what it is, never by how it behaves on some rows: trying cannot show that a function has no bend.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import feature_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from sparring.files.names import simplified
from sparring_tabular.constraints import tolerances
from sparring_tabular.formulas import Span
from sparring_tabular.models.base import overridden
from sparring_tabular.models.ensemble import ModelInputs, NotExact
from sparring_tabular.models.features import dense
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.sklearn import ENCODERS, PACKAGES, acting
from sparring_tabular.trees.columns import NativeColumns

SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
CURVES = (preprocessing.PowerTransformer, preprocessing.QuantileTransformer, preprocessing.Binarizer)
RISING_FUNCTIONS = (
    np.log1p, np.log, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1, np.arcsinh, np.arctan, np.tanh,
    np.floor, np.ceil, np.rint, np.sign,
)  # fmt: skip

Route = tuple[Callable[[Any], Any], ...]
"""What makes a step's inputs of the model's, in turn."""


class Shape(IntEnum):
    """How a feature follows its column. A step can only add to it."""

    UNCHANGED = 0
    STRAIGHT = 1
    RISING = 2  # It never turns back.
    CODED = 3  # Any value for each category, or for each bin.


@dataclass(frozen=True)
class Bins:
    """Those into which a `KBinsDiscretizer` sorts its input at `position`."""

    step: Any
    position: int
    route: Route


@dataclass(frozen=True)
class Source:
    """Where a feature comes from. With `bins`, it is the same for all values in one bin."""

    column: str
    shape: Shape = Shape.UNCHANGED
    bins: Bins | None = None

    def made(self, shape: Shape) -> "Source":
        return replace(self, shape=max(self.shape, shape))


def followed(route: Route, inputs: ModelInputs) -> ModelInputs:
    for step in route:
        inputs = step(inputs)
    return inputs


class Trace:
    """Raises `NotExact` unless each feature comes from one column, and never turns back but from bin to bin.

    Args:
        moving: the numbers that can change, with the ends of each.
        at_ends: the model's inputs for two rows, with all of those at their least and at their greatest.

    Attributes:
        sources: for each input of the model's last step.
    """

    def __init__(self, model: ForeignModel, moving: Mapping[str, Span], at_ends: ModelInputs) -> None:
        self.moving = {simplified(name): ends for name, ends in moving.items()}
        self.at_ends = at_ends
        self.sources = self._through_all(model.model.steps, [Source(name) for name in model.columns], ())

    def moves(self, source: Source) -> bool:
        """Whether it comes from a number that can change."""
        return simplified(source.column) in self.moving

    def refuse_coded_bins(self) -> None:
        """Only a linear model can be solved behind those."""
        for source in self.sources:
            if self.moves(source) and source.shape is Shape.CODED:
                raise NotExact(f"the number {source.column!r} can move, and its bins are encoded as categories")

    def _through_all(self, steps: Sequence[Any], sources: list[Source], route: Route) -> list[Source]:
        for step in acting(steps):
            sources = self._through(step, sources, route)
            route = (*route, step.transform)
        return sources

    def _through(self, step: Any, sources: list[Source], route: Route) -> list[Source]:
        if changed := overridden(step, PACKAGES):
            raise NotExact(f"its pipeline has a {type(step).__name__}, whose own {changed} may change its answers")
        if isinstance(step, FrozenEstimator):
            return self._through(step.estimator, sources, route)
        if isinstance(step, Pipeline):
            return self._through_all([each for _, each in step.steps], sources, route)
        if isinstance(step, ColumnTransformer | FeatureUnion):
            return self._through_branches(step, sources, route)
        if isinstance(step, ENCODERS):
            return self._encoded(step, sources)
        if isinstance(step, preprocessing.KBinsDiscretizer):
            return _binned(step, sources, route)
        if isinstance(step, SimpleImputer | MissingIndicator):
            return self._imputed(step, sources)
        if isinstance(step, preprocessing.FunctionTransformer):
            return self._through_function(step, sources, route)
        if isinstance(step, SCALERS):
            return [each.made(Shape.RISING if getattr(step, "clip", False) else Shape.STRAIGHT) for each in sources]
        if isinstance(step, CURVES):
            is_normal = getattr(step, "output_distribution", None) == "normal"
            if is_normal and sparse.issparse(followed(route, self.at_ends)):
                raise NotExact("its QuantileTransformer leaves a sparse matrix's zeros above its other small values")
            return [each.made(Shape.RISING) for each in sources]
        if isinstance(step, feature_selection.SelectorMixin):
            return [sources[at] for at in step.get_support(indices=True)]
        if type(step) is NativeColumns:
            self._refuse_as_categories([Source(column.name) for column in step.schema.categorical])
            return [Source(name) for name in step.schema.used]
        raise NotExact(f"its pipeline has a {type(step).__name__}, which is not known to treat each column on its own")

    def _through_branches(self, step: Any, sources: list[Source], route: Route) -> list[Source]:
        is_union = isinstance(step, FeatureUnion)
        outputs = []
        for name, branch, *_ in step.transformer_list if is_union else step.transformers_:
            positions = list(range(len(sources))) if is_union else step._transformer_to_input_indices[name]
            if len(positions) and branch != "drop":
                chosen = partial(_safe_indexing, indices=positions, axis=1)
                passed = self._through_all([branch], [sources[at] for at in positions], (*route, chosen))
                is_weighted = name in (step.transformer_weights or {})
                outputs += [each.made(Shape.STRAIGHT) if is_weighted else each for each in passed]
        return outputs

    def _encoded(self, step: Any, sources: list[Source]) -> list[Source]:
        self._refuse_as_categories([each for each in sources if each.bins is None])
        if isinstance(step, preprocessing.OneHotEncoder):
            counts = step._n_features_outs
        else:
            counts = [len(step.get_feature_names_out()) // len(sources)] * len(sources)
        return [each.made(Shape.CODED) for each, count in zip(sources, counts, strict=True) for _ in range(count)]

    def _refuse_as_categories(self, sources: Sequence[Source]) -> None:
        for source in filter(self.moves, sources):
            raise NotExact(f"the number {source.column!r} can move, and is encoded as categories")

    def _imputed(self, step: Any, sources: list[Source]) -> list[Source]:
        for source in filter(self.moves, sources):
            if _may_be_imputed(step.missing_values, self.moving[simplified(source.column)], source):
                raise NotExact(f"{source.column!r} can be moved to {step.missing_values!r}, which its imputer replaces")
        changed = [each.made(Shape.STRAIGHT) for each in sources]
        if isinstance(step, MissingIndicator):
            return [changed[at] for at in step.features_]
        flags = [changed[at] for at in step.indicator_.features_] if step.add_indicator else []
        if len(step.get_feature_names_out()) - len(flags) < len(sources):  # It drops columns that were empty.
            changed = [each for each, fill in zip(changed, step.statistics_, strict=True) if not pd.isna(fill)]
        return changed + flags

    def _through_function(self, step: Any, sources: list[Source], route: Route) -> list[Source]:
        if step.func is None:
            return sources
        if step.kw_args or not any(step.func is each for each in RISING_FUNCTIONS):
            name = getattr(step.func, "__name__", type(step.func).__name__)
            raise NotExact(
                f"its pipeline has a FunctionTransformer of {name}, which is not known to rise with each column on "
                "its own. NumPy's log1p, log, sqrt and the like are, if they are given as they are"
            )
        with np.errstate(all="ignore"):
            is_undefined = np.isnan(dense(step.transform(followed(route, self.at_ends)))).any(0)
        for source, undefined in zip(sources, is_undefined, strict=True):
            if undefined and self.moves(source):
                raise NotExact(
                    f"{source.column!r} can be moved to where its {step.func.__name__} is not defined. Give it a range"
                )
        return [each.made(Shape.RISING) for each in sources]


def _binned(step: Any, sources: list[Source], route: Route) -> list[Source]:
    outputs = []
    for position, source in enumerate(sources):
        binned = replace(source, bins=source.bins or Bins(step, position, route))
        if step.encode == "ordinal":
            outputs.append(binned.made(Shape.RISING))
        else:
            outputs += [binned.made(Shape.CODED)] * step.n_bins_[position]
    return outputs


def _may_be_imputed(marker: object, ends: Span, source: Source) -> bool:
    """Whether a number can become the marker for a blank, where its feature would jump."""
    if not isinstance(marker, int | float | np.number) or np.isnan(marker):
        return False
    value = float(marker)
    room = tolerances.SINGLE * abs(value)  # The imputer may compare in float32.
    return source.shape is not Shape.UNCHANGED or bool(ends.low - room <= value <= ends.high + room)
