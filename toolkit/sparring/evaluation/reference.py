"""Standard AutoAttack (Croce and Hein, 2020), through the `pyautoattack` package."""

from importlib.util import find_spec

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import Adapter, TensorAdapter
from sparring.adversary.search import Found
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.evaluation.gradient_state import GradientState


def check_autoattack(adapter: Adapter, batch: Batch, classes: int) -> None:
    bounds = adapter.bounds if isinstance(adapter, TensorAdapter) and adapter.scale is None else None
    in_unit_range = bounds and not isinstance(bounds[0], Tensor) and bounds == (0, 1)
    images = in_unit_range and batch.inputs["x"].ndim == 4
    require(images, "AutoAttack takes only images with bounds (0, 1). The attack 'auto' takes any input.")
    require(classes >= 4, f"AutoAttack needs four classes or more, not {classes}. The attack 'auto' takes any number.")
    require(find_spec("pyautoattack"), "AutoAttack is an extra: pip install pyautoattack, or use the attack 'auto'.")


class _Images(nn.Module):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.adapter = adapter

    def forward(self, x: Tensor) -> Tensor:
        return self.adapter(Batch({"x": x}, torch.empty(len(x))))


def autoattack(state: GradientState) -> None:
    classes = state.clean.shape[1]
    rows = state.open_rows()
    check_autoattack(state.adapter, state.batch, classes)
    if len(rows) == 0:
        return
    from pyautoattack import AutoAttack

    x = state.batch.inputs["x"][rows].float().contiguous()
    norm = {"linf": "Linf", "l2": "L2", "l1": "L1"}[state.norm]
    seed = int(torch.randint(2**31, ()))
    version = "rand" if state.classifier.is_random else "standard"
    images = _Images(state.adapter)
    reference = AutoAttack(images, eps=state.eps, norm=norm, seed=seed, version=version, device=x.device)
    reference.apgd_targeted.n_target_classes = reference.fab.n_target_classes = min(9, classes - 1)
    found = Found.nothing(state.domain.select(rows))
    found.delta = reference.run_standard_evaluation(x, state.labels[rows], batch_size=len(x))[0].detach() - x
    state.record(rows, found)
