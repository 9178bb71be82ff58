"""How a data set is cut into batches. The cut depends on no clock and on no number of processes, so no figure does."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.examples import Examples

MOST_BATCHES = 50  # A large data set gets larger batches than `Pace.most`, as each has a fixed cost.


@dataclass(frozen=True, kw_only=True)
class Pace:
    """For a long attack, which reports its progress and saves its work after each batch.

    Attributes:
        first: the attacked examples in the first batch. Each further one has twice as many, up to `most`.
        attacked: the only class that is attacked, if there is one.
        pads: whether a batch costs as much as if each example were as long as its longest.
    """

    first: int
    most: int
    attacked: int | None = None
    pads: bool = False


@dataclass(frozen=True)
class Portion:
    """The rows of one batch, and how many of them are attacked."""

    rows: Tensor
    attacked: int


def portions(examples: Examples, batch_size: int, pace: Pace | None) -> list[Portion]:
    if pace is None:
        return [
            Portion(rows, len(rows)) for rows in _by_length(examples, torch.arange(len(examples))).split(batch_size)
        ]
    is_attacked = torch.ones(len(examples), dtype=torch.bool)
    if pace.attacked is not None:
        is_attacked = examples.labels == pace.attacked
    count = int(is_attacked.sum())
    if count <= pace.first:
        whole = portions(examples, batch_size, None)
        return [Portion(each.rows, int(is_attacked[each.rows].sum())) for each in whole]
    sizes = _sizes(count, pace.first, min(batch_size, max(pace.most, count // MOST_BATCHES)))
    attacked = _at_random(examples, is_attacked.nonzero()[:, 0], sizes, pace.pads)
    others = _by_length(examples, (~is_attacked).nonzero()[:, 0]).split(batch_size)
    return [*(Portion(rows, len(rows)) for rows in attacked), *(Portion(rows, 0) for rows in others if len(rows))]


def _by_length(examples: Examples, rows: Tensor) -> Tensor:
    return rows if examples.lengths is None else rows[examples.lengths[rows].argsort(stable=True)]


def _sizes(count: int, first: int, most: int) -> list[int]:
    sizes: list[int] = []
    size = min(first, most)
    while count > 0:
        is_last = count <= min(most, size + size // 2)  # A few left over are not worth a batch.
        sizes.append(count if is_last else size)
        count -= sizes[-1]
        size = min(2 * size, most)
    return sizes


def _at_random(examples: Examples, rows: Tensor, sizes: list[int], pads: bool) -> list[Tensor]:
    """So that the batches so far say how long the rest will take, though the data be sorted by class or by length."""
    generator = torch.Generator().manual_seed(0)
    if examples.lengths is None or not pads:
        return [each.sort().values for each in rows[torch.randperm(len(rows), generator=generator)].split(sizes)]
    turns = torch.randperm(len(sizes), generator=generator).tolist()
    shortest_first = _by_length(examples, rows).split([sizes[turn] for turn in turns])
    return [shortest_first[turns.index(turn)] for turn in range(len(sizes))]
