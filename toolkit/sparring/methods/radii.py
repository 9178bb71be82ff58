"""Per-example radii, keyed by data set index."""

import torch
from torch import Tensor


class Radii:
    """Each training example's radius as a multiple of ε, and how often it has been set.

    This is not a module buffer, which DistributedDataParallel would overwrite with the first process's copy.
    """

    def __init__(self, size: int = 0, device: torch.device | None = None) -> None:
        self.values = torch.zeros(size, device=device)
        self.visits = torch.zeros(size, dtype=torch.long, device=device)

    def reserve(self, size: int, device: torch.device) -> None:
        """Make room for indices below `size`."""
        extra = (0, max(0, size - len(self.values)))
        if extra[1] or self.values.device != device:
            self.values = torch.nn.functional.pad(self.values, extra).to(device)
            self.visits = torch.nn.functional.pad(self.visits, extra).to(device)

    def read(self, index: Tensor, initial: float) -> Tensor:
        return torch.where(self.visits[index] > 0, self.values[index], initial)

    def write(self, index: Tensor, values: Tensor) -> None:
        self.values[index] = values
        self.visits[index] += 1

    def known(self) -> Tensor:
        """The radii of the examples seen so far."""
        return self.values[self.visits > 0]

    def state_dict(self) -> dict[str, Tensor]:
        return {"values": self.values, "visits": self.visits}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.values, self.visits = (state[name].to(self.values.device, copy=True) for name in ("values", "visits"))
