"""What the threats of patches, rotations and shifts share."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from sparring.adversary.adapter import TensorAdapter
from sparring.core.batches import Batch
from sparring.core.moves import Moves
from sparring.evaluation.result import UNITS
from sparring.evaluation.threat import Budget, Threat

MOST_AT_ONCE = 256
VALUES_AT_ONCE = 800_000


def at_once(batch: Batch) -> int:
    """The candidates to score in one call: a batch's worth, or more if the batch is small and so are its images."""
    return max(len(batch), min(MOST_AT_ONCE, VALUES_AT_ONCE // batch.inputs["x"][0].numel()))


@dataclass(frozen=True, eq=False, kw_only=True)
class MoveThreat(Threat):
    """`full` are the moves that the user stated, and `eps` says how large they are here."""

    adapter: TensorAdapter
    full: Moves

    @classmethod
    def of(cls, adapter: TensorAdapter, moves: Moves) -> Self:
        return cls(adapter=adapter, full=moves, eps=moves.eps, norm=moves.norm)

    @property
    def moves(self) -> Moves:
        return self.full.at(self.eps)

    @property
    def budget(self) -> Budget:
        return Budget(self.eps, UNITS[self.norm], is_whole=self.eps % 1 == 0)

    def touches(self, batch: Batch) -> Tensor:
        return self.adapter.domain(batch).movable(self.eps) & (self.moves.eps > 0)
