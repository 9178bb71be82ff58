"""`evaluate`, for any module, trained here or not."""

import copy
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.balls import Norm
from sparring.adversary.calling import HALF, unwrapped
from sparring.adversary.checks import as_bounds, bounds_for, check_budget, check_inputs, class_numbers, per_channel
from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import Outputs
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.certificates import SECONDS, certified
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.inputs import given_batches, misplaced_labels, whole_extras
from sparring.evaluation.measuring import Stream, measure
from sparring.evaluation.result import Evaluation
from sparring.evaluation.state import AttackState
from sparring.evaluation.warnings import Caveat, standardised_images, tiny_budget
from sparring.proofs.tracing import require_full_precision
from sparring.runtime.models import device_of
from sparring.runtime.seeds import seeded

LARGE = 1000


def evaluate(
    model: nn.Module,
    x: Tensor | np.ndarray | Iterable[Any],
    y: Tensor | np.ndarray | Sequence[int] | None = None,
    *,
    eps: float | Tensor,
    norm: Norm = "linf",
    bounds: tuple[Any, Any] | None = None,
    attack: AnyAttack | Sequence[AnyAttack] = "auto",
    batch_size: int = 256,
    curve: Sequence[float] = (),
    keep_adversarial: bool = True,
    seed: int = 0,
    progress: bool | None = None,
    outputs: Outputs = "auto",
    certify: bool = False,
    certify_seconds: float = SECONDS,
) -> Evaluation:
    """Clean and robust accuracy, on true labels and in fp32. The model and the random state are left as they were.

    Args:
        model: returns logits or probabilities, [examples, classes], or a single one for two classes: alone, first in
            a tuple, or as `logits`. It runs on its own device.
        x: inputs, [examples, ...]; or a DataLoader or Dataset of (x, y) pairs, and then no `y`.
        y: class numbers.
        eps: the budget, in the units of x. Under L∞ it may be one per channel; the result's `eps` is the largest.
        bounds: the least and greatest valid input value, such as (0, 1) for images, or None. Each may be one
            value per channel.
        attack: "auto", "autoattack", "pgd" (20 steps of eps / 4), "fgsm", a `PGD` whose steps to follow, an
            `Attack` of your own, or a list of these.
        batch_size: examples attacked at once, which sets the memory used.
        curve: further budgets at which to measure robust accuracy.
        keep_adversarial: False returns no inputs, so that memory does not grow with their number.
        progress: whether to show it; by default, from 1,000 examples.
        outputs: whether the model returns "logits" or "probabilities"; "auto" judges by their values.
        certify: for a small ReLU network, also prove a lower bound, in `certified` and `certified_accuracy`.
        certify_seconds: how long to split each example that bounds do not prove and no attack breaks.
    """
    require(isinstance(model, nn.Module), f"evaluate takes a torch.nn.Module, not a {type(model).__name__}.")
    require(batch_size >= 1, f"batch_size must be 1 or more, not {batch_size}.")
    require(not isinstance(curve, int | float), f"curve takes a list of budgets, such as [0.01, 0.1]; not {curve}.")
    bounds = as_bounds(bounds)
    eps, shares = _budget(eps, norm)
    for budget in (eps, *curve):
        check_budget(budget, norm, bounds)
    if certify:
        require_full_precision(model)
    kept: list[Tensor] = []
    doubts: list[Caveat] = []
    extras: list[dict[int, Tensor]] = []
    with autograd_on(), as_found(model) as usable:
        adapter = TensorAdapter(usable, None, outputs)
        source, total = given_batches(x, y, batch_size, bounds, getattr(usable, "classes", None))
        home: list[torch.device] = []

        def settle(batch: Batch) -> None:
            inputs = batch.inputs["x"]
            check_budget(eps, norm, bounds, inputs[0].numel())
            adapter.bounds = bounds_for(bounds, inputs)
            adapter.scale = None if shares is None else per_channel(shares, inputs, "eps")
            adapter.inspect(inputs, int(batch.labels.max()) + 1)
            doubts.extend(Caveat("unclear-output", doubt) for doubt in adapter.doubts)
            if bounds or inputs.ndim == 4:
                doubts.extend(tiny_budget(eps, float(torch.as_tensor(bounds[1] if bounds else inputs).max())))
            if inputs.ndim == 4 and shares is None:
                doubts.extend(standardised_images(eps, norm, float(inputs.min()), float(inputs.max())))

        def batches() -> Iterator[Batch]:
            first = 0
            for given in source:
                inputs = given.inputs
                index = torch.arange(first, first + len(inputs))
                check_inputs(inputs, bounds, first)
                extras.append(whole_extras(given))
                batch = Batch({"x": inputs.detach().clone()}, class_numbers(given.labels, len(inputs)).clone(), index)
                batch = batch.to(device_of(usable, inputs.device))
                if first == 0:
                    home.append(inputs.device)
                    with autograd_on():
                        settle(batch)
                yield from (batch.select(slice(at, at + batch_size)) for at in range(0, len(batch), batch_size))
                first += len(batch)

        def keep(state: AttackState) -> None:
            kept.append(state.worst["x"].contiguous().to(home[0]))

        subject = subject_of(adapter, float(eps), norm)
        evaluator = Evaluator(
            subject=certified(subject, certify_seconds) if certify else subject,
            attacks=listed(attack),
            seed=seed,
            curve=[float(budget) for budget in curve],
            keep=keep if keep_adversarial else None,
        )
        shown = (total or 0) >= LARGE if progress is None else progress
        measured = measure(evaluator, Stream(batches(), total), title="Attacking" if shown else None)
    result = measured.figures
    verdicts = measured.verdicts
    doubts += misplaced_labels(extras, verdicts.labels, verdicts.clean, verdicts.classes)
    return replace(result, warnings=doubts + result.warnings, adversarial=torch.cat(kept) if kept else None)


class _Budget(NamedTuple):
    eps: float
    shares: Tensor | None = None
    """Where channels have budgets of their own, each one's share of `eps`."""


def _budget(eps: float | Tensor | np.ndarray | list[float] | tuple[float, ...], norm: Norm) -> _Budget:
    if not isinstance(eps, Tensor | np.ndarray | list | tuple):
        return _Budget(eps)
    budgets = torch.as_tensor(eps, dtype=torch.float64, device="cpu")
    if budgets.numel() == 1:
        return _Budget(budgets.item())
    require(norm == "linf", "An L2 budget spans all channels, so it is one number. Give one, or use norm='linf'.")
    require(budgets.numel() and budgets.min() >= 0 < budgets.max(), f"eps must be 0 or more, not {eps!r}.")
    return _Budget(budgets.max().item(), (budgets / budgets.max()).float())


@contextmanager
def as_found(model: nn.Module) -> Iterator[nn.Module]:
    """The model in a form that runs in fp32. Afterwards its buffers and all random state are as they were."""
    model = unwrapped(model)[0]
    halved = any(weight.dtype in HALF for weight in model.parameters())
    if halved or any(weight.is_inference() for weight in model.parameters()):
        model = copy.deepcopy(model).float()
    # Accelerate's `prepare` wraps `forward` in an autocast of its own, which no outer context can switch off.
    prepared = model.forward if hasattr(model, "_original_forward") else None
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        if prepared:
            model.forward = model.__dict__["_original_forward"]
        with seeded(device_of(model), "evaluate"):
            yield model
    finally:
        if prepared:
            model.forward = prepared
        for buffer, before in buffers:
            buffer.data.copy_(before)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
