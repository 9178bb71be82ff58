"""How far evasions can be taken back along a path to the clean input, before the model is right again."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.evaluation.classifier import Inputs
from sparring.evaluation.threat import Judge

Path = Callable[[Tensor, Tensor], Inputs]
"""Maps places in a batch, and shares of the way from 0 (clean) to 1 (the evasion), to inputs."""


def least_shares(path: Path, judge: Judge, count: int, *, tries: int, rounds: int) -> Inputs:
    """The first evasion on each path. Each round asks about `tries` even steps of what is left, in one call."""
    everyone = torch.arange(count)
    low = torch.zeros(count, dtype=torch.float64)
    high = torch.ones(count, dtype=torch.float64)
    steps = torch.linspace(0, 1, tries + 2, dtype=torch.float64)
    places = everyone.repeat_interleave(tries)
    for _ in range(rounds):
        shares = torch.lerp(low[:, None], high[:, None], steps)
        fools = judge(places, path(places, shares[:, 1:-1].flatten())).view(count, tries) > 0
        failures = (~fools).long().cumprod(1).sum(1)  # Before the first evasion.
        low = shares[everyone, failures]
        high = shares[everyone, failures + 1]
    return path(everyone, high)
