"""The geometry of a threat model: how to sample, step and project in one norm's ball, cut to a domain."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

Norm = Literal["linf", "l2", "l1"]
ORDERS: dict[str, float] = {"linf": math.inf, "l2": 2, "l1": 1}
TINY = 1e-30
BISECTIONS = 12


def per_example(value: Tensor | float, like: Tensor) -> Tensor | float:
    """Shape one value per example so that it broadcasts against `like`."""
    if not isinstance(value, Tensor):
        return float(value)
    return value.to(like.device, torch.float32).reshape(-1, *[1] * (like.ndim - 1))


def where_example(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where`, with one condition per example."""
    return torch.where(condition.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)


def total(values: Tensor) -> Tensor:
    """Each example's sum, shaped to broadcast against `values`."""
    return values.sum(tuple(range(1, values.ndim)), keepdim=True) if values.ndim > 1 else values


def unit(values: Tensor) -> Tensor:
    """Each example at Euclidean length one; zero stays zero."""
    if values.ndim > 1:  # The squares of a confident model's gradient underflow unless it is rescaled first.
        values = values / values.abs().amax(tuple(range(1, values.ndim)), keepdim=True).clamp(min=1e-37)
    return values / total(values.square()).sqrt().clamp(min=TINY)


def normal_like(values: Tensor) -> Tensor:
    """Drawn in memory order: on a CPU, `randn_like` is several times slower for a channels-last tensor."""
    noise = torch.empty_like(values)
    noise.as_strided((noise.numel(),), (1,)).normal_()
    return noise


class Ball(ABC):
    """The perturbations δ that are within a budget and within a domain. Sizes are in the unit of ε."""

    def __init__(
        self,
        origin: Tensor,
        eps: Tensor | float,
        least: Tensor | float,
        most: Tensor | float,
        mask: Tensor | None,
        scale: Tensor | None,
    ) -> None:
        self.origin = origin
        self.eps = per_example(eps, origin)
        self.least = least
        self.most = most
        self.mask = mask
        self.scale = scale
        # How far one unit of ε moves each element; zero where it may not move.
        self.reach = mask
        if scale is not None:
            self.reach = scale if mask is None else mask * scale

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.origin)

    def snap(self, delta: Tensor) -> Tensor:
        """The valid input that `delta` stands for. Domains with whole numbers round here."""
        return delta

    def _stretch(self, move: Tensor) -> Tensor:
        return move if self.reach is None else move * self.reach

    @abstractmethod
    def gaussian(self, sigma: Tensor | float) -> Tensor:
        """Normal noise whose size in this norm is about `sigma`; not yet projected."""

    @abstractmethod
    def uniform(self) -> Tensor:
        """A uniform draw from the ball; not yet projected."""

    @abstractmethod
    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """The steepest step of length `size`; not yet projected."""

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor:
        """The nearest perturbation that is within budget, mask and bounds."""

    @abstractmethod
    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        """A random search's next try: `delta`, changed where `window` is true; not yet projected."""


class LinfBall(Ball):
    _box: tuple[Tensor, Tensor] | None = None

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self._stretch(normal_like(self.origin).mul_(per_example(sigma, self.origin)))

    def uniform(self) -> Tensor:
        return self._stretch(torch.empty_like(self.origin).uniform_(-1, 1).mul_(self.eps))

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        direction = gradient.sign()  # The sign of NaN is 0.
        if self.scale is not None:  # Masked elements need no care here: their box is a point.
            direction = direction * self.scale
        if isinstance(size, Tensor):
            return delta + direction * per_example(size, delta)
        return delta.add(direction, alpha=size)

    def project(self, delta: Tensor) -> Tensor:
        if self._box is None:
            radius = self._stretch(self.zeros().add_(self.eps))
            self._box = (-radius).clamp_(min=self.least), radius.clamp(max=self.most)
        return delta.clamp(*self._box)

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        return torch.where(window, self._stretch(signs * self.eps), delta)


