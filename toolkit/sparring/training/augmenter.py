"""What the loop asks of data augmentation, be it fixed or learned."""

from collections.abc import Callable
from typing import Any

from sparring.core.batches import Batch
from sparring.core.exhibits import Exhibit


class Augmenter:
    """Changes each training batch before it is attacked. This base class changes nothing."""

    def __call__(self, batch: Batch) -> Batch:
        return batch

    def start_epoch(self, epoch: int) -> None:
        """Called before an epoch, counted from 0, and again on resuming inside it."""

    def before_step(self, step: int, fresh_batch: Callable[[], Batch]) -> None:
        """A chance to learn, on this process's share of a new random batch. `step` counts within the epoch."""

    def end_epoch(self, epoch: int) -> dict[str, float | None]:
        """Figures for the epoch's line of history."""
        return {}

    def exhibits(self) -> list[Exhibit]:
        """Pictures for the report."""
        return []

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
