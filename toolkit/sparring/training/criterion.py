"""Adversarial training in anyone's own loop."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import Bounds, TensorAdapter
from sparring.adversary.balls import BALLS
from sparring.adversary.calling import HALF, unwrapped
from sparring.adversary.checks import (
    as_bounds,
    bounds_for,
    check_budget,
    check_inputs,
    check_labels,
    check_moves,
    class_numbers,
)
from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import Outputs
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.moves import Moves
from sparring.methods.base import Method
from sparring.methods.basic import Standard
from sparring.methods.names import make_method
from sparring.methods.step import Course
from sparring.proofs.smoothing import Smoothing
from sparring.runtime.models import has_bf16_weights
from sparring.runtime.precision import autocast
from sparring.training.movers import check_suited, mover_for
from sparring.training.objective import Objective


class AdversarialLoss:
    """A drop-in for cross-entropy that attacks the batch first.

        criterion = AdversarialLoss(model, method=A3T(), attack=PGD(eps=8 / 255), bounds=(0, 1))
        criterion(x, y).backward()

    The attack runs in eval mode and leaves modes, buffers and gradients alone. The loss uses the model as it is.

    Args:
        model: any module from one tensor to logits; it may be wrapped in DistributedDataParallel.
        method: a `Method`, or the name of one.
        attack: the adversary, which holds ε and the norm. It is an attribute, so ε may follow a schedule.
        bounds: the least and greatest valid input value, each a number or one per channel; or None.
        precision: "auto" takes bf16 where the hardware makes it faster.
        awp: adversarial weight perturbation's γ; 0 is off.
        class_weight: one weight per class for the loss. The mean is over examples, not over their weights.
        graphs: on CUDA, record the attack's passes and replay them. Switch it off for a model whose eval-mode
            forward pass changes from call to call by Python-side state.
        compile: also fuse those passes, and the training pass, with `torch.compile`.
        outputs: whether the model returns "logits" or "probabilities"; "auto" judges by their values.
        rwp: robust weight perturbation's γ, in place of `awp`; 0 is off.
        patch: in place of `attack`, any content in a square with a side of so many pixels. It needs `bounds`.
        rotate: in place of `attack`, the worst of ten rotations by up to so many degrees, with any `shift` in pixels.
        smooth: add Gaussian noise of this standard deviation, as randomised smoothing will. With no `attack`, that is
            all that happens to the batch.

    Attributes:
        progress: the share of training that is done. Set it as you go for Dynamic AT, which otherwise is plain AT.
        lr: the optimiser's learning rate. Set it for LAS-AT's trial update.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        attack: PGD | None = None,
        method: Method | str = "a3t",
        bounds: tuple[Any, Any] | None = None,
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        awp: float = 0.0,
        class_weight: Tensor | None = None,
        graphs: bool = True,
        compile: bool = False,
        outputs: Outputs = "auto",
        rwp: float = 0.0,
        patch: int | None = None,
        rotate: float | None = None,
        shift: float | None = None,
        smooth: float | None = None,
    ) -> None:
        self._bounds = as_bounds(bounds)
        self._moves = Moves.given(patch, rotate, shift)
        self._smoothing = Smoothing(smooth) if smooth else None
        self.method = make_method(method)
        if self._moves is not None:
            require(
                attack is None and not smooth, f"{self._moves.flags} takes the place of attack and smooth. Drop one."
            )
            check_moves(self._moves, self._bounds)
            check_suited(self.method, self._moves)
            attack = mover_for(self._moves, PGD.steps)
        elif attack is None and smooth:
            self.method = Standard()
            attack = PGD(0.0, norm="l2")
        else:
            attack = _checked(attack, self._bounds)
        require(
            not any(weight.requires_grad and weight.dtype in HALF for weight in model.parameters()),
            "The weights being trained are in half precision, which loses small updates: call model.float() first. "
            "Frozen weights may stay in bf16.",
        )
        self.attack = attack
        inner, parallel = unwrapped(model)
        self._adapter = TensorAdapter(model if parallel is None else inner, None, outputs)
        self._learner = self._adapter if parallel is None else TensorAdapter(model, None)
        self._make: Callable[[], Objective] = lambda: Objective(
            self._adapter,
            precision=precision,
            awp=awp,
            rwp=rwp,
            class_weight=class_weight,
            graphs=graphs,
            compile=compile,
            learner=self._learner,
            parallel=parallel,
            share=None if parallel is None else gather_everywhere,
        )
        self._objective = self._make()
        self._device: torch.device | None = None
        self.progress = Course.progress
        self.lr = Course.lr

    def __call__(self, x: Tensor, y: Tensor, index: Tensor | None = None) -> Tensor:
        """The batch's loss.

        Args:
            x: inputs, [examples, ...].
            y: class numbers, [examples]; or class probabilities, [examples, classes], as CutMix gives.
            index: each example's position in the data set. A3T+, CAT, IAAT and MMA need it.
        """
        mixture = y if y.ndim == 2 and y.shape[1] > 1 and y.is_floating_point() else None
        labels = class_numbers(y, len(x)) if mixture is None else mixture.argmax(1)
        if x.device != self._device:
            self._settle(x, labels)
        if index is not None:
            index = torch.as_tensor(index)
            require(index.shape == labels.shape, f"index has shape {tuple(index.shape)}; give one per example.")
            self._objective.radii.reserve(int(index.max()) + 1, x.device)
            index = index.to(x.device, torch.long, non_blocking=x.is_cuda)
        self._objective.course.progress = self.progress
        self._objective.course.lr = self.lr
        if self._smoothing is not None:
            x = self._smoothing.noisy(x)
        return self._objective(Batch({"x": x}, labels, index, mixture), self.method, self.attack)

    def _settle(self, x: Tensor, labels: Tensor) -> None:
        """Check the first batch, and suit the objective to its device. Checking every batch would stall a GPU."""
        check_inputs(x, self._bounds)
        if self._moves is not None:
            self._moves.check_fits(x.shape[1:])
        self._adapter.bounds = bounds_for(self._bounds, x)
        with autograd_on(), autocast(x.device, has_bf16_weights(self._adapter)):
            classes = self._adapter.inspect(x, int(labels.max()) + 1)
        check_labels(labels, classes)
        for doubt in self._adapter.doubts:
            warnings.warn(doubt, stacklevel=3)
        for finding in ("channels_last", "read", "bounds"):
            setattr(self._learner, finding, getattr(self._adapter, finding))
        before = self._objective
        self._objective = self._make()
        self._device = x.device
        self._objective.radii = before.radii
        self._objective.course = before.course

    @property
    def radii(self) -> Tensor:
        """Each example's radius by data set index, in the unit of ε; NaN where it has none yet."""
        table = self._objective.radii
        return torch.where(table.visits > 0, table.values * self.attack.eps, torch.nan)

    def state_dict(self) -> dict[str, Tensor]:
        """The per-example radii and the method's memory, to save beside the model and the optimiser."""
        return self._objective.radii.state_dict() | memory_entries(self._objective.course)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._objective.radii.load_state_dict(state)
        restore_memory(self._objective.course, state)


def _checked(attack: PGD | None, bounds: Bounds | None) -> PGD:
    if not isinstance(attack, PGD):
        raise UsageError(f"attack must be a PGD or FGSM, such as PGD(eps=8 / 255), not {attack!r}.")
    require(
        torch.as_tensor(attack.eps).ndim <= 1,
        "The attack's eps is one number, or one per example. For a budget per channel, move the normalisation "
        "into the model, and give eps in pixel values.",
    )
    check_budget(float(torch.as_tensor(attack.eps).max()), attack.norm, bounds, norms=BALLS)
    return attack


def memory_entries(course: Course) -> dict[str, Tensor]:
    return {f"memory.{name}": value for name, value in course.state_dict().items()}


def restore_memory(course: Course, state: dict[str, Tensor]) -> None:
    course.load_state_dict({key.removeprefix("memory."): state[key] for key in state if key.startswith("memory.")})


def gather_everywhere(value: Any) -> list[Any]:
    """Every process's value, in a job that the user has set up."""
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
