"""What a modality is: a batch, its domain, and a forward pass that takes δ."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sparring.adversary.calling import Reader
from sparring.adversary.domain import Domain
from sparring.adversary.outputs import FEW, MANY, Outputs, logits_reader, misplaced_logits, plain_logits
from sparring.core.batches import Batch
from sparring.runtime.models import device_of, eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded

Bound = Tensor | float
Bounds = tuple[Bound, Bound]
"""The least and greatest valid input value: numbers, or tensors that broadcast to one example."""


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

    def worst_candidate(
        self, batch: Batch, loss: Callable[[Tensor], Tensor], forward: Callable[[Batch, Tensor], Tensor]
    ) -> Tensor | None:
        """For inputs that no gradient can move, such as real text: the δ to train on, in place of the adversary's."""
        return None

    def confirm(self, batch: Batch, delta: Tensor, eps: float) -> Tensor:
        """The logits that decide a verdict: those of the input as the user would be handed it."""
        return self(batch, delta)


class TensorAdapter(Adapter):
    """For any module that takes one tensor, which a batch holds as `inputs["x"]`."""

    static = True

    def __init__(self, model: nn.Module, bounds: Bounds | None, outputs: Outputs = "auto") -> None:
        super().__init__(model)
        self.bounds = bounds
        self.outputs = outputs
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
            convolves = x.ndim == 4 and any(isinstance(module, nn.Conv2d) for module in self.model.modules())
            self.channels_last = convolves and self._same_in_channels_last(x)
        return classes

    def _same_in_channels_last(self, x: Tensor) -> bool:
        """That layout is faster. But `flatten` is a copy in it, which changes what an in-place step does."""

        def logits_in(layout: torch.memory_format) -> Tensor:
            with full_precision(x.device), seeded(x.device, "layout"):
                return self.read(self.model, x.clone(memory_format=layout)).detach().nan_to_num(0, 0, 0)

        usual = logits_in(torch.contiguous_format)
        try:
            other = logits_in(torch.channels_last)
        except RuntimeError:  # Models that flatten with `view` only take the default layout.
            return False
        rounding = max(1e-4, 8 * torch.finfo(self.dtype).eps)
        return bool((usual - other).abs().max() <= rounding * usual.abs().max())

    def _laid_out(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last) if self.channels_last else x

    def _logits(self, x: Tensor) -> Tensor:
        return self.read(self.model, x.to(self.dtype))


def rounded_inward(origin: Tensor, exact: Tensor) -> Tensor:
    """`exact` in the dtype of `origin`, rounded towards `origin` so that a move never grows."""
    rounded = exact.to(origin.dtype)
    beyond = (rounded.double() - origin.double()).abs() > (exact - origin.double()).abs()
    return torch.where(beyond, torch.nextafter(rounded, origin), rounded)
