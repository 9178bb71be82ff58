"""Sparring's copy of a served model: read from its library, laid over the table's columns, and checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from sparring.core.batches import Batch
from sparring.files.names import simplified
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells, Reach, differ
from sparring_tabular.data.integer_columns import IntegerColumns
from sparring_tabular.formulas import Span
from sparring_tabular.models.base import ReadableModel
from sparring_tabular.models.calibration import Calibrated, Calibration
from sparring_tabular.models.ensemble import Ensemble, NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.checks import SplitCheck, check_calibrated, sample_of
from sparring_tabular.trees.features import FeatureMap, last_inputs, with_cells
from sparring_tabular.trees.layout import ROWS_AT_ONCE, Layout
from sparring_tabular.trees.margins import Margins
from sparring_tabular.trees.pipelines import Trace
from sparring_tabular.trees.plain_rows import SharedSpans
from sparring_tabular.trees.scorecards import Scorecard
from sparring_tabular.trees.splits import Splits


@dataclass(frozen=True)
class Replica:
    """The model as it answers rows that are served in one form: see `IntegerColumns`.

    Attributes:
        serves_all: no row can take the other form, or the model answers both alike.
    """

    splits: Splits
    margins: Margins
    serves_all: bool

    @property
    def layout(self) -> Layout:
        return self.splits.layout

    @cached_property
    def shared_spans(self) -> SharedSpans:
        return SharedSpans(self.splits)

    def concerns(self, reach: Reach) -> np.ndarray:
        """Whether some version of each row may be served in this form. A proof must then hold for this replica."""
        features = self.layout.features
        if self.serves_all or not features.widened:
            return np.ones(len(reach.numbers), bool)
        return may_outgrow(features.classifier.integers, self.layout.rules, reach)

    def calibrated(self, batch: Batch) -> Span:
        """Bounds on the second class's calibrated probability for these very rows."""
        features = self.layout.features
        return self.margins.calibrated(features.trees.scores(features(batch)) @ self.margins.weights(1, 0))

    def serves(self, cells: Cells) -> bool:
        """Whether this one row is served in this form."""
        features = self.layout.features
        return self.serves_all or bool(features.classifier.integers.fit(cells.numbers)[0]) != features.widened


def members_of(classifier: FrameClassifier, rules: RowRules, batch: Batch, reach: Reach) -> list[list[Replica]]:
    """The replicas of each member of a calibration; or of the model itself, as the only member.

    Raises `NotExact` for a model that cannot be read, or whose answers are not reproduced.
    """
    last = classifier.model.model.last
    if not isinstance(last, Calibrated):
        return [_replicas_of(classifier, None, rules, batch, reach)]
    members = []
    for member in last.members:
        alone = FrameClassifier(classifier.model.with_last(member.model), classifier.frame_of, classifier.writer)
        members.append(_replicas_of(alone, member.calibration, rules, batch, reach))

    sample = with_cells(batch, sample_of(len(batch)))
    extent = rules.extent(reach[sample_of(len(batch))])
    for numbers in (None, *extent):
        rows = members[0][0].layout.features.fitted(with_cells(sample, np.arange(len(sample)), numbers))
        bounds = [replicas[0].calibrated(rows) for replicas in members]
        check_calibrated(classifier.model, classifier.frame_of(rows), bounds)
    return members


def _replicas_of(
    classifier: FrameClassifier, calibration: Calibration | None, rules: RowRules, batch: Batch, reach: Reach
) -> list[Replica]:
    """One replica, or two if the attacker can take a cell out of its integer dtype and that changes any rounding."""
    model = classifier.model.model.last
    assert isinstance(model, ReadableModel)
    in_own_dtypes = feature_map(classifier, model.ensemble, rules, batch, reach)
    trees = in_own_dtypes.trees
    if trees.raw is not None:  # The libraries store their starting score in many ways.
        sample = with_cells(batch, sample_of(len(batch)))
        own = np.asarray(trees.raw(in_own_dtypes.inputs(sample)), float).reshape(len(sample), -1)
        trees.base = np.median(own - trees.scores(in_own_dtypes(sample)), axis=0)

    own_splits = Splits(Layout(in_own_dtypes, rules, batch, reach))
    margins = Margins(
        trees,
        single_precision=model.single_precision_sums,
        largest_features=None if trees.slopes is None else _largest_features(own_splits.layout),
        calibration=calibration,
    )
    probes = SplitCheck(own_splits, margins).run()
    if not may_outgrow(classifier.integers, rules, reach).any():
        return [Replica(own_splits, margins, serves_all=True)]

    widened = replace(in_own_dtypes, widened=True)
    wide_splits = Splits(Layout(widened, rules, batch, reach))
    SplitCheck(wide_splits, margins).run()
    if not any(differ(in_own_dtypes(rows), widened(in_own_dtypes.fitted(rows))).any() for rows in probes):
        return [Replica(wide_splits, margins, serves_all=True)]
    return [Replica(splits, margins, serves_all=False) for splits in (own_splits, wide_splits)]


