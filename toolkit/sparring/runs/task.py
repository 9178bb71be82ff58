"""What a modality supplies to a run: data, a model behind an adapter, and ways to save, load and show them."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, checksum, stratified_split
from sparring.core.settings import Settings
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.subject import Subject
from sparring.files.reading import Readings
from sparring.runs.onnx_models import Export
from sparring.runs.tested import ModelUnderTest, opened
from sparring.storage.tensors import load_state, load_weights
from sparring.training.augmenter import Augmenter
from sparring.training.selection import weights_of

if TYPE_CHECKING:
    import pandas as pd

    from sparring.files.layout import FileLayout
    from sparring.training.checkpointer import Checkpointer

S = TypeVar("S", bound=Settings)
TEST_SHARE = 0.2


class Task(ModelUnderTest[S]):
    """A modality's part in a run.

    The constructor reads and checks all data, and sets `classes`, `tests` and the attributes below. It writes nothing.

    Args:
        saved: a model folder to open in place of a new model. Then only the test data is needed.
        model: the user's own network, if the task takes one.
    """

    adapter: Adapter
    train: Examples
    validation: Examples
    class_weight: Tensor | None = None
    has_epochs = True
    """False for a model without an adapter, which `fit` trains in one go."""
    may_be_trained = False
    """The model came with weights and a head of its own, so its figures before hardening may be worth giving."""

    def __init__(self, settings: S, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        super().__init__(settings)

    def subject(self, adapter: Adapter | None = None) -> Subject:
        """`adapter` is a copy of the task's own, such as a weight average."""
        subject = subject_of(adapter or self.adapter, self.settings.eps, self.settings.norm)
        return replace(subject, ranking=self.ranking).deciding(self.classes, self.positive, self.threshold)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write `model.safetensors`, and all else that prediction needs."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, model: nn.Module | None) -> Any:
        """What `sparring.load` returns."""

    @classmethod
    @abstractmethod
    def predict(cls, folder: Path, source: Path, layout: "FileLayout", model: nn.Module | None) -> "pd.DataFrame":
        """A row for each input in `source`, in order, with a `prediction` column."""

    def fit(self) -> None:
        """Train a model that has no epochs."""
        raise NotImplementedError

    def to(self, device: torch.device) -> None:
        self.adapter.to(device)

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return weights_of(self.adapter)

    def use(self, weights: dict[str, Tensor]) -> str:
        """Put weights back into the model, and return a checksum that tells it from others."""
        self.adapter.load_state_dict(weights)
        return checksum(weights.values())

    @classmethod
    def exported(cls, folder: Path, model: nn.Module | None) -> "Export":
        """A saved model as ONNX."""
        raise UsageError(
            f"This kind of model is not exported to ONNX. The files in {folder} are its library's own, and serve "
            "without Sparring."
        )

    def restore(self, folder: Path) -> None:
        """Put the weights of a saved model into the adapter."""
        load_weights(self.adapter.model, folder / "model.safetensors")

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        """Raise a `UsageError` that names a damaged or missing file of a saved model."""
        load_state(folder / "model.safetensors")

    @classmethod
    def without_downloads(cls, settings: S, saved: Path) -> S:
        """Settings that read a run's data as its own did, and fetch no weights. `saved` is that run's model."""
        return settings

    def set_budget(self, eps: float) -> None:
        """Evaluate at another ε than the model was trained for."""
        self.settings = replace(self.settings, eps=eps)

    def end_warmup(self) -> None:
        """Called before every epoch that follows the clean warm-up."""

    def augmenter(self, driver: "Checkpointer") -> Augmenter:
        return Augmenter()


def open_task(settings: Settings, readings: Readings | None = None, **options: Any) -> Task[Any]:
    return opened(settings.task_kind(), settings, readings, **options)


def training_rows(labels: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The rows to train on, and those held out for validation, within `--train-size`."""
    rows = stratified_split(labels, settings.train_size or len(labels), settings.data_seed)[0]
    require(len(labels[rows].unique()) > 1, "The training data holds only one class. A classifier needs two or more.")
    size = settings.validation_size or min(settings.validation_limit, max(1, len(rows) // 10))
    held, kept = stratified_split(labels[rows], size, settings.data_seed + 1, spare=True)
    require(
        len(held) == size,
        f"{len(rows)} examples of {len(labels[rows].unique())} classes are too few to hold out {size} for validation. "
        "Give more data, or a smaller --validation-size.",
    )
    return rows[kept], rows[held]


def own_test_rows(labels: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """For data that comes without a test split: the rows that are not for testing, and those that are."""
    held, kept = stratified_split(labels, max(1, round(TEST_SHARE * len(labels))), settings.data_seed, spare=True)
    require(len(held) > 0, "Every class has only one example. Is the label column the right one?")
    return kept, held
