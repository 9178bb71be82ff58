"""`evaluate`, for any module, trained here or not."""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from sparring import console
from sparring.adapter import Batch, TensorAdapter, device_of
from sparring.adversary.balls import Norm
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import PGD
from sparring.checks import check_budget, check_inputs, class_numbers
from sparring.errors import UsageError, require
from sparring.evaluation.judge import Judge, Verdicts
from sparring.evaluation.result import Evaluation, summarise
from sparring.evaluation.siege import Siege
from sparring.evaluation.warnings import Caveat, tiny_budget
from sparring.settings import AttackName
from sparring.training.seeds import seeded

LARGE = 1000


def evaluate(
    model: nn.Module,
    x: Tensor | np.ndarray | Iterable[Any],
    y: Tensor | np.ndarray | Sequence[int] | None = None,
    *,
    eps: float,
    norm: Norm = "linf",
    bounds: tuple[float, float] | None = None,
    attack: AttackName | PGD = "auto",
    batch_size: int = 256,
    curve: Sequence[float] = (),
    keep_adversarial: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> Evaluation:
    """Clean and robust accuracy, on true labels and in fp32. The model and the random state are left as they were.

    Args:
        model: returns logits or probabilities, [examples, classes], or a single one for two classes: alone, first in
            a tuple, or as `logits`. It runs on its own device.
        x: inputs, [examples, ...]; or a DataLoader or Dataset of (x, y) pairs, and then no `y`.
        y: class numbers.
        eps: the budget, in the units of x.
        bounds: the least and greatest valid input value, such as (0, 1) for images, or None.
        attack: "auto", "autoattack", "pgd" (20 steps of eps / 4), "fgsm", or a `PGD` whose steps to follow.
        batch_size: examples attacked at once, which sets the memory used.
        curve: further budgets at which to measure robust accuracy.
        keep_adversarial: False returns no inputs, so that memory does not grow with their number.
        progress: whether to show it; by default, from 1,000 examples.
    """
    require(isinstance(model, nn.Module), f"evaluate takes a torch.nn.Module, not a {type(model).__name__}.")
    require(batch_size >= 1, f"batch_size must be 1 or more, not {batch_size}.")
    require(not isinstance(curve, int | float), f"curve takes a list of budgets, such as [0.01, 0.1]; not {curve}.")
    for budget in (eps, *curve):
        check_budget(budget, norm, bounds)
    bounds = None if bounds is None else (float(bounds[0]), float(bounds[1]))

    kept: list[Tensor] = []
    doubts: list[Caveat] = []
    with autograd_on(), as_found(model) as usable:
        adapter = TensorAdapter(usable, bounds)
        pairs, total = _pairs(x, y, batch_size, bounds)
        home: list[torch.device] = []

        def batches() -> Iterator[Batch]:
            first = 0
            for inputs, labels in pairs:
                check_inputs(inputs, bounds, first)
                index = torch.arange(first, first + len(inputs))
                batch = Batch({"x": inputs.detach().clone()}, class_numbers(labels, len(inputs)).clone(), index)
                batch = batch.to(device_of(usable, inputs.device))
                if first == 0:
                    check_budget(eps, norm, bounds, inputs[0].numel())
                    adapter.inspect(batch.inputs["x"])
                    home.append(inputs.device)
                    if bounds or inputs.ndim == 4:
                        doubts.extend(tiny_budget(eps, bounds[1] if bounds else float(inputs.detach().max())))
                yield from (batch.select(slice(at, at + batch_size)) for at in range(0, len(batch), batch_size))
                first += len(batch)

        def keep(siege: Siege) -> None:
            kept.append(adapter.perturbed(siege.batch.inputs["x"], siege.delta).contiguous().to(home[0]))

        judge = Judge(
            attacks=[attack],
            eps=float(eps),
            norm=norm,
            seed=seed,
            curve=[float(budget) for budget in curve],
            keep=keep if keep_adversarial else None,
        )
        shown = (total or 0) >= LARGE if progress is None else progress
        with console.progress("Attacking", total, quiet=not shown) as advance:
            parts = judge.batches(adapter, batches(), advance)
    require(parts, "There are no examples to evaluate.")
    result = summarise(Verdicts.joined(parts), judge, adversarial=torch.cat(kept) if kept else None)
    return replace(result, warnings=doubts + result.warnings)


def _pairs(
    x: Any, y: Any, batch_size: int, bounds: tuple[float, float] | None
) -> tuple[Iterable[tuple[Tensor, Tensor]], int | None]:
    """Batches of (inputs, labels), and the number of examples if that is known."""
    if isinstance(x, Tensor | np.ndarray):
        require(y is not None, "Robust accuracy is measured on true labels: pass y.")
        inputs = torch.as_tensor(x)
        check_inputs(inputs, bounds)
        labels = class_numbers(torch.as_tensor(y), len(inputs))
        return zip(inputs.split(batch_size), labels.split(batch_size), strict=True), len(inputs)
    require(y is None and isinstance(x, Iterable | Dataset), "Pass tensors as x and y, or a DataLoader and no y.")
    loader = DataLoader(x, batch_size) if isinstance(x, Dataset) else x
    dataset = getattr(loader, "dataset", None)
    return map(_pair, loader), len(dataset) if isinstance(dataset, Sized) else None


def _pair(item: Any) -> tuple[Tensor, Tensor]:
    if isinstance(item, Mapping):
        labels = [item[key] for key in ("labels", "label", "y") if key in item]
        item = [value for value in item.values() if not any(value is label for label in labels)] + labels
        item = item if len(labels) == 1 and len(item) == 2 else ()
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UsageError("Each batch must be (x, y), or a dict of one input and its `labels`.")
    return torch.as_tensor(item[0]), torch.as_tensor(item[1])


@contextmanager
def as_found(model: nn.Module) -> Iterator[nn.Module]:
    """The model in a form that runs in fp32. Afterwards its buffers and all random state are as they were."""
    model = model.module if isinstance(model, DistributedDataParallel) else model
    halved = any(weight.dtype in (torch.half, torch.bfloat16) for weight in model.parameters())
    if halved or any(weight.is_inference() for weight in model.parameters()):
        model = copy.deepcopy(model).float()
    # Accelerate's `prepare` wraps `forward` in an autocast of its own, which no outer context can switch off.
    prepared = model.forward if hasattr(model, "_original_forward") else None
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        if prepared:
            model.forward = model._original_forward
        with seeded(device_of(model), "evaluate"):
            yield model
    finally:
        if prepared:
            model.forward = prepared
        for buffer, before in buffers:
            buffer.data.copy_(before)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
