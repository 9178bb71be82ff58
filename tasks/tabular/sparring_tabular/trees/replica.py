"""Sparring's copy of a served tree model: read from its library, laid over the table's columns, and checked."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sparring.core.batches import Batch
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells, Reach, differ
from sparring_tabular.data.integer_columns import IntegerColumns
from sparring_tabular.formulas import Span
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import Ensemble, NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.checks import SplitCheck, sample_of
from sparring_tabular.trees.features import FeatureMap, last_inputs, with_cells
from sparring_tabular.trees.layout import Layout
from sparring_tabular.trees.margins import Margins
from sparring_tabular.trees.pipelines import check_per_column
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

    def concerns(self, reach: Reach) -> np.ndarray:
        """Whether some version of each row may be served in this form. A proof must then hold for this replica."""
        features = self.layout.features
        if self.serves_all or not features.widened:
            return np.ones(len(reach.numbers), bool)
        return _may_outgrow(features.classifier.integers, self.layout.rules, reach)

    def serves(self, cells: Cells) -> bool:
        """Whether this one row is served in this form."""
        features = self.layout.features
        return self.serves_all or bool(features.classifier.integers.fit(cells.numbers)[0]) != features.widened


def replicas_of(
    classifier: FrameClassifier, model: TreeModel, rules: RowRules, batch: Batch, reach: Reach
) -> list[Replica]:
    """One replica, or two if the attacker can take a cell out of its integer dtype and that changes any rounding.

    Raises `NotExact` for a model that cannot be read, or whose answers are not reproduced.
    """
    check_per_column(classifier.model, _moving_numbers(rules, reach))
    trees = _read(classifier, model, with_cells(batch, sample_of(len(batch))))
    if trees.lookups and reach.free.any():
        raise NotExact("CatBoost combines its categories, and the attacker can change one")
    margins = Margins(trees, single_precision=model.single_precision_sums)

    in_own_dtypes = FeatureMap(classifier, trees)
    own_splits = Splits(Layout(in_own_dtypes, rules, batch, reach))
    probes = SplitCheck(own_splits, margins).run()
    if not _may_outgrow(classifier.integers, rules, reach).any():
        return [Replica(own_splits, margins, serves_all=True)]

    widened = replace(in_own_dtypes, widened=True)
    wide_splits = Splits(Layout(widened, rules, batch, reach))
    SplitCheck(wide_splits, margins).run()
    if not any(differ(in_own_dtypes(rows), widened(in_own_dtypes.fitted(rows))).any() for rows in probes):
        return [Replica(wide_splits, margins, serves_all=True)]
    return [Replica(splits, margins, serves_all=False) for splits in (own_splits, wide_splits)]


def _moving_numbers(rules: RowRules, reach: Reach) -> dict[str, Span]:
    """With the ends over all rows together, since boundaries are looked for anywhere between those."""
    extent = rules.extent(reach)
    return {
        rules.schema.numeric[at].name: Span(np.nanmin(extent.low[:, at]), np.nanmax(extent.high[:, at]))
        for at in np.flatnonzero(extent.moves(reach.numbers).any(0))
    }


def _read(classifier: FrameClassifier, model: TreeModel, sample: Batch) -> Ensemble:
    """The libraries store their starting score in many ways, so it is taken from their own raw scores."""
    inputs = last_inputs(classifier, classifier.frame_of(sample))
    trees = model.ensemble(sparse.issparse(inputs))
    if trees.raw is not None:
        own = np.asarray(trees.raw(inputs), float).reshape(len(sample), -1)
        trees.base = np.median(own - trees.scores(trees.features(inputs)), axis=0)
    return trees


def _may_outgrow(integers: IntegerColumns, rules: RowRules, reach: Reach) -> np.ndarray:
    """Whether each row can get a fraction in an integer column, or a value beyond its dtype."""
    extent = rules.extent(reach)
    positions = integers.positions
    takes_whole_steps = (rules.cells.grid.density[positions] == 1) & ~np.isin(positions, list(rules.derived))
    may_get_fraction = (extent.moves(reach.numbers)[:, positions] & ~takes_whole_steps).any(1)
    return may_get_fraction | ~integers.fit(extent.low) | ~integers.fit(extent.high)
