"""Bounds for scikit-learn's MLP, and for a linear model under L2, by the toolkit's proofs for ReLU networks.

The network is bounded over a region of its own inputs, the features, which holds all that a row can become.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from sparring.evaluation.certificates import CASES_PER_BATCH, VALUES_AT_ONCE, needed_leads
from sparring.evaluation.state import AttackState
from sparring.proofs.checking import slack_of
from sparring.proofs.crown import relaxed
from sparring.proofs.layer_bounds import proved_through_layers
from sparring.proofs.regions import Region
from sparring.proofs.tracing import traced
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.models.ensemble import Ensemble, NotExact
from sparring_tabular.models.features import by_value
from sparring_tabular.models.linear import LinearModel
from sparring_tabular.models.perceptron import Perceptron, dense_layers
from sparring_tabular.trees.bounds import Bounds
from sparring_tabular.trees.checks import sample_of
from sparring_tabular.trees.features import FeatureMap, with_cells
from sparring_tabular.trees.layout import Layout
from sparring_tabular.trees.prepared import PreparedVerifier
from sparring_tabular.trees.replica import feature_map, may_outgrow

AGREEMENT = 1e-4  # Between the logarithms of the copy's probabilities and the model's, which may be float32.
SMALLEST = 1e-2  # Of the probabilities that are compared so. Below it, 1 - p has too few digits.
LINE_ROUNDING = 16  # In last digits: by how much a straight feature may leave its line.


@dataclass(frozen=True)
class _Block:
    """The features of one categorical column, and their values for each of its categories."""

    features: Tensor
    values: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class _FeatureRegion(Region):
    """The box and the ellipsoid are the numbers'. Up to `changes` of the `free` blocks take other values as well."""

    blocks: Sequence[_Block]
    free: Tensor
    changes: int

    def box(self) -> tuple[Tensor, Tensor]:
        low, high = super().box()
        for block, is_free in zip(self.blocks, self.free.T[:, :, None], strict=True):
            own = self.origin[:, block.features]
            low[:, block.features] = torch.where(is_free, own.minimum(block.values.amin(0)), own)
            high[:, block.features] = torch.where(is_free, own.maximum(block.values.amax(0)), own)
        return low, high

    def minimum(self, coefficients: Tensor) -> Tensor:
        gains = []
        for block, is_free in zip(self.blocks, self.free.T[:, :, None], strict=True):
            mine = coefficients[:, :, block.features]
            present = (mine * self.origin[:, None, block.features]).sum(2)
            gains.append((present - (mine @ block.values.T).amin(2)).clamp(min=0) * is_free)
        largest = torch.stack(gains, dim=2).topk(min(self.changes, len(gains))).values
        return super().minimum(coefficients) - largest.sum(2)


