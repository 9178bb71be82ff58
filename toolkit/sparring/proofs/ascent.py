"""Adam, for gradients that are worked out by hand, and with a rate for each value."""

import torch
from torch import Tensor

MEMORY = 20  # The steps over which a gradient's size is averaged.


class Ascent:
    def __init__(self, values: Tensor, momentum: float) -> None:
        self.values = values
        self.momentum = momentum
        self.direction = torch.zeros_like(values)
        self.squares = torch.zeros_like(values)
        self.steps = 0

    def step(self, gradient: Tensor, rate: float, scales: Tensor | None = None) -> None:
        """Moves the values in place, and uses the gradient up."""
        self.steps += 1
        self.direction.lerp_(gradient, 1 - self.momentum)
        self.squares.lerp_(gradient.square_(), 1 / min(self.steps, MEMORY))
        direction = self.direction if scales is None else self.direction * scales
        unbiased_rate = rate / (1 - self.momentum**self.steps)
        self.values.addcdiv_(direction, self.squares.sqrt().add_(1e-20), value=unbiased_rate)
