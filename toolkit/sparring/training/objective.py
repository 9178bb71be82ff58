"""A batch in, a loss out: the attack in eval mode, then the method's loss. Every way of training goes through here."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from sparring.adapter import Adapter, Batch, eval_mode
from sparring.adversary.pgd import PGD
from sparring.errors import require
from sparring.methods.base import Method
from sparring.methods.bout import Bout, Forward
from sparring.methods.losses import cross_entropy
from sparring.methods.radii import Radii
from sparring.training.awp import at_worst_weights
from sparring.training.graphs import Replayed
from sparring.training.hardware import autocast, wants_bf16


class Objective:
    """
    Args:
        learner: the adapter for the passes that train, if that is another: one around a DistributedDataParallel.
        share: gives every process's (index, radii) for this process's, so that all keep the same table.
    """

    def __init__(
        self,
        adapter: Adapter,
        *,
        precision: str,
        awp: float = 0.0,
        class_weight: Tensor | None = None,
        graphs: bool = True,
        compile: bool = False,
        learner: Adapter | None = None,
        share: Callable[[tuple[Tensor, Tensor]], list[tuple[Tensor, Tensor]]] | None = None,
    ) -> None:
        require(awp >= 0, f"awp must be 0 or more, not {awp}.")
        self.adapter, self.learner, self.awp, self.share = adapter, learner or adapter, awp, share
        self.class_weight = None if class_weight is None else class_weight.to(adapter.device, torch.float32)
        self.bf16 = wants_bf16(precision, adapter, adapter.device)
        self.radii = Radii()
        self.logits: Tensor | None = None  # What the last batch was trained on.
        self._attacking = False
        self._fast = attack_pass(adapter, bf16=self.bf16, graphs=graphs, compile=compile)

    def __call__(self, batch: Batch, method: Method, adversary: PGD) -> Tensor:
        learning = torch.is_grad_enabled()
        bout = Bout(
            self.adapter,
            batch,
            adversary,
            learn=self._learn,
            probe=self._probe,
            radii=self.radii,
            class_weight=self.class_weight,
        )
        try:
            self._attacking = True
            with eval_mode(self.adapter):
                delta = method.attack(bout)
        finally:
            self._attacking = False

        def loss() -> Tensor:
            bout._clean = None
            value = bout.mean(method.loss(bout, None if delta is None else delta.detach()))
            if method.clean_weight:
                value = value + method.clean_weight * bout.mean(cross_entropy(bout.logits(), bout.targets))
            return value

        value = at_worst_weights(loss, self.adapter, self.awp) if self.awp and learning else loss()
        trained_on = bout._clean if bout._latest is None else bout._latest
        self.logits = None if trained_on is None else trained_on.detach()
        if bout._stored is not None and learning:
            self._store(bout._index(), bout._stored)
        return value

    def _store(self, index: Tensor, radii: Tensor) -> None:
        if self.share is not None:
            shares = self.share((index.cpu(), radii.cpu()))
            index, radii = (torch.cat(parts).to(radii.device) for parts in zip(*shares, strict=True))
            self.radii.reserve(int(index.max()) + 1, radii.device)
        self.radii.write(index, radii)

    def _learn(self, batch: Batch, delta: Tensor | None) -> Tensor:
        with autocast(batch.labels.device, self.bf16):
            return self.learner(batch, delta)

    def _probe(self, batch: Batch, delta: Tensor | None) -> Tensor:
        with nullcontext() if self._attacking else eval_mode(self.adapter):
            return self._fast(batch, delta)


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
        self.forward, self.adapter, self.size = forward, adapter, 0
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
