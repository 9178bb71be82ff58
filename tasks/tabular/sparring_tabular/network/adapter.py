"""Rows as examples, the models, and the adapter that joins them to the adversary."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sparring.adversary import Domain
from sparring.adversary.adapter import Adapter
from sparring.core.batches import Batch
from sparring.core.examples import TensorExamples, checksum, digests_of
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells
from sparring_tabular.network.domain import RowDomain
from sparring_tabular.network.encoding import Encoder
from sparring_tabular.network.tensor_rules import TensorRules
from sparring_tabular.schema import MISSING, Schema

ENCODED_BYTES = 1 << 28  # Up to this size the encoded table is kept; beyond it, each batch is encoded as it is drawn.


def build_network(width: int, hidden: Sequence[int], classes: int) -> nn.Sequential:
    """An MLP, or with no hidden layers, a linear model."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([width, *hidden, classes]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Rows(TensorExamples):
    """Batches hold the cells, `numbers` and `codes`; and for a network, their encoding, `x`.

    A network's weights are scaled to a mean of 1, so that their unit does not change its learning rate.
    """

    def __init__(
        self,
        schema: Schema,
        cells: dict[str, Tensor],
        labels: Tensor,
        *,
        encoded: bool = True,
        weights: np.ndarray | None = None,
        amounts: np.ndarray | None = None,
    ) -> None:
        super().__init__(dict(cells), labels)
        if weights is not None:
            self.weights = torch.tensor(weights / weights[weights > 0].mean() if encoded else weights)
        self.amounts = None if amounts is None else torch.tensor(amounts)
        self.encode = Encoder(schema)
        self.encoded = encoded
        self._digests: np.ndarray | None = None
        if encoded and 4 * len(labels) * schema.width <= ENCODED_BYTES:
            parts = zip(cells["numbers"].split(10_000), cells["codes"].split(10_000), strict=True)
            self.tensors["x"] = torch.cat([self.encode(*part) for part in parts])

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        picked = super().inputs(rows)
        if "x" in picked or not self.encoded:
            return picked
        return picked | {"x": self.encode(picked["numbers"], picked["codes"])}

    def hold_on(self, device: torch.device) -> None:
        if "x" in self.tensors:
            super().hold_on(device)

    def fingerprint(self) -> str:
        weights = [] if self.weights is None else [self.weights]
        return checksum([*self._cells().values(), self.labels, *weights])

    def digests(self) -> np.ndarray:
        if self._digests is None:  # The training and the validation split both ask.
            self._digests = digests_of(self._cells())
        return self._digests

    def _cells(self) -> dict[str, Tensor]:
        """As the model sees them, to which an unseen category is a missing one."""
        return {
            "numbers": self.tensors["numbers"].nan_to_num(-1e300),
            "codes": self.tensors["codes"].clamp(min=MISSING),
        }


class RowAdapter(Adapter):
    static = True

    def __init__(self, model: nn.Module, rules: RowRules, classes: Sequence[str]) -> None:
        super().__init__(model)
        self.rules = rules
        self.tensors = TensorRules(rules)
        self.threat = rules.threat
        self.classes = classes
        self.attacked = rules.threat.attacked_among(classes)

    def attacked_rows(self, batch: Batch) -> Tensor:
        labels = batch.labels
        return torch.ones_like(labels, dtype=torch.bool) if self.attacked is None else labels == self.attacked

    def _fillable(self, batch: Batch) -> Tensor | None:
        """The blank numbers that may be filled, if there are any."""
        if not self.tensors.blanks.possible:
            return None
        fillable = batch.inputs["numbers"].isnan() & self.tensors.blanks.columns & self.attacked_rows(batch)[:, None]
        return fillable if fillable.any() else None

    def domain(self, batch: Batch) -> Domain:
        tensors = self.tensors
        x = batch.inputs["x"]
        numbers = batch.inputs["numbers"]
        attacked = self.attacked_rows(batch)
        mask = tensors.mask * tensors.widened(~numbers.isnan() & attacked[:, None], rest=1)
        if self.threat.move_one_hot:
            return Domain(x, mask=mask * attacked[:, None])
        lower = torch.where(tensors.rises_only, x, tensors.lower) if self.threat.increase_only else tensors.lower
        upper = torch.where(tensors.falls_only, x, tensors.upper) if self.threat.decrease_only else tensors.upper
        scale = tensors.scale if tensors.scaled else None
        fillable = self._fillable(batch)
        if not tensors.discrete and fillable is None:
            return Domain(x, mask=mask, lower=lower, upper=upper, scale=scale)
        changeable = slice(None if tensors.changes else 0)
        codes = batch.inputs["codes"][:, tensors.blocks[changeable]]
        return RowDomain(
            x,
            mask=mask,
            lower=lower,
            upper=upper,
            scale=scale,
            tensors=tensors,
            numbers=numbers,
            codes=codes,
            free=((codes != MISSING) | tensors.leaves_blank[changeable]) & attacked[:, None],
            all_codes=batch.inputs["codes"],
            attacked=attacked,
            fillable=fillable,
        )

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        x = batch.inputs["x"]
        return self.model(x if delta is None else x + delta).float()

    def decoded(self, batch: Batch, delta: Tensor, eps: float) -> Cells:
        """The rows that δ stands for, which `rules` has yet to repair."""
        numbers = self.tensors.moved_numbers(batch.inputs["numbers"], delta, eps)
        if (fillable := self._fillable(batch)) is not None:
            numbers = self.tensors.blanks.numbers(numbers, delta, fillable)
        codes = self.tensors.moved_codes(batch.inputs["codes"], batch.inputs["x"], delta)
        return Cells(numbers.cpu().numpy(), codes.cpu().numpy())
