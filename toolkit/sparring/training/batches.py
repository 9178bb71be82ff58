"""Which examples each step takes: a function of the seed and the epoch."""

import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.runtime.seeds import derive

# Sorting by length within this many batches removes nearly all padding, and leaves each batch's members random.
BATCHES_SORTED_TOGETHER = 50


def batch_sizes(count: int, size: int, least: int) -> list[int]:
    """Every example is used. A remainder below `least` joins the last batch, as BatchNorm cannot train on one."""
    sizes = [size] * (count // size)
    remainder = count % size
    if remainder >= least or not sizes:
        return [*sizes, remainder]
    return [*sizes[:-1], size + remainder]


def shuffled_batches(examples: Examples, sizes: list[int], seed: int, epoch: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(derive(seed, "order", epoch))
    order = torch.randperm(len(examples), generator=generator)
    if (lengths := examples.lengths) is None:
        return list(order.split(sizes))
    groups = order.split(sizes[0] * BATCHES_SORTED_TOGETHER)
    batches = torch.cat([group[lengths[group].argsort(stable=True)] for group in groups]).split(sizes)
    return [batches[position] for position in torch.randperm(len(batches), generator=generator).tolist()]