def feature_map(
    classifier: FrameClassifier,
    read: Callable[[bool], Ensemble],
    rules: RowRules,
    batch: Batch,
    reach: Reach,
    *,
    takes_bins: bool = True,
) -> FeatureMap:
    """Once the model's steps are accepted. `read` is told whether the last step's inputs are sparse."""
    moving = _moving_numbers(rules, reach)
    ends = np.repeat(reach.numbers[:1], 2, axis=0)
    for at, column in enumerate(rules.schema.numeric):
        ends[:, at] = moving.get(column.name, ends[:, at])
    at_ends = classifier.integers.widened(classifier.frame_of(with_cells(batch, np.zeros(2, int), ends)))
    trace = Trace(classifier.model, moving, classifier.model.given(at_ends))

    row = classifier.frame_of(with_cells(batch, np.arange(1)))
    inputs = last_inputs(classifier, row)
    if inputs.shape[1] != len(trace.sources):
        raise NotExact("its steps give other features than they are known to")
    trees = read(sparse.issparse(inputs))
    _check_lookups(trees, trace, rules, reach)
    given_dtypes = inputs.dtypes if isinstance(inputs, pd.DataFrame) else [inputs.dtype]
    is_single = any(map(_is_narrow, [*row.dtypes, *given_dtypes]))
    scorecard = Scorecard(trace)
    if trees.slopes is None or not (takes_bins and scorecard.replaced):
        trace.refuse_coded_bins()
        return FeatureMap(classifier, trees, trace.sources, is_single)
    trees = scorecard.as_trees(trees, classifier.model.model.steps, classifier.model.given(row))
    return FeatureMap(classifier, trees, trace.sources, is_single, scorecard)


def _is_narrow(dtype: object) -> bool:
    """Whether NumPy may compute with it in less than float64."""
    plain = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(plain, np.dtype) and plain.kind in "iuf" and plain.itemsize < (8 if plain.kind == "f" else 4)


def _check_lookups(trees: Ensemble, trace: Trace, rules: RowRules, reach: Reach) -> None:
    """What a library looks up for a combination of categories must not depend on one that changes and another."""
    blocks = np.flatnonzero(reach.free.any(0))
    changing = {simplified(rules.schema.categorical[block].name) for block in blocks}
    for inputs in sorted(map(sorted, trees.lookups)):
        sources = [trace.sources[at] for at in inputs]
        for source in filter(trace.moves, sources):
            raise NotExact(f"the number {source.column!r} can move, and is read as categories")
        names = list(dict.fromkeys(source.column for source in sources))
        if len(names) > 1 and changing & {*map(simplified, names)}:
            raise NotExact(
                f"it combines the categories of {' and '.join(map(repr, names))}, and the attacker can change one. "
                "With max_ctr_complexity=1, CatBoost combines none"
            )


def _largest_features(layout: Layout) -> np.ndarray:
    """The size that each can have, in any row. Each is greatest at an end of its column, or as it is in some row."""
    features = replace(layout.features, widened=True)
    ends = np.array([layout.low, layout.high])
    ends[~np.isfinite(ends)] = np.nan
    parts = np.array_split(np.arange(len(layout.batch)), 1 + len(layout.batch) // ROWS_AT_ONCE)
    batches = [with_cells(layout.batch, np.zeros(2, int), ends), *(with_cells(layout.batch, rows) for rows in parts)]
    sizes = [np.abs(features(batch)).max(0) for batch in batches]
    return np.max(sizes + [np.abs(table.features).max(0) for table in layout.tables.values()], axis=0)


def _moving_numbers(rules: RowRules, reach: Reach) -> dict[str, Span]:
    """With the ends over all rows together, since boundaries are looked for anywhere between those."""
    extent = rules.extent(reach)
    return {
        rules.schema.numeric[at].name: Span(np.nanmin(extent.low[:, at]), np.nanmax(extent.high[:, at]))
        for at in np.flatnonzero(extent.moves(reach.numbers).any(0))
    }


def may_outgrow(integers: IntegerColumns, rules: RowRules, reach: Reach) -> np.ndarray:
    """Whether each row can get a fraction in an integer column, or a value beyond its dtype."""
    extent = rules.extent(reach)
    positions = integers.positions
    takes_whole_steps = (rules.cells.grid.density[positions] == 1) & ~np.isin(positions, list(rules.derived))
    may_get_fraction = (extent.moves(reach.numbers)[:, positions] & ~takes_whole_steps).any(1)
    return may_get_fraction | ~integers.fit(extent.low) | ~integers.fit(extent.high)
