"""What a run remembers about single examples: which ones an attack has broken, and which ones it trained on."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.verdicts import Verdicts, check_consistent
from sparring.storage.tensors import load_state, save_state

VERDICTS = "verdicts.safetensors"
SEEN = "seen.safetensors"


class VerdictBook:
    """Each test example's worst outcome under every attack so far, for each model and question."""

    def __init__(self, pages: dict[str, dict[str, Tensor]] | None = None) -> None:
        self.pages = pages or {}

    @classmethod
    def of(cls, folder: Path) -> "VerdictBook":
        return cls(load_state(folder / VERDICTS) if (folder / VERDICTS).exists() else None)

    def save(self, folder: Path) -> None:
        save_state(folder / VERDICTS, self.pages)

    def merged(self, verdicts: Verdicts, question: Any, rows: Tensor, size: int) -> Verdicts:
        """The verdicts with what earlier attacks found, and the book with what these did.

        Args:
            question: everything that a verdict depends on: the weights, the threat and the whole test set.
            rows: the examples' places in that set, which has `size` of them.
        """
        page = self.pages.setdefault(
            hashlib.blake2b(repr(question).encode(), digest_size=8).hexdigest(),
            {
                "broken": torch.zeros(size, dtype=torch.bool),
                "attacked": torch.full((size,), -1),  # The predicted class at the worst input; -1 if never tested.
                "lead": torch.full((size,), torch.nan),
                "proved": torch.zeros(size, dtype=torch.bool),
            },
        )
        broken, lead = page["broken"][rows], page["lead"][rows]
        attacked = torch.where(broken & verdicts.robust, page["attacked"][rows], verdicts.attacked)
        worst = torch.where(verdicts.labels == 1, lead.fmin(verdicts.lead[:, 1]), lead.fmax(verdicts.lead[:, 1]))
        robust = verdicts.robust & ~broken
        page["broken"][rows], page["attacked"][rows], page["lead"][rows] = ~robust, attacked, worst
        page["proved"][rows] |= verdicts.proved
        check_consistent(robust, page["proved"][rows])
        lead = torch.stack([verdicts.lead[:, 0], worst], 1)
        return replace(verdicts, robust=robust, attacked=attacked, lead=lead)


def digests_of_splits(splits: Iterable[Examples]) -> np.ndarray:
    return np.unique(np.concatenate([split.digests() for split in splits]))


def save_seen(folder: Path, digests: np.ndarray) -> None:
    save_state(folder / SEEN, {"digests": torch.from_numpy(digests.astype(np.int64))})


def load_seen(folder: Path) -> np.ndarray | None:
    return load_state(folder / SEEN)["digests"].numpy() if (folder / SEEN).exists() else None
