"""Randomness as a function of position. A step's draws depend on (seed, step, process) alone, so no random state is
ever saved, and a resumed run draws what an undisturbed one would."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive(*position: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(position).encode(), digest_size=7).digest())


def reseed(device: torch.device, *position: object) -> None:
    seed = derive(*position)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ].manual_seed(seed)


@contextmanager
def seeded(device: torch.device, *position: object) -> Iterator[None]:
    """Reseed, and afterwards leave the global random state as it was."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        reseed(device, *position)
        yield
