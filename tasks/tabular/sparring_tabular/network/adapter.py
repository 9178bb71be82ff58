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
from sparring_tabular.network.domain import RowDomain
from sparring_tabular.network.encoding import Encoder, Rules
from sparring_tabular.schema import MISSING, Schema
from sparring_tabular.threat import ThreatModel

ENCODED_BYTES = 1 << 28  # Up to this size the encoded table is kept; beyond it, each batch is encoded as it is drawn.


def build_network(width: int, hidden: Sequence[int], classes: int) -> nn.Sequential:
    """An MLP, or with no hidden layers, a linear model."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([width, *hidden, classes]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Rows(TensorExamples):
    """Batches hold the cells, `numbers` and `codes`; and for a network, their encoding, `x`."""

    def __init__(self, schema: Schema, cells: dict[str, Tensor], labels: Tensor, *, encoded: bool = True) -> None:
        super().__init__(dict(cells), labels)
        self.encode, self.encoded = Encoder(schema), encoded
        self._digests: np.ndarray | None = None
        if encoded and 4 * len(labels) * schema.width <= ENCODED_BYTES:
            parts = zip(cells["numbers"].split(10_000), cells["codes"].split(10_000), strict=True)
            self.tensors["x"] = torch.cat([self.encode(*part) for part in parts])

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        picked = super().inputs(rows)
        return (
            picked
            if "x" in picked or not self.encoded
            else picked | {"x": self.encode(picked["numbers"], picked["codes"])}
        )

    def hold_on(self, device: torch.device) -> None:
        if "x" in self.tensors:
            super().hold_on(device)

    def fingerprint(self) -> str:
        return checksum([*self._cells().values(), self.labels])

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

    def __init__(self, model: nn.Module, rules: Rules, threat: ThreatModel, classes: Sequence[str]) -> None:
        super().__init__(model)
        self.rules, self.threat = rules, threat
        self.attacked = threat.attacked_among(classes)

    def domain(self, batch: Batch) -> Domain:
        rules, threat, x, numbers = self.rules, self.threat, batch.inputs["x"], batch.inputs["numbers"]
        mask = rules.mask * nn.functional.pad(numbers == numbers, (0, x.shape[1] - rules.count), value=True)
        chosen = None if self.attacked is None else (batch.labels == self.attacked)[:, None]
        mask = mask if chosen is None else mask * chosen
        if threat.move_one_hot:
            return Domain(x, mask=mask)
        lower = torch.where(rules.rises_only, x, rules.lower) if threat.increase_only else rules.lower
        upper = torch.where(rules.falls_only, x, rules.upper) if threat.decrease_only else rules.upper
        scale = rules.scale if rules.scaled else None
        if not rules.discrete:
            return Domain(x, mask=mask, lower=lower, upper=upper, scale=scale)
        all_codes = batch.inputs["codes"]
        codes = all_codes[:, rules.blocks if rules.changes else slice(0)]
        free = (codes != MISSING) | threat.new_categories
        free = free if chosen is None else free & chosen
        return RowDomain(
            x,
            mask=mask,
            lower=lower,
            upper=upper,
            scale=scale,
            rules=rules,
            numbers=numbers,
            codes=codes,
            free=free,
            all_codes=all_codes,
            attacked=torch.ones_like(batch.labels, dtype=torch.bool) if chosen is None else chosen[:, 0],
        )

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        x = batch.inputs["x"]
        return self.model(x if delta is None else x + delta).float()

    def decoded(self, batch: Batch, delta: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """The attacked rows' numbers and category codes, on the CPU."""
        numbers = self.rules.moved_numbers(batch.inputs["numbers"], delta, eps)
        return numbers.cpu(), self.rules.moved_codes(batch.inputs["codes"], batch.inputs["x"], delta).cpu()
