"""The processes of a run, as accelerate launched them, and the few things they do together."""

import atexit
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor

from sparring.core.errors import UsageError, require

T = TypeVar("T")

MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
PATIENCE = timedelta(hours=24)  # One process's share of the final attack can outlast another's by hours.


@dataclass(frozen=True)
class Processes:
    """`Processes(device)` is one process on its own, and touches none of accelerate's global state."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def launched(cls, device: str) -> "Processes":
        chosen = pick_device(device)
        expected = int(os.environ.get("WORLD_SIZE", 1))
        if expected == 1 and all(int(os.environ.get(name, 1)) == 1 for name in MPI_SIZES):
            return cls(chosen)  # Accelerate's state is global, and would pin the user's own Accelerator to this device.
        from accelerate import PartialState  # It holds no precision, so it never clashes with a user's Accelerator.

        if chosen.type == "cpu" and not torch.distributed.is_initialized():
            _close_at_exit()
        state = PartialState(cpu=chosen.type == "cpu", timeout=PATIENCE) if "RANK" in os.environ else None
        joined = 1 if state is None else state.num_processes
        if state is None or expected != joined:
            raise UsageError(
                f"WORLD_SIZE is {expected}, but accelerate joined {joined} process(es), so each would train alone. "
                "Launch as docs/runs.md shows."
            )
        return cls(state.device, state.process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def add_up(self, tensors: list[Tensor], *, mean: bool = False) -> None:
        """Replace each tensor by its sum, or mean, over all processes, in one exchange."""
        if self.count == 1 or not tensors:
            return
        from accelerate.utils import reduce

        flat = reduce(torch.cat([tensor.reshape(-1).float() for tensor in tensors]), "sum") / (
            self.count if mean else 1
        )
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        if self.count == 1:
            return [value]
        from accelerate.utils import gather_object

        return gather_object([value])

    def from_main(self, work: Callable[[], T]) -> T:
        """Do `work` on the main process alone. All get its result, or all raise its complaint."""
        if self.count == 1:
            return work()
        from accelerate.utils import broadcast_object_list

        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except (UsageError, OSError) as error:
                outcome = error
        (outcome,) = broadcast_object_list([outcome])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _close_at_exit() -> None:
    """Stop Gloo's threads before Python shuts down: one that frees a tensor then aborts the process.

    Only on the CPU. Closing NCCL is collective, so it could hang a process that fails alone.
    """
    # Its default arguments would keep the group alive if it were imported after joining, as optimisers do.
    importlib.import_module("torch.distributed.nn")

    @atexit.register
    def close() -> None:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def pick_device(name: str) -> torch.device:
    if name == "auto":
        forbidden = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
        name = "cuda" if torch.cuda.is_available() and not forbidden else "cpu"
    require(name == "cpu" or torch.cuda.is_available(), "torch finds no CUDA device here; use --device cpu.")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)
