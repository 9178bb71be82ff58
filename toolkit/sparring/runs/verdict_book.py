"""Which test examples any attack on a run's models has broken so far."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sparring.evaluation.verdicts import Verdicts, check_consistent
from sparring.storage.run_files import VERDICTS
from sparring.storage.tensors import load_state, save_state


class PageKey(NamedTuple):
    """Everything that a verdict depends on.

    Attributes:
        model: a checksum of what it has learned.
        threat: its identity, as JSON.
        test_set: the checksum of the whole set.
    """

    model: str
    eps: float
    norm: str
    threat: str
    test_set: str
    threshold: float | None

    @property
    def name(self) -> str:
        return hashlib.blake2b(repr(tuple(self)).encode(), digest_size=8).hexdigest()


class VerdictBook:
    """Each test example's worst outcome under every attack so far, on a page for each model and question."""

    def __init__(self, pages: dict[str, dict[str, Tensor]] | None = None) -> None:
        self.pages = pages or {}

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls(load_state(folder / VERDICTS) if (folder / VERDICTS).exists() else None)

    def save(self, folder: Path) -> None:
        save_state(folder / VERDICTS, self.pages, repeatable=True)

    def merged(self, verdicts: Verdicts, key: PageKey, rows: Tensor, size: int) -> Verdicts:
        """The verdicts with what earlier attacks found, and the book with what these did.

        Args:
            rows: the examples' places in the whole test set, which has `size` of them.
        """
        page = self.pages.setdefault(key.name, _blank_page(size))
        broken_earlier = page["broken"][rows]
        robust = verdicts.robust & ~broken_earlier
        attacked = torch.where(broken_earlier & verdicts.robust, page["attacked"][rows], verdicts.attacked)
        clean_lead, attacked_lead = verdicts.lead.T
        earlier_lead = page["lead"][rows]
        worst_lead = torch.where(
            verdicts.labels == 1, earlier_lead.fmin(attacked_lead), earlier_lead.fmax(attacked_lead)
        )
        page["broken"][rows] = ~robust
        page["attacked"][rows] = attacked
        page["lead"][rows] = worst_lead
        page["proved"][rows] |= verdicts.proved
        check_consistent(robust, page["proved"][rows])
        chances = verdicts.chances.clone()
        chances[broken_earlier & verdicts.robust, 1] = torch.nan  # The input that broke it is not at hand.
        lead = torch.stack([clean_lead, worst_lead], 1)
        return replace(verdicts, robust=robust, attacked=attacked, lead=lead, chances=chances)

    def broken(self, key: PageKey, rows: Tensor) -> Tensor:
        """Marks those of the rows that are wrong, or that an earlier attack broke."""
        page = self.pages.get(key.name)
        return torch.zeros(len(rows), dtype=torch.bool) if page is None else page["broken"][rows]


def _blank_page(size: int) -> dict[str, Tensor]:
    return {
        "broken": torch.zeros(size, dtype=torch.bool),
        "attacked": torch.full((size,), -1),  # The predicted class at the worst input; -1 if never tested.
        "lead": torch.full((size,), torch.nan),
        "proved": torch.zeros(size, dtype=torch.bool),
    }
