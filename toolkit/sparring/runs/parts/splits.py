"""A task's data, and how it is cut into training, validation and test rows."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sparring.core.errors import require
from sparring.core.examples import Examples, stratified_split
from sparring.core.settings import Settings
from sparring.evaluation.originals import Originals

TEST_SHARE = 0.2


@dataclass(frozen=True)
class TrainingSplits:
    """What a model is fitted on, and what its best epoch and its threshold are chosen on."""

    train: Examples
    validation: Examples
    class_weight: Tensor | None = None


@dataclass(frozen=True)
class TestSplits:
    """What the final figures are measured on.

    Attributes:
        named: the first gives the headline figures.
        content_of: gives a checksum that a run and an audit share if they test on the same examples.
        originals: of the first. Without them, no evasions are written or replayed.
    """

    named: dict[str, Examples]
    content_of: Callable[[Examples], str] = lambda examples: examples.fingerprint()
    originals: Originals | None = None

    @property
    def first(self) -> Examples:
        return next(iter(self.named.values()))


def training_rows(labels: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The rows to train on, and those held out for validation, within `--train-size`."""
    rows = stratified_split(labels, settings.train_size or len(labels), settings.data_seed)[0]
    classes = len(labels[rows].unique())
    require(classes > 1, "The training data holds only one class. A classifier needs two or more.")
    size = settings.validation_size or min(settings.validation_limit, max(1, len(rows) // 10))
    held, kept = stratified_split(labels[rows], size, settings.data_seed + 1, spare=True)
    require(
        len(held) == size,
        f"{len(rows)} examples of {classes} classes are too few to hold out {size} for validation. "
        "Give more data, or a smaller --validation-size.",
    )
    return rows[kept], rows[held]


def own_test_rows(labels: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """For data that comes without a test split: the rows that are not for testing, and those that are."""
    held, kept = stratified_split(labels, max(1, round(TEST_SHARE * len(labels))), settings.data_seed, spare=True)
    require(len(held) > 0, "Every class has only one example. Is the label column the right one?")
    return kept, held
