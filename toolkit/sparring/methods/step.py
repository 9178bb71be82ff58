"""One step of training on one batch, as a method sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import autograd_on, input_gradient
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.errors import UsageError
from sparring.methods.radii import Radii
from sparring.proofs.intervals import least_leads
from sparring.proofs.regions import region_of
from sparring.proofs.tracing import traced
from sparring.runtime.models import has_bf16_weights

Forward = Callable[[Batch, Tensor | None], Tensor]


@dataclass
class Course:
    """Where training stands, for methods that change as it goes on. Whoever owns the loop keeps it up to date."""

    progress: float = 1.0
    """The share of the adversarial steps that is done."""
    lr: float = 0.01
    memory: dict[str, Tensor] = field(default_factory=dict)
    share: Callable[[Any], list[Any]] | None = None
    """Gives every process's value for this one's."""

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.memory)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.memory = {name: value.clone() for name, value in state.items()}


class TrainingStep:
    """Everything a method may use, with the modality, the precision and the device hidden.

    Attributes:
        adversary: the run's attack, which holds ε, the norm and the steps.
        labels: class numbers, [examples]; with mixed labels, the class of the larger share.
        targets: what cross-entropy should aim at: `labels`, or the mixture where labels are mixed.
        progress: the share of the adversarial steps that is done.
        memory: tensors that the method keeps from batch to batch. They are saved with checkpoints.
    """

    def __init__(
        self,
        adapter: Adapter,
        batch: Batch,
        adversary: PGD,
        *,
        learn: Forward,
        probe: Forward,
        radii: Radii,
        class_weight: Tensor | None,
        course: Course | None = None,
    ) -> None:
        self._course = course or Course()
        self.progress = self._course.progress
        self.memory = self._course.memory
        self.adversary = adversary
        self.labels = batch.labels
        self.targets = batch.labels if batch.mixture is None else batch.mixture
        self._adapter = adapter
        self._batch = batch
        self._learn = learn
        self._probe = probe
        self._radii = radii
        self._class_weights = class_weight
        self._stored: Tensor | None = None
        self._clean: Tensor | None = None
        self._latest: Tensor | None = None

    @cached_property
    def domain(self) -> Domain:
        return self._adapter.domain(self._batch)

    @property
    def weights(self) -> list[Tensor]:
        """The parameters being trained."""
        return [weight for weight in self._adapter.parameters() if weight.requires_grad]

    def logits(self, delta: Tensor | None = None) -> Tensor:
        """The logits to train on, at origin + δ. The clean ones are computed once, however often they are asked for."""
        if delta is not None:
            self._latest = self._learn(self._batch, delta)
            return self._latest
        if self._clean is None:
            self._clean = self._learn(self._batch, None)
        return self._clean

    def peek(self, delta: Tensor | None = None) -> Tensor:
        """The logits at origin + δ in eval mode, with no gradient."""
        with torch.no_grad():
            return self._probe(self._batch, delta)

    @cached_property
    def clean(self) -> Tensor:
        """`peek()` at the clean input, computed once."""
        return self.peek()

    @cached_property
    def predicted(self) -> Tensor:
        """ŷ, the class that the model gives the clean input."""
        return self.clean.argmax(1)

    def maximise(
        self, loss: Callable[[Tensor], Tensor], adversary: PGD | None = None, *, start: Tensor | None = None
    ) -> Tensor:
        """The δ that maximises a per-example loss of the logits, found by the run's adversary or by another."""
        if (chosen := self._adapter.worst_candidate(self._batch, loss, self._probe)) is not None:
            return chosen
        adversary = adversary or self.adversary
        return adversary(lambda delta: loss(self._probe(self._batch, delta)), self.domain, start=start)

    def least_leads(self, eps: float) -> Tensor:
        """By intervals, the label's least lead over each other class within `eps`, to train on. For ReLU networks."""
        with torch.autocast(self.labels.device.type, enabled=False):
            region = region_of(self._adapter, self._batch, eps, self.adversary.norm)

        def clean_pass(zeros: Tensor) -> Tensor:
            self._clean = self._learn(self._batch, zeros)
            return self._clean

        network = traced(self._adapter.model, region.origin, clean_pass, training=True)
        with torch.autocast(self.labels.device.type, enabled=False):
            return least_leads(network, region, network.leads(self.labels))

    def gradient(self, loss: Callable[[Tensor], Tensor], delta: Tensor) -> Tensor:
        """Each example's gradient of its loss at δ, in eval mode, for an attack with steps of its own."""
        with autograd_on():
            point = delta.detach().clone().requires_grad_()
            return input_gradient(loss(self._probe(self._batch, point)), point)

    def probabilities(self, classes: int) -> Tensor:
        """`targets` as class probabilities, [examples, classes]."""
        if self.targets.ndim > 1:
            return self.targets
        return torch.zeros(len(self.labels), classes, device=self.labels.device).scatter_(1, self.labels[:, None], 1.0)

    @contextmanager
    def after_update(self, loss: Callable[[Tensor], Tensor], delta: Tensor) -> Iterator[None]:
        """During `attack`: the model after one plain gradient step on that loss at δ. The step is then undone."""
        weights = self.weights
        before = [weight.detach().clone() for weight in self.weights]
        with torch.autocast(delta.device.type, torch.bfloat16, has_bf16_weights(self._adapter), cache_enabled=False):
            value = self.mean(loss(self._adapter(self._batch, delta)))
        gradients = torch.autograd.grad(value, weights, materialize_grads=True)
        try:
            torch._foreach_add_([weight.data for weight in weights], gradients, alpha=-self._course.lr)
            yield
        finally:
            torch._foreach_copy_([weight.data for weight in weights], before)

    def averaged(self, values: Tensor) -> Tensor:
        """The mean of a tensor over all processes."""
        share = self._course.share
        return values if share is None else torch.stack(share(values.cpu())).mean(0).to(values.device)

    def mean(self, losses: Tensor) -> Tensor:
        """The batch's loss, with class weights if there are any."""
        if losses.ndim == 0:
            return losses
        if self._batch.weights is not None:
            losses = losses * self._batch.weights.to(losses.dtype)
        return losses.mean() if self._class_weights is None else (losses * self._class_weights[self.labels]).mean()

    def radii(self, initial: float) -> Tensor:
        """Each example's radius as a multiple of ε: the one last stored, or `initial` on its first visit."""
        return self._radii.read(self._index(), initial) if self._stored is None else self._stored

    def store_radii(self, radii: Tensor) -> None:
        """Keep new radii, as multiples of ε, for these examples' next visit."""
        self._index()
        self._stored = radii.detach()

    @property
    def visits(self) -> Tensor:
        """How often each example's radius was stored before this batch."""
        return self._radii.visits[self._index()]

    def _index(self) -> Tensor:
        if self._batch.index is None:
            raise UsageError(
                "This method keeps a radius for each example, so it needs each example's index in the data set: "
                "have the data set return it, and call criterion(x, y, index=index)."
            )
        return self._batch.index
