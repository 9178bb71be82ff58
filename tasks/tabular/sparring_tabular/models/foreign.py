"""A table model joined to a table's columns, as a classifier of rows."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import NotFittedError

from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.core.errors import UsageError, require
from sparring.core.model_errors import model_failed
from sparring.evaluation.classifier import Inputs, ProbabilityClassifier, checked_probabilities
from sparring.files.names import find_column, simplified
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.data.integer_columns import IntegerColumns
from sparring_tabular.models.base import not_fitted
from sparring_tabular.models.features import has_category_dtype
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.own import Staged
from sparring_tabular.schema import Schema

DECISION_ROWS = 2000  # The most on which a model's decision is checked.


class ForeignModel:
    """Any model that gives probabilities, called with the columns that it wants, in the form that it wants.

    Args:
        frame: rows that it will be given. A model that knows its columns' names gets those, in its own order.
        as_array: the user gave an array, so the model gets arrays.

    Attributes:
        columns: the frame's names for the model's columns, in the model's order.
        uses: what the model says about those; see `knowing`.
    """

    def __init__(self, model: object, frame: pd.DataFrame, *, as_array: bool = False) -> None:
        self.model = model_of(model)
        require(
            self.model.gives_probabilities,
            f"A {type(self.model.served).__name__} has no predict_proba. Give a fitted classifier that has, or a "
            "function from a DataFrame to probabilities. For scores alone, wrap it in CalibratedClassifierCV.",
        )
        with self._asking():
            self.names = self.model.names
        if self.names is None or as_array:
            self.columns = _by_position(frame, self.model.width if self.names is None else len(self.names))
        else:
            self.columns = _by_name(frame, self.names)
        holds_numbers = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        self.as_array = self.names is None and (as_array or (holds_numbers and self.model.prefers_arrays))
        self.uses: dict[str, ColumnUse] = {}

    def knowing(self, *frames: pd.DataFrame) -> Self:
        """Itself, once it has asked the model for `uses`."""
        self.uses = self.column_uses(*frames)
        return self

    def with_last(self, last: object) -> Self:
        """The same columns and steps, in front of another model."""
        other = copy.copy(self)
        other.model = Staged(self.model.steps, model_of(last))
        return other

    def given(self, frame: pd.DataFrame) -> Any:
        """What the model itself is called with."""
        if self.as_array:
            return frame.to_numpy()
        for name, use in self.uses.items():
            # A library that codes categories itself has no code for another, and XGBoost refuses one. It is a blank.
            if use.category_dtype and use.categories is not None and has_category_dtype(frame[name]):
                frame = frame.assign(**{name: frame[name].cat.set_categories(use.known)})
        return frame if self.names is None else frame[self.columns].set_axis(self.names, axis=1)

    def __call__(self, frame: pd.DataFrame, classes: int | None = None) -> np.ndarray:
        """Probabilities, [rows, classes]."""
        with self._asking():
            answer = self.model.probabilities(self.given(frame))
        return checked_probabilities(answer, len(frame), classes)

    def predicted(self, frame: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
        with self._asking():
            return self.model.predicted(self.given(frame), classes)

    def decision(self, frame: pd.DataFrame, classes: Sequence[str]) -> Decision:
        with self._asking():
            return self.model.decision(self.given(frame.head(DECISION_ROWS)), classes)

    def taken(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The model's columns, from any frame that has them."""
        return frame[[Schema.locate(name, frame) for name in self.columns]].set_axis(self.columns, axis=1)

    def column_uses(self, *frames: pd.DataFrame) -> dict[str, ColumnUse]:
        """What the model says about the table's columns. `frames` show how their cells are spelled."""
        parts = [self.taken(frame) for frame in frames]
        rows = pd.concat(parts, ignore_index=True)
        for name, cells in parts[0].items():
            if has_category_dtype(cells):  # Its own order of categories is kept, and further ones follow.
                further = rows[name].dropna().drop_duplicates()
                further = further[~further.isin(cells.cat.categories)].tolist()
                rows[name] = rows[name].astype(object).astype(cells.cat.add_categories(further).dtype)
        with self._asking():
            return {self.columns[at]: use for at, use in self.model.column_uses(rows).items()}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Each would come a thousand times.
                yield
        except UsageError:
            raise
        except NotFittedError as error:
            raise not_fitted(self.model.served) from error
        except Exception as error:  # It is the user's code.
            advice = "Check that the columns, their types and their categories are those of training."
            raise model_failed(error, "these rows, or on rows that the threat model allows", advice) from error


def _by_position(frame: pd.DataFrame, expected: int | None) -> list[str]:
    require(
        expected in (None, frame.shape[1]),
        f"The model takes {expected} columns by their position, and the table has {frame.shape[1]}: "
        f"{', '.join(frame.columns[:40])}. Leave out the others (--ignore), and keep the order of training.",
    )
    return list(frame.columns)


def _by_name(frame: pd.DataFrame, names: list[str]) -> list[str]:
    present = {*map(simplified, frame.columns)}
    lacking = [name for name in names if simplified(name) not in present]
    require(
        not lacking,
        f"The model takes the column(s) {', '.join(map(repr, lacking[:10]))}, which the table lacks. It has: "
        f"{', '.join(frame.columns[:40])}. Add or rename them.",
    )
    return [find_column(name, frame.columns) for name in names]


class FrameClassifier(ProbabilityClassifier):
    """Scores a batch by writing its cells into a frame, and asking the model itself."""

    def __init__(
        self, model: ForeignModel, frame_of: Callable[[Batch], pd.DataFrame], writer: FrameWriter | None = None
    ) -> None:
        self.model = model
        self.frame_of = frame_of
        self.writer = writer
        numeric = [] if writer is None else writer.names[: len(writer.schema.numeric)]
        self.integers = IntegerColumns(pd.DataFrame() if writer is None else writer.frame, numeric)

    def probabilities(self, batch: Batch) -> np.ndarray:
        return self._answers(partial(self.model, classes=len(self.decision.classes) or None), batch)

    def predicted(self, batch: Batch) -> np.ndarray:
        return self._answers(partial(self.model.predicted, classes=self.decision.classes), batch)

    def _answers(self, ask: Callable[[pd.DataFrame], np.ndarray], batch: Batch) -> np.ndarray:
        """Rows that have outgrown an integer dtype are asked about apart, so that the others keep their dtypes."""
        fits = self.integers.fit(batch.inputs["numbers"].cpu().numpy())
        if fits.all():
            return ask(self.frame_of(batch))
        outgrown = ask(self.integers.widened(self.frame_of(batch.select(torch.from_numpy(np.flatnonzero(~fits))))))
        answers = np.empty((len(batch), *outgrown.shape[1:]), outgrown.dtype)
        answers[~fits] = outgrown
        if fits.any():
            answers[fits] = ask(self.frame_of(batch.select(torch.from_numpy(np.flatnonzero(fits)))))
        return answers

    def raw(self, batch: Batch) -> Any:
        return super().raw(batch) if self.writer is None else self.writer.as_given(batch)

    def read(self, raw: Any, batch: Batch) -> Inputs:
        assert self.writer is not None
        return self.writer.read(raw, batch)
