"""`evaluate`, for any module, trained here or not."""

import copy
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.balls import BALLS, Norm
from sparring.adversary.calling import HALF, unwrapped
from sparring.adversary.checks import (
    as_bounds,
    bounds_for,
    check_budget,
    check_inputs,
    check_moves,
    class_numbers,
    per_channel,
)
from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import Outputs
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.combinations import check_combination
from sparring.core.defaults import DefaultName, is_stated
from sparring.core.errors import require
from sparring.core.moves import Moves
from sparring.evaluation.attacker import Attacker
from sparring.evaluation.certificates import SECONDS, certified
from sparring.evaluation.cheapest.search import with_cheapest
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.inputs import given_batches, misplaced_labels, whole_extras
from sparring.evaluation.measuring import Stream, measure
from sparring.evaluation.own_threat import Allows, own_subject
from sparring.evaluation.result import Evaluation
from sparring.evaluation.state import AttackState
from sparring.evaluation.warnings import Caveat, standardised_images, tiny_budget
from sparring.proofs.smoothing import DRAWS, Smoothed, Smoothing
from sparring.proofs.tracing import require_full_precision
from sparring.runtime.models import device_of
from sparring.runtime.seeds import seeded

LARGE = 1000
USUAL_NORM = cast(Norm, DefaultName("linf"))


def evaluate(
    model: nn.Module,
    x: Tensor | np.ndarray | Iterable[Any],
    y: Tensor | np.ndarray | Sequence[int] | None = None,
    *,
    eps: float | Tensor | None = None,
    norm: Norm = USUAL_NORM,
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
    patch: int | None = None,
    rotate: float | None = None,
    shift: float | None = None,
    smooth: float | None = None,
    smooth_draws: int | None = None,
    threat: Allows | None = None,
    cheapest: bool = False,
) -> Evaluation:
    """Clean and robust accuracy, on true labels and in fp32. The model and the random state are left as they were.

    Args:
        model: returns logits or probabilities, [examples, classes], or a single one for two classes: alone, first in
            a tuple, or as `logits`. It runs on its own device.
        x: inputs, [examples, ...]; or a DataLoader or Dataset of (x, y) pairs, and then no `y`.
        y: class numbers.
        eps: the budget, in the units of x. Under L∞ it may be one per channel; the result's `eps` is the largest.
        norm: "linf", "l2" or "l1". With `smooth`, the default is "l2".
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
        patch: for images, in place of `eps`: any content within `bounds` in a square with a side of so many pixels.
        rotate: for images, in place of `eps`: the worst of a grid of rotations, by up to so many degrees either way.
        shift: alone or with `rotate`: shifts by up to so many pixels along each axis.
        smooth: measure and prove the smoothed classifier: the model's vote under Gaussian noise of this standard
            deviation. A `Smoothed` model brings its own.
        smooth_draws: the votes to count for each input; by default 1,000.
        threat: your own, beside an attack of your own: a function of the clean inputs and a candidate for each, which
            says of each candidate whether it is allowed. Any `eps` is only handed on to the attack.
        cheapest: also find the least budget that breaks each example, up to four times the stated one, for `evidence`,
            `cheapest` and `curve`. `adversarial` then holds those least evasions.
    """
    require(isinstance(model, nn.Module), f"evaluate takes a torch.nn.Module, not a {type(model).__name__}.")
    require(batch_size >= 1, f"batch_size must be 1 or more, not {batch_size}.")
    require(not isinstance(curve, int | float), f"curve takes a list of budgets, such as [0.01, 0.1]; not {curve}.")
    bounds = as_bounds(bounds)
    if isinstance(model, Smoothed):
        require(smooth in (None, model.smoothing.sigma), "This model is smoothed already. Drop smooth.")
        smooth = model.smoothing.sigma
        smooth_draws = smooth_draws or model.smoothing.draws
        model = model.network
    require(smooth or smooth_draws is None, "smooth_draws belongs to smooth. Give that too.")
    draws = DRAWS if smooth_draws is None else smooth_draws
    attacker = Attacker(
        norm="l2" if smooth and not is_stated(norm) else norm,
        moves=Moves.given(patch, rotate, shift),
        smoothing=Smoothing(smooth, draws, seed) if smooth else None,
    )
    _check_question(attacker, threat, eps is not None, listed(attack), certify=certify, curve=curve)
    norm = attacker.norm
    moves = attacker.moves
    is_ball = moves is None and threat is None
    eps, shares = _budget(0.0 if eps is None else eps, norm)
    require(shares is None or (is_ball and not smooth), "With smooth or a threat of your own, eps is one number.")
    for budget in (eps, *curve):
        check_budget(budget, norm, bounds if is_ball else None, norms=BALLS)
    if moves is not None:
        check_moves(moves, bounds)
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
            if moves is not None:
                moves.check_fits(inputs.shape[1:])
            adapter.bounds = bounds_for(bounds, inputs)
            adapter.scale = None if shares is None else per_channel(shares, inputs, "eps")
            adapter.inspect(inputs, int(batch.labels.max()) + 1)
            doubts.extend(Caveat("unclear-output", doubt) for doubt in adapter.doubts)
            if not is_ball:
                return
            check_budget(eps, norm, bounds, inputs[0].numel(), norms=BALLS)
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

        subject = attacker.subject(adapter, float(eps)) if threat is None else own_subject(adapter, threat, float(eps))
        evaluator = Evaluator(
            subject=certified(subject, certify_seconds) if certify else subject,
            attacks=listed(attack),
            seed=seed,
            curve=[float(budget) for budget in curve],
            keep=keep if keep_adversarial else None,
        )
        evaluator = with_cheapest(evaluator) if cheapest else evaluator
        shown = (total or 0) >= LARGE if progress is None else progress
        measured = measure(evaluator, Stream(batches(), total), title="Attacking" if shown else None)
    result = measured.figures
    verdicts = measured.verdicts
    doubts += misplaced_labels(extras, verdicts.labels, verdicts.clean, verdicts.classes)
    return replace(result, warnings=doubts + result.warnings, adversarial=torch.cat(kept) if kept else None)


def _check_question(
    attacker: Attacker,
    threat: Allows | None,
    has_eps: bool,
    attacks: list[AnyAttack],
    *,
    certify: bool,
    curve: Sequence[float],
) -> None:
    """One threat must be stated, and all else must go with it."""
    built_in = ["pgd" if isinstance(each, PGD) else each for each in attacks if isinstance(each, str | PGD)]
    is_smoothed = attacker.smoothing is not None
    if threat is not None:
        require(callable(threat), f"threat is a function of the clean inputs and the candidates, not {threat!r}.")
        require(not built_in, "Sparring's attacks do not know your threat. Give an attack of your own, and no other.")
        require(
            not (attacker.moves or is_smoothed or certify or len(curve)),
            "A threat of your own cannot be combined with patch, rotate, shift, smooth, certify or curve.",
        )
        return
    require(has_eps or attacker.moves, "Say what the attacker can do: give eps, or for images patch, rotate or shift.")
    check_combination(
        moves=attacker.moves,
        norm=attacker.norm,
        has_eps=has_eps,
        is_smoothed=is_smoothed,
        certify=certify,
        attacks=built_in,
    )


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
    require(norm == "linf", "An L2 or L1 budget spans all channels, so it is one number. Give one, or use norm='linf'.")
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
