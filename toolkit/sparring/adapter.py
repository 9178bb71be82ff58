"""What a modality is: a batch, its domain, and a forward pass that takes δ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sparring.adversary.domain import Domain
from sparring.errors import UsageError


@dataclass(frozen=True, eq=False)
class Batch:
    """Some examples.

    Args:
        inputs: named tensors, each with one row per example.
        labels: class numbers, [examples].
        index: each example's position in its data set, for methods that keep a radius per example.
        mixture: class probabilities, [examples, classes], where an augmenter has mixed labels.
    """

    inputs: dict[str, Tensor]
    labels: Tensor
    index: Tensor | None = None
    mixture: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: Tensor | slice) -> "Batch":
        index, mixture = (None if part is None else part[rows] for part in (self.index, self.mixture))
        return Batch({name: part[rows] for name, part in self.inputs.items()}, self.labels[rows], index, mixture)

    def to(self, device: torch.device) -> "Batch":
        def move(part: Tensor) -> Tensor:
            return part.to(device, non_blocking=device.type == "cuda")

        index, mixture = (None if part is None else move(part) for part in (self.index, self.mixture))
        return Batch({name: move(part) for name, part in self.inputs.items()}, move(self.labels), index, mixture)


class Adapter(nn.Module, ABC):
    """Joins a model to the adversary. A new modality implements `domain` and `forward`."""

    static = False
    """True if `forward` does the same operations for every batch of one shape, so that a GPU may replay them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @property
    def device(self) -> torch.device:
        return device_of(self.model)

    @abstractmethod
    def domain(self, batch: Batch) -> Domain:
        """What the adversary may do to this batch."""

    @abstractmethod
    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        """Float32 logits, [examples, classes], at origin + δ."""

    def confirm(self, batch: Batch, delta: Tensor, eps: float) -> Tensor:
        """The logits that decide a verdict: those of the input as the user would be handed it."""
        return self(batch, delta)


class TensorAdapter(Adapter):
    """For any module that takes one tensor, which a batch holds as `inputs["x"]`."""

    static = True

    def __init__(self, model: nn.Module, bounds: tuple[float, float] | None) -> None:
        super().__init__(model)
        self.bounds = bounds
        self.dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), torch.float32)
        self.channels_last = False
        self.sigmoid = False  # The model's single output is a probability.
        self.softmax = False  # Its outputs are probabilities.

    def domain(self, batch: Batch) -> Domain:
        lower, upper = self.bounds or (None, None)
        return Domain(self._laid_out(batch.inputs["x"]), lower=lower, upper=upper)

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        x = self._laid_out(batch.inputs["x"])
        return self._logits(x if delta is None else x + delta)

    def confirm(self, batch: Batch, delta: Tensor, eps: float) -> Tensor:
        return self._logits(self._laid_out(self.perturbed(batch.inputs["x"], delta)))

    def perturbed(self, x: Tensor, delta: Tensor) -> Tensor:
        """x + δ in the dtype of x, with no rounding past the budget or the bounds."""
        exact = x.double() + delta
        return rounded_inward(x, exact.clamp(*self.bounds) if self.bounds else exact)

    def inspect(self, x: Tensor) -> int:
        """Try a few inputs, to learn what the model returns and which layout it takes. Returns its class count."""
        x = x[:8].detach().to(self.dtype, copy=True).requires_grad_()
        with eval_mode(self), torch.enable_grad():
            scores = scores_in(self.model(x), len(x))
            node = scores.grad_fn
            while node is not None and node.name().startswith(("View", "Reshape", "Squeeze", "Unsqueeze", "Select")):
                node = node.next_functions[0][0]
            self.sigmoid = scores.shape[1] == 1 and node is not None and node.name().startswith("Sigmoid")
            self.softmax = scores.shape[1] > 1 and node is not None and node.name().startswith("Softmax")
            if x.ndim == 4 and any(isinstance(module, nn.Conv2d) for module in self.model.modules()):
                try:
                    self.model(x.contiguous(memory_format=torch.channels_last))
                    self.channels_last = True
                except RuntimeError:  # Models that flatten with `view` only take the default layout.
                    self.channels_last = False
        return max(2, scores.shape[1])

    def _laid_out(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last) if self.channels_last else x

    def _logits(self, x: Tensor) -> Tensor:
        scores = scores_in(self.model(x.to(self.dtype)), len(x)).float()
        if self.softmax:
            return scores.clamp(min=1e-38).log()
        if self.sigmoid:
            return torch.cat([1 - scores, scores], dim=1).clamp(min=1e-38).log()
        return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def scores_in(output: Any, examples: int) -> Tensor:
    """The class scores, [examples, outputs], in what a model returned: a tensor, a tuple, or its `logits`."""
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())) if len(output) == 1 else output)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        output = next((part for part in output if isinstance(part, Tensor) and part.ndim > 0), output)
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = f"a tensor of {output.dtype}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UsageError(f"The model returned {kind}. It must return logits, alone, first in a tuple or as `logits`.")
    if output.ndim == 2 and len(output) == examples:
        return output
    if (examples > 1 and output.shape[:1] != (examples,)) or sum(size > 1 for size in output.shape[1:]) > 1:
        raise UsageError(f"The model returned shape {tuple(output.shape)}; it must be ({examples}, classes).")
    return output.reshape(examples, -1)


def rounded_inward(origin: Tensor, exact: Tensor) -> Tensor:
    """`exact` in the dtype of `origin`, rounded towards `origin` so that a move never grows."""
    rounded = exact.to(origin.dtype)
    beyond = (rounded.double() - origin.double()).abs() > (exact - origin.double()).abs()
    return torch.where(beyond, torch.nextafter(rounded, origin), rounded)


def device_of(model: nn.Module, default: torch.device | None = None) -> torch.device:
    tensor = next(model.parameters(), next(model.buffers(), None))
    return (default or torch.device("cpu")) if tensor is None else tensor.device


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Run in eval mode, then give every module its own mode back, a frozen BatchNorm included."""
    training = [module for module in model.modules() if module.training]
    # A module with a `train` of its own may do more than set the flag. The others are spared `Module.__setattr__`,
    # which would cost a table's training step a tenth of its time.
    special = [module for module in training if type(module).train is not nn.Module.train]
    resting = [module for module in model.modules() if not module.training] if special else []
    try:
        for module in special:
            module.eval()
        for module in training:
            module.__dict__["training"] = False
        yield
    finally:
        for module in special:
            module.train()
        for module in training:
            module.__dict__["training"] = True
        for module in resting:
            module.__dict__["training"] = False
