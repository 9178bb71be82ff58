"""A batch in, a loss out: the attack in eval mode, then the method's loss. Every way of training goes through here."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import BALLS
from sparring.adversary.gradient_check import check_gradients
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy
from sparring.methods.radii import Radii
from sparring.methods.step import Course, Forward, TrainingStep
from sparring.runtime.models import eval_mode, has_bf16_weights
from sparring.runtime.precision import autocast, full_precision, wants_bf16
from sparring.runtime.seeds import seeded
from sparring.training.awp import at_robust_weights, at_worst_weights
from sparring.training.graphs import Replayed

CHECKED_EXAMPLES = 16
CHECKED_IN = PGD(8 / 255)  # For an adversary that has no ball of its own.


class Objective:
    """The training loss of a batch under any method, at the chosen precision.

    Args:
        learner: the adapter for the passes that train, if that is another: one around `parallel`.
        share: gives every process's value for this one's, so that all keep the same radii and memory.
    """

    def __init__(
        self,
        adapter: Adapter,
        *,
        precision: str,
        awp: float = 0.0,
        rwp: float = 0.0,
        class_weight: Tensor | None = None,
        graphs: bool = True,
        compile: bool = False,
        learner: Adapter | None = None,
        parallel: DistributedDataParallel | None = None,
        share: Callable[[Any], list[Any]] | None = None,
    ) -> None:
        require(awp >= 0 and rwp >= 0, f"awp and rwp must be 0 or more, not {awp} and {rwp}.")
        require(not (awp and rwp), "awp and rwp are two ways to perturb the weights: choose one.")
        self.rwp = rwp
        self.course = Course(share=share)
        self.adapter = adapter
        self.learner = learner or adapter
        self.awp = awp
        self.share = share
        self.class_weight = None if class_weight is None else class_weight.to(adapter.device, torch.float32)
        self.bf16 = wants_bf16(precision, adapter, adapter.device)
        self.radii = Radii()
        self.logits: Tensor | None = None  # What the last batch was trained on.
        self._attacking = False
        self._parallel = parallel
        self._passes = 0
        self._checked = False
        self._fused = _CompiledTraining(self._cast) if compile and parallel is None and adapter.static else self._cast
        self._fast = attack_pass(adapter, bf16=self.bf16, graphs=graphs, compile=compile)

    def __call__(self, batch: Batch, method: Method, adversary: PGD) -> Tensor:
        learning = torch.is_grad_enabled()
        self._passes = 0
        self._adversary = adversary
        step = TrainingStep(
            self.adapter,
            batch,
            adversary,
            learn=self._learn,
            probe=self._probe,
            radii=self.radii,
            class_weight=self.class_weight,
            course=self.course,
        )
        try:
            self._attacking = True
            with eval_mode(self.adapter):
                delta = method.attack(step)
        finally:
            self._attacking = False

        def loss(limit: float | None = None) -> Tensor:
            step._clean = None
            losses = method.loss(step, None if delta is None else delta.detach())
            kept = None if limit is None else losses.detach() < limit
            value = step.mean(losses if kept is None else losses * kept)
            if method.clean_weight:
                clean = cross_entropy(step.logits(), step.targets)
                value = value + method.clean_weight * step.mean(clean if kept is None else clean * kept)
            return value

        if learning and self.awp:
            value = at_worst_weights(loss, self.adapter, self.awp)
        else:
            value = at_robust_weights(loss, self.adapter, self.rwp) if learning and self.rwp else loss()
        trained_on = step._clean if step._latest is None else step._latest
        self.logits = None if trained_on is None else trained_on.detach()
        if step._stored is not None and learning:
            self._store(step._index(), step._stored)
        return value

    def _store(self, index: Tensor, radii: Tensor) -> None:
        if self.share is not None:
            shares = self.share((index.cpu(), radii.cpu()))
            index, radii = (torch.cat(parts).to(radii.device) for parts in zip(*shares, strict=True))
            self.radii.reserve(int(index.max()) + 1, radii.device)
        self.radii.write(index, radii)

    def _learn(self, batch: Batch, delta: Tensor | None) -> Tensor:
        self._check_once(batch, delta)
        if self._parallel is not None and self._passes:
            # Sharing the buffers again would rewrite, in place, those that an earlier pass keeps for its gradient.
            self._parallel.require_forward_param_sync = False
        self._passes += 1
        return self._fused(batch, delta)

    def _cast(self, batch: Batch, delta: Tensor | None) -> Tensor:
        with autocast(batch.labels.device, self.bf16):
            return self.learner(batch, delta)

    def _probe(self, batch: Batch, delta: Tensor | None) -> Tensor:
        self._check_once(batch, delta)
        with nullcontext() if self._attacking else eval_mode(self.adapter):
            return self._fast(batch, delta)

    def _check_once(self, batch: Batch, delta: Tensor | None) -> None:
        """When a method first asks for the input's gradient, make sure that there is one."""
        if self._checked or delta is None or not delta.requires_grad:
            return
        adversary = self._adversary if self._adversary.norm in BALLS else CHECKED_IN
        if eps := float(torch.as_tensor(adversary.eps).max()):
            _check_gradient(self.adapter, batch.select(slice(CHECKED_EXAMPLES)), eps, adversary)
        self._checked = eps > 0


