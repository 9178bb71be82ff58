"""The verdicts of a long attack, saved batch by batch, so that it goes on after any kill."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparring.core.batches import Strings
from sparring.core.errors import UsageError
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.verdicts import Verdicts
from sparring.storage.tensors import load_state, save_state

WITH_INPUTS = ("worst", "evasions")


class OtherAnswers(UsageError):
    """The model no longer gives the answers that a journal holds."""


@dataclass(frozen=True)
class Journal:
    """A file for each batch. The folder's name stands for all that the verdicts depend on."""

    folder: Path

    def save(self, number: int, verdicts: Verdicts) -> None:
        parts = {each.name: getattr(verdicts, each.name) for each in fields(Verdicts)}
        save_state(self._path(number), parts | {name: _packed(parts[name]) for name in WITH_INPUTS})

    def load(self, number: int) -> Verdicts | None:
        """None for a batch that is still to do, as one is whose file is damaged."""
        try:
            parts = load_state(self._path(number))
            parts["attacks"] = tuple(parts["attacks"])
            parts.update({name: _unpacked(parts[name]) for name in WITH_INPUTS})
            return Verdicts(**parts)
        except (UsageError, KeyError, TypeError):
            return None

    def __iter__(self) -> Iterator[Verdicts]:
        """Every batch of a finished attack, one at a time."""
        number = 0
        while self._path(number).exists():
            verdicts = self.load(number)
            if verdicts is None:
                raise OSError(f"{self._path(number)} cannot be read back")
            yield verdicts
            number += 1

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.safetensors"


def _packed(inputs: Inputs | None) -> dict[str, Any] | None:
    """Texts go among the tensors, as a file's header has room for few."""
    if inputs is None:
        return None
    return {name: part if isinstance(part, Tensor) else {"json": _as_bytes(part)} for name, part in inputs.items()}


def _as_bytes(texts: Strings) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(texts).encode()), dtype=torch.uint8)


def _unpacked(stored: dict[str, Any] | None) -> Inputs | None:
    if stored is None:
        return None
    return {name: part if isinstance(part, Tensor) else _as_texts(part["json"]) for name, part in stored.items()}


def _as_texts(content: Tensor) -> Strings:
    return Strings(each if isinstance(each, str) else tuple(each) for each in json.loads(content.numpy().tobytes()))
