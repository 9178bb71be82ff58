"""A task's model: the one in memory, and those that runs have saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.core.errors import UsageError
from sparring.core.examples import checksum
from sparring.core.settings import Settings
from sparring.files.layout import FileLayout
from sparring.runs.networks import own_network
from sparring.runs.onnx_models import Export
from sparring.runs.parts.serving import Draft, Serving
from sparring.storage.tensors import load_state, load_weights
from sparring.training.selection import weights_of

if TYPE_CHECKING:
    import pandas as pd

Learned = TypeVar("Learned")
Weights = dict[str, Tensor]
OwnModel = Any
"""A model that only its owner can make or open, since it is code: a network, or whatever a hardening took. Or None."""


class HeldModel:
    """The model that is measured. By itself, one that stays on the CPU, and that Sparring cannot look into."""

    def to(self, device: torch.device) -> None:
        """Move it, if it can run there."""

    def checksum(self) -> str:
        """Of what it has learned, as far as that can be read."""
        return ""


@dataclass(frozen=True)
class HeldNetwork(HeldModel):
    """A network that was trained elsewhere."""

    network: nn.Module

    def to(self, device: torch.device) -> None:
        self.network.to(device)

    def checksum(self) -> str:
        return checksum(part for part in self.network.state_dict().values() if isinstance(part, Tensor))


class TrainedModel(HeldModel, ABC, Generic[Learned]):
    """A model that a run trains. What it has learned can be taken out, and put back."""

    @abstractmethod
    def learned(self) -> Learned:
        """Further training leaves the result as it is."""

    @abstractmethod
    def use(self, learned: Learned) -> None:
        """The inverse of `learned`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all that prediction needs, except the threshold."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """The inverse of `save`."""


@dataclass(frozen=True)
class TrainedNetwork(TrainedModel[Weights]):
    """A network behind its adapter.

    Attributes:
        write: fills a folder with `model.safetensors`, and all else that prediction needs.
        read: the inverse, where that file does not hold the plain state of `adapter.model`.
    """

    adapter: Adapter
    write: Callable[[Path], None]
    read: Callable[[Path], object] | None = None

    def to(self, device: torch.device) -> None:
        self.adapter.to(device)

    def checksum(self) -> str:
        return checksum(self.adapter.state_dict().values())

    def learned(self) -> Weights:
        return weights_of(self.adapter)

    def use(self, learned: Weights) -> None:
        self.adapter.load_state_dict(learned)

    def save(self, folder: Path) -> None:
        self.write(folder)

    def restore(self, folder: Path) -> None:
        if self.read is None:
            load_weights(self.adapter.model, folder / "model.safetensors")
        else:
            self.read(folder)


class ModelStore(ABC):
    """What can be done with a saved model's folder, with no data at hand.

    `network` is the user's own model, if the run trained or hardened one that it cannot hold.
    """

    def open_own(self, name: str, classes: int) -> OwnModel:
        """The model that the user has just named with --model, which may run its code."""
        return own_network(name, classes)

    @abstractmethod
    def load(self, folder: Path, network: OwnModel) -> Any:
        """What `sparring.load` returns."""

    @abstractmethod
    def predict(self, folder: Path, source: Path, layout: FileLayout, network: OwnModel) -> "pd.DataFrame":
        """A row for each input in `source`, in order, with a `prediction` column."""

    def export(self, folder: Path, network: OwnModel) -> Export:
        raise not_exported(folder)

    def serving(self, folder: Path, network: OwnModel, draft: Draft) -> Serving:
        """Write what a `serve.py` reads into the draft. What cannot be carried is named in a `UsageError`."""
        raise not_served()

    def check(self, folder: Path) -> None:
        """Raise a `UsageError` that names a damaged or missing file."""
        load_state(folder / "model.safetensors")

    def without_downloads(self, settings: Any, folder: Path) -> Settings:
        """Settings that read a run's data as its own did, and fetch no weights."""
        return settings


def not_exported(folder: Path) -> UsageError:
    return UsageError(
        f"This kind of model is not exported to ONNX. The files in {folder} are its library's own, and serve "
        "without Sparring."
    )


def not_served() -> UsageError:
    return UsageError("This kind of model is not exported as a folder. For an ONNX file, give --out model.onnx.")