def _check_gradient(adapter: Adapter, batch: Batch, eps: float, adversary: PGD) -> None:
    device = batch.labels.device
    connected = []
    rounds = has_bf16_weights(adapter) or any(weight.dtype == torch.half for weight in adapter.parameters())

    def logits_at(delta: Tensor, rows: Tensor) -> Tensor:
        # Every call makes the same random draws, so that a model's noise is not taken for a wrong gradient.
        with seeded(device, "gradient check"), autocast(device, has_bf16_weights(adapter)):
            logits = adapter(batch.select(rows), delta)
        if delta.requires_grad:
            found = logits.requires_grad and torch.autograd.grad(logits.sum(), delta, None, True, allow_unused=True)[0]
            connected.append(isinstance(found, Tensor))
        return logits

    with autograd_on(), eval_mode(adapter), seeded(device, "gradient check"), full_precision(device):
        check = check_gradients(logits_at, adapter.domain(batch), eps=eps, norm=adversary.norm)
    require(
        all(connected) and check.missing.float().mean() <= 0.5,
        "No gradient reaches the model's input, so the attack would do nothing, and this would be ordinary training. "
        "Freeze layers with requires_grad_(False), not with no_grad or detach; and give rounding a straight-through "
        "gradient.",
    )
    if check.wrong.float().mean() > 0.5 and not rounds:  # Half precision is too coarse for finite differences.
        warnings.warn(
            "The model's input gradient is not finite, or finite differences contradict it, so the training attack "
            "is weaker than it should be. Does part of the model run under no_grad, or detach?",
            stacklevel=2,
        )


def attack_pass(adapter: Adapter, *, bf16: bool, graphs: bool = True, compile: bool = False) -> Forward:
    """The fastest forward pass for a model that is in eval mode, and whose weights need no gradient."""

    def cast(batch: Batch, delta: Tensor | None) -> Tensor:
        with autocast(batch.labels.device, bf16):
            return adapter(batch, delta)

    forward = _Compiled(cast, adapter) if compile else cast
    return Replayed(forward, adapter) if graphs and adapter.static else forward


class _Compiled:
    """`torch.compile` over the attack's pass, for batches of the first size seen; a last, smaller one runs as is."""

    def __init__(self, forward: Forward, adapter: Adapter) -> None:
        self.forward = forward
        self.adapter = adapter
        self.size = 0
        self.compiled = torch.compile(forward, dynamic=False if adapter.static else None)

    def __call__(self, batch: Batch, delta: Tensor | None) -> Tensor:
        self.size = self.size or len(batch)
        if delta is None or not delta.requires_grad or not torch.is_grad_enabled() or len(batch) != self.size:
            return self.forward(batch, delta)
        # A compiled backward pass computes every gradient that could be asked for, so the weights must not ask.
        weights = [weight for weight in self.adapter.parameters() if weight.requires_grad]
        try:
            for weight in weights:
                weight.requires_grad_(False)
            return self.compiled(Batch(batch.inputs, batch.labels), delta)
        finally:
            for weight in weights:
                weight.requires_grad_(True)


class _CompiledTraining:
    """`torch.compile` over the training pass, for batches of the first size seen."""

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self.compiled = torch.compile(forward, dynamic=False)
        self.size = 0

    def __call__(self, batch: Batch, delta: Tensor | None) -> Tensor:
        self.size = self.size or len(batch)
        if len(batch) != self.size or not torch.is_grad_enabled():
            return self.forward(batch, delta)
        return self.compiled(Batch(batch.inputs, batch.labels), delta)
