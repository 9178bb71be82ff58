"""A patch: any content in one square of an image, anywhere.

Once a square is chosen, its content is an L∞ ball around the middle of the bounds. So every search within a ball
works on it, and what is particular to patches is the choice of the square.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.domain import Domain
from sparring.adversary.gradients import autograd_on, input_gradient
from sparring.adversary.mover import Mover, masked
from sparring.adversary.pgd import LossOfDelta, Worst

HALF = 0.5  # The radius of a square's content, as a share of the span of the bounds.
PLACES_TRIED = 4  # For each image, in training.


def _bound(domain: Domain, bound: Tensor | float | None) -> Tensor:
    assert bound is not None, "A patch needs bounds."
    return torch.as_tensor(bound, dtype=torch.float32, device=domain.origin.device).expand(domain.origin.shape)


def gains(domain: Domain, gradient: Tensor, side: int) -> Tensor:
    """What the best content of each square adds to a linear loss with that gradient, [examples, tops, lefts]."""
    extreme = torch.where(gradient > 0, _bound(domain, domain.upper), _bound(domain, domain.lower))
    by_pixel = (gradient.nan_to_num(0, 0, 0) * (extreme - domain.origin.detach())).sum(1, keepdim=True)
    by_strip = functional.avg_pool2d(by_pixel, (1, side), stride=1)
    return functional.avg_pool2d(by_strip, (side, 1), stride=1)[:, 0] * side**2


class Squares:
    """One square in each of some images of a domain.

    Args:
        rows: the images, which may repeat.
        places: each square's position in a flattened map of `gains`.

    Attributes:
        content: the domain of what the squares hold. All of it lies within `HALF`, in L∞.
    """

    def __init__(self, domain: Domain, side: int, rows: Tensor, places: Tensor) -> None:
        self.shape = domain.origin.shape[1:]
        channels, height, width = self.shape
        lefts = width - side + 1
        offsets = torch.arange(side, device=rows.device)
        channel = torch.arange(channels, device=rows.device).view(1, -1, 1, 1)
        down = (places // lefts).view(-1, 1, 1, 1) + offsets.view(-1, 1)
        across = (places % lefts).view(-1, 1, 1, 1) + offsets
        self._index = (rows.view(-1, 1, 1, 1), channel, down, across)
        self._flat = ((channel * height + down) * width + across).flatten(1)

        lower = self.of(_bound(domain, domain.lower))
        upper = self.of(_bound(domain, domain.upper))
        self.content = Domain((lower + upper) / 2, scale=upper - lower)
        self._to_middle = self.content.origin - self.of(domain.origin.detach())

    def of(self, images: Tensor) -> Tensor:
        """What lies under the squares, in a tensor that is shaped like the domain's origin."""
        return images[self._index]

    def of_each(self, stack: Tensor, layers: Tensor) -> Tensor:
        """The same, where each square has its own layer of a stack of such tensors."""
        return stack[(layers.view(-1, 1, 1, 1), *self._index)]

    def extreme(self, rises: Tensor) -> Tensor:
        """The content that is at its upper bound where `rises` holds, and elsewhere at its lower one."""
        assert self.content.scale is not None
        return torch.where(rises, HALF, -HALF) * self.content.scale

    def delta(self, content: Tensor, some: Tensor | slice = slice(None)) -> Tensor:
        """The change to whole images that puts this content into some of the squares."""
        change = (self._to_middle[some] + content).flatten(1)
        return (
            change.new_zeros(len(change), self.shape.numel()).scatter(1, self._flat[some], change).view(-1, *self.shape)
        )


@dataclass(frozen=True)
class PatchAdversary(Mover):
    """For training: tries a few squares where the gradient promises most, and climbs in the worst (Wu et al., 2020)."""

    def __call__(self, loss_of_delta: LossOfDelta, domain: Domain, *, start: Tensor | None = None) -> Tensor:
        side = self.moves.patch
        if not side:
            return torch.zeros_like(domain.origin, dtype=torch.float32)
        with autograd_on():
            # A divergence from the clean output, as in TRADES, has no gradient at the clean input itself.
            near = domain.ball(1e-3, "linf").uniform().requires_grad_()
            gradient = input_gradient(loss_of_delta(near), near)
            squares = self._worst_squares(loss_of_delta, domain, gradient, side)
            ball = squares.content.ball(HALF, "linf")
            content = squares.extreme(squares.of(gradient) > 0)
            worst = Worst()
            for step in range(self.steps):
                point = content.detach().requires_grad_()
                delta = squares.delta(point)
                losses = loss_of_delta(delta)
                worst.offer(delta, losses)
                content = ball.project(ball.ascend(content, input_gradient(losses, point), 1 / (step + 2)))
            with torch.no_grad():
                delta = squares.delta(content)
                return masked(worst.offer(delta, loss_of_delta(delta)), domain)

    @torch.no_grad()
    def _worst_squares(self, loss_of_delta: LossOfDelta, domain: Domain, gradient: Tensor, side: int) -> Squares:
        """The first place is the most promising, and the others are drawn by their promise."""
        rows = torch.arange(len(gradient), device=gradient.device)
        promise = gains(domain, gradient, side).flatten(1)
        chances = (promise / promise.amax(1, keepdim=True)).nan_to_num(1.0).clamp(min=0.01).square()
        drawn = torch.multinomial(chances, PLACES_TRIED - 1, replacement=True)
        worst = Worst()
        for places in [promise.argmax(1), *drawn.T]:
            squares = Squares(domain, side, rows, places)
            chosen = worst.offer(places, loss_of_delta(squares.delta(squares.extreme(squares.of(gradient) > 0))))
        return Squares(domain, side, rows, chosen)
