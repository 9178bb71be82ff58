"""What a modality supplies to a run: data, a model behind an adapter, and ways to save, load and show them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, stratified_split
from sparring.core.settings import Settings
from sparring.files.reading import Readings
from sparring.storage.tensors import load_state, load_weights
from sparring.training.augmenter import Augmenter

if TYPE_CHECKING:
    import pandas as pd

    from sparring.core.exhibits import Exhibit
    from sparring.evaluation.state import AttackState
    from sparring.evaluation.warnings import Caveat
    from sparring.files.layout import FileLayout
    from sparring.training.checkpointer import Checkpointer

S = TypeVar("S", bound=Settings)
TEST_SHARE = 0.2


class Task(ABC, Generic[S]):
    """A modality's part in a run.

    The constructor reads and checks all data, and sets the attributes below. It writes nothing.

    Args:
        saved: a model folder to open in place of a new model. Then only the test data is needed.
        model: the user's own network, if the task takes one.
    """

    classes: list[str]
    adapter: Adapter
    train: Examples
    validation: Examples
    tests: dict[str, Examples]
    """By name. The first gives the run's headline figures."""
    class_weight: Tensor | None = None
    ranking = False
    """Whether to report average precision, with two classes."""
    positive = 1
    """The class whose recall and precision are reported, with two classes."""

    def __init__(self, settings: S, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        self.settings = settings
        self.readings: Readings = vars(self).get("readings") or Readings()  # `open_task` sets a begun run's.
        self.notes: list[str] = []  # What the user should know about how their data was read.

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

    @abstractmethod
    def threat(self, eps: float) -> list[str]:
        """The threat model, in a few sentences."""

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

    def identity(self) -> dict[str, Any]:
        """Whatever defines the threat model beyond ε and the norm, as JSON. Runs compare only if theirs agree."""
        return {}

    def end_warmup(self) -> None:
        """Called before every epoch that follows the clean warm-up."""

    def augmenter(self, checkpointer: "Checkpointer") -> Augmenter:
        return Augmenter()

    def exhibits(self, state: "AttackState") -> "list[Exhibit]":
        """Examples before and after the attack, from a random batch of the first test set, with its indices."""
        return []

    def caveats(self, examples: Examples, robust: Tensor) -> "list[Caveat]":
        """Warnings that only this modality can give, where `robust` marks the examples that withstood the attack."""
        return []

    def extra_figures(self, note: Callable[[str], None]) -> dict[str, Any]:
        """Further entries for metrics.json, measured on the adapter's present weights."""
        return {}


def open_task(settings: Settings, readings: Readings | None = None, **options: Any) -> Task[Any]:
    """The settings' task. An error carries the notes so far, since a wrong sheet or header is often its cause."""
    kind = settings.task_class()
    task: Any = kind.__new__(kind)
    task.readings = readings or Readings()
    try:
        task.__init__(settings, **options)
    except UsageError as error:
        for note in getattr(task, "notes", ()):
            error.add_note(f"Note: {note}")
        raise
    return task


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
