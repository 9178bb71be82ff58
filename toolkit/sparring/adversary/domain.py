"""Where a batch starts, and which parts of it may move how far."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sparring.adversary.balls import BALLS, Ball, Norm
from sparring.core.errors import require


@dataclass(frozen=True)
class Choices:
    """Perturbations that cover every choice of the discrete parts of some inputs."""

    chunks: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    """Yields (the example of each perturbation, the perturbations), a few thousand at a time."""
    count: int
    room: int
    """The greatest count that the domain would list at once."""
    complete: bool
    """The inputs have no other parts that move, so these are all that the threat allows."""


@dataclass(frozen=True, eq=False)
class Domain:
    """The inputs that an adversary may reach, whatever its budget.

    Args:
        origin: the clean inputs, [examples, ...]. δ has this shape and is always float32.
        mask: nonzero where an element may move. It broadcasts to `origin`, as do the three below.
        lower: the least value of origin + δ. An element that starts below it may only rise.
        upper: the greatest value of origin + δ. An element that starts above it may only fall.
        scale: positive per-element units. The budget applies to δ / scale.
    """

    origin: Tensor
    _: KW_ONLY
    mask: Tensor | None = None
    lower: Tensor | float | None = None
    upper: Tensor | float | None = None
    scale: Tensor | None = None

    @property
    def continuous(self) -> bool:
        """False if some moves are discrete, so that a search may beat gradients on a perfectly sound model."""
        return True

    def ball(self, eps: Tensor | float, norm: Norm) -> Ball:
        """The perturbations within `eps`, which is a number or one value per example."""
        require(norm in BALLS, f"The threat {norm!r} has no ball to step in. Leave the search to `step.maximise`.")
        origin = self.origin.detach().float()
        least = -torch.inf if self.lower is None else (self.lower - origin).clamp(max=0)
        most = torch.inf if self.upper is None else (self.upper - origin).clamp(min=0)
        mask = None if self.mask is None else (self.mask != 0).to(origin)
        return BALLS[norm](origin, eps, least, most, mask, self.scale)

    def choices(self, eps: float, norm: Norm, best: Tensor, gradient: Tensor) -> Choices | None:
        """None if there are too many. The parts that move continuously follow `best` and its `gradient`."""
        return None

    def select(self, rows: Tensor) -> Self:
        """The domain of some examples."""

        def pick(value: Tensor | float | None) -> Tensor | float | None:
            per_example = isinstance(value, Tensor) and value.ndim == self.origin.ndim and len(value) > 1
            return value[rows] if per_example else value  # type: ignore[index]

        parts = {name: pick(getattr(self, name)) for name in ("mask", "lower", "upper", "scale")}
        return replace(self, origin=self.origin[rows], **parts)  # type: ignore[arg-type]

    def movable(self, eps: float) -> Tensor:
        """Whether each example has anything that may move, at a budget above 0."""
        if self.mask is None:
            return torch.ones(len(self.origin), dtype=torch.bool, device=self.origin.device)
        return (self.mask != 0).expand(self.origin.shape).reshape(len(self.origin), -1).any(1)