class L2Ball(Ball):
    @property
    def _has_bounds(self) -> bool:
        return isinstance(self.least, Tensor) or isinstance(self.most, Tensor)

    def _masked(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values * self.mask

    def _free(self) -> Tensor:
        """How many elements of each example may move."""
        return total(self._masked(torch.ones_like(self.origin))).clamp(min=1)

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self._stretch(normal_like(self.origin) * per_example(sigma, self.origin) / self._free().sqrt())

    def uniform(self) -> Tensor:
        free = self._free()
        radius = self.eps * torch.rand_like(free) ** (1 / free)
        return self._stretch(unit(self._masked(normal_like(self.origin))) * radius)

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        slope = self._stretch(gradient.nan_to_num(0.0, 1e30, -1e30))
        if not self._has_bounds:
            return delta + self._stretch(unit(slope)) * per_example(size, delta)
        # An element that presses against its bound cannot move, and must not use up the step.
        blocked = ((delta >= self.most) & (slope > 0)) | ((delta <= self.least) & (slope < 0))
        pressed = slope.masked_fill(blocked, 0)
        length = total(unit(slope) * unit(pressed)).clamp(min=1e-3)
        return delta + self._stretch(unit(slope)) * per_example(size, delta) / length

    def project(self, delta: Tensor) -> Tensor:
        # The nearest point of a ball within a box is clip(t·δ) for the largest t ≤ 1 that fits. Its squared length is
        # concave in t², so Newton's method from below closes in on t without ever leaving the ball.
        delta = self._masked(delta)
        scale = 1.0 if self.scale is None else self.scale
        squares = (delta / scale).square()
        factor = (self.eps / total(squares).sqrt().clamp(min=TINY)).clamp(max=1)
        if not self._has_bounds:
            return delta * factor
        room = (self.zeros() + torch.where(delta > 0, self.most, self.least)) / scale
        limits = room.square()
        for _ in range(4):
            inside = squares * factor.square() < limits
            left = (self.eps**2 - total(limits.masked_fill(inside, 0))).clamp(min=0)
            grown = (left / total(squares * inside).clamp(min=TINY)).sqrt().clamp(max=1)
            factor = torch.maximum(factor, grown)
        return (delta * factor).clamp(min=self.least).clamp(max=self.most)

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        size = math.exp(-3 * torch.rand(()).item())  # From coarse to fine, as no one size suits a whole search.
        return delta + self._stretch(unit(self._masked(signs * window))) * self.eps * size


class L1Ball(L2Ball):
    """It takes the steps of L2. They are far longer than `size` in L1, and projection keeps their largest elements."""

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self._stretch(normal_like(self.origin) * per_example(sigma, self.origin) / self._free())

    def uniform(self) -> Tensor:
        """A sparse point of the surface. A uniform draw would spread ε so thin that it hardly left the origin."""
        return self._at_length(self._sparse_noise(), self.eps)

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        # Bounds spread a large ε over many elements, so the ball's Euclidean radius is only √(ε · their span).
        share = (2 * self._mean_span / (self.eps + TINY)).sqrt().clamp(max=1)
        return super().ascend(delta, gradient, (share * per_example(size, delta)).flatten())

    @cached_property
    def _mean_span(self) -> Tensor:
        span = (self.zeros() + self.most - self.least) / (1.0 if self.scale is None else self.scale)
        return total(span) / span[0].numel()

    def _sparse_noise(self) -> Tensor:
        """A high power leaves a few elements that dwarf the rest."""
        noise = normal_like(self.origin)
        return noise.square().square_().square_().mul_(noise)

    def _at_length(self, direction: Tensor, length: Tensor | float) -> Tensor:
        direction = self._masked(direction)
        return self._stretch(direction * (length / total(direction.abs()).clamp(min=TINY)))

    def project(self, delta: Tensor) -> Tensor:
        # Every size falls by one amount, the least that fits, and is then cut to its bound (Croce and Hein, 2021).
        delta = self._masked(delta.detach())
        sizes = delta.abs()
        room = torch.where(delta > 0, self.most, -self.least)
        if self.scale is not None:
            sizes = sizes / self.scale
            room = room / self.scale
        shrunk = (sizes - self._least_fall(sizes, room)).clamp_(min=0).minimum(room)
        fitting = shrunk.mul_((self.eps / total(shrunk).clamp(min=TINY)).clamp(max=1)).copysign_(delta)
        return fitting if self.scale is None else fitting * self.scale

    def _least_fall(self, sizes: Tensor, room: Tensor) -> Tensor:
        """By bisection, and then along a straight line. `project` takes up the little that this misses by."""
        least_lost = sizes - room
        to_lose = total(sizes) - self.eps
        lost = torch.empty_like(sizes)

        def shortfall(fall: Tensor) -> Tensor:
            return to_lose - total(torch.clamp(fall.expand_as(sizes), least_lost, sizes, out=lost))

        width = sizes.amax(tuple(range(1, sizes.ndim)), keepdim=True) if sizes.ndim > 1 else sizes
        low = torch.zeros_like(width)
        for _ in range(BISECTIONS):
            width = width / 2
            low = low + width * (shortfall(low + width) > 0)
        at_low = shortfall(low)
        return low + width * (at_low / (at_low - shortfall(low + width)).clamp(min=TINY)).clamp(0, 1)

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        size = math.exp(-4 * torch.rand(()).item())
        return delta + self._at_length(self._sparse_noise().abs_() * signs * window, self.eps * size)


BALLS: dict[str, type[Ball]] = {"linf": LinfBall, "l2": L2Ball, "l1": L1Ball}
