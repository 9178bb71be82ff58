"""What a modality is: a batch, its domain, and a forward pass that takes δ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sparring.adversary.domain import Domain
from sparring.calling import Reader
from sparring.outputs import FEW, MANY, Outputs, logits_reader, misplaced_logits, plain_logits

Bound = Tensor | float
Bounds = tuple[Bound, Bound]
"""The least and greatest valid input value: numbers, or tensors that broadcast to one example."""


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

    def __init__(self, model: nn.Module, bounds: Bounds | None, outputs: Outputs = "auto") -> None:
        super().__init__(model)
        self.bounds, self.outputs = bounds, outputs
        self.scale: Tensor | None = None  # Each element's share of ε, where channels have budgets of their own.
        self.doubts: list[str] = []  # About what the model's output means.
        self.dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), torch.float32)
        self.channels_last = False
        self.read: Reader = plain_logits

    def domain(self, batch: Batch) -> Domain:
        lower, upper = self.bounds or (None, None)
        return Domain(self._laid_out(batch.inputs["x"]), lower=lower, upper=upper, scale=self.scale)

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        x = self._laid_out(batch.inputs["x"])
        return self._logits(x if delta is None else x + delta)

    def confirm(self, batch: Batch, delta: Tensor, eps: float) -> Tensor:
        return self._logits(self._laid_out(self.perturbed(batch.inputs["x"], delta)))

    def perturbed(self, x: Tensor, delta: Tensor) -> Tensor:
        """x + δ in the dtype of x, with no rounding past the budget or the bounds."""
        home = torch.device("cpu") if x.is_mps else x.device  # Apple's GPUs have no float64.
        exact = x.to(home).double() + delta.to(home)
        if self.bounds:
            lower, upper = (torch.as_tensor(bound, dtype=torch.float64, device=home) for bound in self.bounds)
            exact = exact.clamp(lower.minimum(x.to(home)), upper.maximum(x.to(home)))
        return rounded_inward(x.to(home), exact).to(x.device)

    def inspect(self, x: Tensor, least_classes: int = 2) -> int:
        """Try a few inputs, to learn what the model returns and which layout it takes. Returns its class count."""
        x = x[:MANY].detach().to(self.dtype, copy=True)
        with eval_mode(self), torch.enable_grad():
            self.read, doubt = logits_reader(self.model, x, self.outputs)
            x = x[:FEW]
            misplaced = misplaced_logits(self.model, x, least_classes) if self.outputs == "auto" else None
            self.doubts = [text for text in (doubt, misplaced) if text]
            classes = self.read(self.model, x).shape[1]
            if x.ndim == 4 and any(isinstance(module, nn.Conv2d) for module in self.model.modules()):
                try:
                    self.read(self.model, x.clone(memory_format=torch.channels_last))
                    self.channels_last = True
                except RuntimeError:  # Models that flatten with `view` only take the default layout.
                    self.channels_last = False
        return classes

    def _laid_out(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last) if self.channels_last else x

    def _logits(self, x: Tensor) -> Tensor:
        return self.read(self.model, x.to(self.dtype))


def rounded_inward(origin: Tensor, exact: Tensor) -> Tensor:
    """`exact` in the dtype of `origin`, rounded towards `origin` so that a move never grows."""
    rounded = exact.to(origin.dtype)
    beyond = (rounded.double() - origin.double()).abs() > (exact - origin.double()).abs()
    return torch.where(beyond, torch.nextafter(rounded, origin), rounded)


def device_of(model: nn.Module, default: torch.device | None = None) -> torch.device:
    tensor = next(model.parameters(), next(model.buffers(), None))
    return (default or torch.device("cpu")) if tensor is None else tensor.device


def has_bf16_weights(model: nn.Module) -> bool:
    """As a frozen base under fp32 adapters has. The two kinds only work together under autocast."""
    return any(weight.dtype == torch.bfloat16 for weight in model.parameters())


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Run in eval mode, then give every module its own mode back, a frozen BatchNorm included."""
    modules = list(model.modules())
    training = [module for module in modules if module.training]
    # A module with a `train` of its own may do more than set the flag.
    special = [module for module in training if type(module).train is not nn.Module.train]
    # cuDNN's recurrent layers have no backward pass in eval mode. Train mode with no dropout computes the same.
    recurrent = {module: module.dropout for module in modules if isinstance(module, nn.RNNBase)}
    resting = [module for module in modules if not module.training] if special or recurrent else []
    try:
        for module in special:
            module.eval()
        _set_flags(training, False)
        for layer in recurrent:
            layer.training, layer.dropout = True, 0.0
        yield
    finally:
        for layer, dropout in recurrent.items():
            layer.dropout = dropout
        for module in special:
            module.train()
        _set_flags(training, True)
        _set_flags(resting, False)


def _set_flags(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        if "training" in module.__dict__:  # `Module.__setattr__` would cost a table's step a tenth of its time.
            module.__dict__["training"] = training
        else:  # TorchScript keeps the flag elsewhere.
            module.training = training
