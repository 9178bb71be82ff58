"""Muon (Jordan et al., 2024): momentum whose step for each weight matrix is made nearly orthogonal.

A plain gradient is dominated by a few directions. Orthogonalising it moves a layer equally in all of them, so a network
learns in far fewer steps.
"""

import math

import torch
from torch import Tensor, nn

MOMENTUM = 0.8
NEWTON_SCHULZ_STEPS = 4
# The odd polynomial a·s + b·s³ + c·s⁵ that each of those steps applies to the singular values.
A = 3.4445
B = -4.775
C = 2.0315
TINY = 1e-12


def hidden_matrices(model: nn.Module) -> list[Tensor]:
    """The weights that Muon trains: those of convolutions and linear layers, without the first layer and the last.

    A matrix of zeros is left out too, as a step in proportion to its norm would never move it.
    """
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    hidden = {id(layer.weight) for layer in layers[1:-1]}
    return [weight for weight in model.parameters() if id(weight) in hidden and weight.any()]


def orthogonalised(matrix: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton–Schulz steps in `dtype`."""
    if matrix.shape[0] > matrix.shape[1]:  # The Gram matrix below is then the smaller of the two.
        return orthogonalised(matrix.T, dtype).T
    current = (matrix / matrix.norm().clamp(min=TINY)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = current @ current.T
        polynomial = torch.addmm(gram, gram, gram, beta=B, alpha=C)
        current = torch.addmm(current, polynomial, current, beta=A)
    return current.to(matrix.dtype)


class Muon:
    """Moves each matrix by about `lr` times its norm, and then restores that norm.

    Before BatchNorm a matrix's norm changes nothing but the effect of later steps, so holding it takes the place of
    weight decay. A filter bank is a matrix of its outputs by everything else.
    """

    def __init__(self, weights: list[Tensor], *, bf16: bool) -> None:
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        self.momentum = {weight: torch.zeros_like(weight) for weight in weights}

    @torch.no_grad()
    def step(self, lr: float, sound: Tensor, divisor: Tensor | None = None) -> None:
        """Nothing changes unless `sound` is true. Gradients are divided by `divisor`, which clips them."""
        for weight, momentum in self.momentum.items():
            if weight.grad is None:
                continue
            gradient = weight.grad if divisor is None else weight.grad / divisor
            gathered = gradient.add(momentum, alpha=MOMENTUM)
            moved = self._moved(weight, gradient.add(gathered, alpha=MOMENTUM), lr)  # Nesterov's look ahead.
            momentum.copy_(torch.where(sound, gathered, momentum))
            weight.copy_(torch.where(sound, moved, weight))

    def _moved(self, weight: Tensor, slope: Tensor, lr: float) -> Tensor:
        direction = orthogonalised(slope.flatten(1), self.dtype)
        norm = weight.norm()
        moved = weight - direction.reshape(weight.shape) * (lr * norm / math.sqrt(min(direction.shape)))
        return moved * (norm / moved.norm().clamp(min=TINY))
