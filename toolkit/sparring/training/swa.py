"""Stochastic weight averaging, as an exponential moving average."""

import copy
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from sparring.core.errors import require


class WeightAverage:
    """A copy of a model whose weights follow θ̄ ← decay·θ̄ + (1 − decay)·θ.

    The decay is at most (1 + t) / (10 + t) at update t, or a short run's average would stay at the initial weights.

        average = WeightAverage(model, decay=0.999)
        average.update()                    # after every optimiser step
        average.calibrate(batches)          # before evaluating average.model

    Args:
        statistics: "averaged" also averages BatchNorm's statistics, as SEAT does, and `calibrate` then does nothing.
    """

    def __init__(
        self, model: nn.Module, *, decay: float = 0.999, statistics: Literal["estimated", "averaged"] = "estimated"
    ) -> None:
        require(0 <= decay < 1, f"decay must be in [0, 1), not {decay}.")
        self.source = model
        self.decay = decay
        self.updates = 0
        self.model = copy.deepcopy(model).requires_grad_(False)
        self._pair = [[weight.data for weight in each.parameters()] for each in (self.model, model)]
        require(
            statistics in ("estimated", "averaged"), f"statistics is 'estimated' or 'averaged', not {statistics!r}."
        )
        self.averages_statistics = statistics == "averaged"
        for tensors, each in zip(self._pair, (self.model, model), strict=True) if self.averages_statistics else ():
            tensors += [
                buffer for name, buffer in each.named_buffers() if name.endswith(("running_mean", "running_var"))
            ]

    def update(self) -> None:
        torch._foreach_lerp_(*self._pair, 1 - min(self.decay, (1 + self.updates) / (10 + self.updates)))  # type: ignore[call-overload]
        self.updates += 1

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Estimate BatchNorm's statistics afresh, as averaged weights have none. Other models read no batch."""
        if self.averages_statistics:
            return
        for buffer, live in zip(self.model.buffers(), self.source.buffers(), strict=True):
            buffer.copy_(live)
        update_bn(batches, self.model)

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.updates = state["updates"]