class NetworkBounds(PreparedVerifier):
    """A batch's rows share a fixed number of splits, as with Sparring's own table networks."""

    def _prepare(self, reach: Reach) -> Layout:
        last = self.classifier.model.model.last
        rules = self.threat.rules
        assert isinstance(last, Perceptron | LinearModel)
        module = last.network() if isinstance(last, Perceptron) else _as_network(last)
        width = next(module.parameters()).shape[1]

        def read(is_sparse: bool) -> Ensemble:
            return Ensemble([], by_value, None, np.full(width, np.nan), slopes=np.zeros((width, 1)))

        features = feature_map(self.classifier, read, rules, self.batch, reach, takes_bins=False)
        forms = [features]
        if may_outgrow(self.classifier.integers, rules, reach).any():
            forms.append(replace(features, widened=True))
        self.layouts = [Layout(form, rules, self.batch, reach) for form in forms]
        for form in forms:
            self._check(module, form, reach)
        single = module.float()
        origin = torch.zeros(2, width)
        self.network = traced(single, origin, lambda delta: single(origin + delta))
        return self.layouts[0]

    def _check(self, module: nn.Module, features: FeatureMap, reach: Reach) -> None:
        """On some rows, as they are and at both ends of their numbers."""
        rows = sample_of(len(self.batch))
        numbers = np.concatenate([reach.numbers[rows], *self.threat.rules.extent(reach[rows])])
        batch = with_cells(self.batch, np.tile(rows, 3), numbers)
        copied = module(torch.tensor(features(batch))).softmax(1).numpy()
        served = self.classifier.model(features.frame(batch))
        if copied.shape != served.shape or not np.allclose(copied, served, AGREEMENT, AGREEMENT * SMALLEST):
            raise NotExact("its layers, as read here, do not give its own predictions")

    def screen(self, state: AttackState) -> None:
        self._prove(state, most_cases=0)

    def settle(self, state: AttackState) -> None:
        self._prove(state, most_cases=CASES_PER_BATCH)

    def _prove(self, state: AttackState, most_cases: int) -> None:
        decision = state.classifier.decision
        if decision.by_predict:
            return
        network = self.network
        for rows in self._parts(self.covered(state, state.open_rows())):
            batch = state.batch.select(rows).to(torch.device("cpu"))
            reach = self.reach_of(state, batch)
            leads = network.leads(batch.labels)
            needed = needed_leads(decision, batch.labels, network.classes)
            holds = torch.ones(len(rows), dtype=torch.bool)
            for layout in self.layouts:
                region = _region(Bounds(layout, batch, reach))
                constants = -needed - slack_of(network.logits(region.origin))
                relaxation = relaxed(network, region, steps=0)
                if most_cases:
                    holds &= proved_through_layers(
                        relaxation, leads, constants, most_cases=most_cases, deadline=math.inf
                    )
                else:
                    holds &= (relaxation.minimum(network.top, leads) + constants > 0).all(1)
            state.prove(rows[holds.to(rows.device)])

    def _parts(self, rows: Tensor) -> Iterator[Tensor]:
        network = self.network
        at_once = max(1, VALUES_AT_ONCE // (network.classes * (network.width + network.inputs + network.classes)))
        for first in range(0, len(rows), at_once):
            yield rows[first : first + at_once]


def _as_network(model: LinearModel) -> nn.Sequential:
    slopes = model.ensemble(is_sparse=False).slopes
    assert slopes is not None
    return dense_layers([slopes], [np.zeros(slopes.shape[1]) + model.served.intercept_], has_relu=False)


def _region(bounds: Bounds) -> Region:
    layout = bounds.layout
    ranges = bounds.ranges
    of_numbers = layout.is_number(layout.owner)
    down = (ranges.own - ranges.low).clip(0) * of_numbers
    up = (ranges.high - ranges.own).clip(0) * of_numbers
    axes = None if bounds.reach.radius is None else _single(_axes(bounds, bounds.reach.radius))
    region = Region(origin=_single(ranges.own), down=_single(down), up=_single(up), axes=axes).widened()
    if not layout.tables:
        return region
    blocks = []
    for block, table in layout.tables.items():
        features = np.flatnonzero(layout.owner == layout.number_count + block)
        blocks.append(_Block(torch.from_numpy(features), _single(table.features[:, features])))
    free = torch.from_numpy(bounds.reach.free[:, list(layout.tables)])
    return _FeatureRegion(**vars(region), blocks=blocks, free=free, changes=layout.rules.threat.category_changes)


def _axes(bounds: Bounds, radius: float) -> np.ndarray:
    """Under L2, the half-axis of each feature that is a straight line in a number and its only one; and else 0."""
    layout = bounds.layout
    features = layout.features
    cells = layout.rules.cells
    ranges = bounds.ranges
    numbers = bounds.reach.numbers
    budgets = np.broadcast_to(radius * np.maximum(*cells.budgets.per_eps(numbers)), numbers.shape)
    digit = tolerances.SINGLE if features.is_single else tolerances.DOUBLE
    axes = np.zeros(ranges.own.shape)
    for column in layout.moving[cells.moves[layout.moving]].tolist():
        mine = layout.owner == column
        if not features.is_straight(mine):
            continue
        low = features.as_served(column, bounds.extent.low[:, column])[:, None]
        high = features.as_served(column, bounds.extent.high[:, column])[:, None]
        rises = (ranges.high - ranges.low)[:, mine]
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = rises / (high - low)
            noise = LINE_ROUNDING * digit * (np.abs(ranges.own[:, mine]) + slopes * np.maximum(-low, high))
            # The ellipsoid is wider by 1e-4 than is needed, which must cover the rounding of all its features.
            is_exact = noise * math.sqrt(len(layout.moving)) < 2e-5 * rises
            half_axes = slopes * budgets[:, column, None]
        is_alone = (rises > 0).sum(1, keepdims=True) == 1
        shares = is_exact & is_alone & np.isfinite(half_axes) & ~np.isnan(numbers[:, column, None])
        axes[:, mine] = np.where(shares, half_axes, 0)
    return axes


def _single(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
