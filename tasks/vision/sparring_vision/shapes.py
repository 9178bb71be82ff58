"""Which images a network takes, where it does not say."""

from collections.abc import Sequence

import torch
from torch import nn

from sparring.adversary.calling import MODEL_ERRORS
from sparring.runtime.models import device_of, eval_mode


@torch.no_grad()
def first_shape_taken(network: nn.Module, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Of these (channels, height, width). If it takes none, the first, with which it will then be refused."""
    with eval_mode(network):
        for shape in shapes:
            try:
                network(torch.full((2, *shape), 0.5, device=device_of(network)))
            except MODEL_ERRORS:
                continue
            return shape
    return shapes[0]
