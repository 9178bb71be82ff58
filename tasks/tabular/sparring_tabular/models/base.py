"""What Sparring needs to know about a table model, whichever library made it.

A library is one module with a subclass of `TableModel`, or of `TreeModel` if its trees can be read, and one line in
`tree_libraries.py`. Nothing else in the package names a library.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from sklearn.base import clone

from sparring.core.decision import Decision
from sparring.core.errors import UsageError
from sparring.evaluation.own_decision import deciding_step, own_decision, predicted_classes
from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, NotExact
from sparring_tabular.schema import Schema

ONLY_FOR_FITTING = ("__", "fit", "_fit", "_validate", "set_", "_sklearn_auto_wrap", "_abc")


class Step(Protocol):
    """A fitted transformer in front of a model."""

    def transform(self, X: Any) -> Any: ...


class TableModel:
    """A model as it is served. The defaults suit scikit-learn's interface, or a function from a frame to probabilities.

    Making one reads nothing from the model, which may therefore be unfitted.

    Attributes:
        served: the user's own object. It alone gives answers, and it is never changed.
    """

    def __init__(self, served: Any) -> None:
        self.served = served

    @classmethod
    def takes(cls, served: object) -> bool:
        """Whether the object is of this library."""
        return False

    @classmethod
    def opens(cls, path: Path, start: bytes) -> bool:
        """Whether a file with these first bytes is in this library's own format."""
        return False

    @classmethod
    def open(cls, path: Path) -> Self:
        """The model in a file that `opens` accepts. A damaged one is a `UsageError`."""
        raise NotImplementedError

    def remarks(self, note: Note) -> None:
        """Tell the user what they might not expect of this model."""

    @property
    def gives_probabilities(self) -> bool:
        is_function = callable(self.served) and "torch" not in libraries_of(self.served)
        return is_function or hasattr(self.served, "predict_proba")

    def probabilities(self, inputs: ModelInputs) -> Any:
        """[rows, classes]; or for two classes, the second's alone."""
        return getattr(self.served, "predict_proba", self.served)(inputs)

    def predicted(self, inputs: ModelInputs, classes: Sequence[str]) -> np.ndarray:
        """The class numbers of its own `predict`, for a decision that is `by_predict`."""
        return predicted_classes(self.served, inputs, classes)

    def decision(self, inputs: ModelInputs, classes: Sequence[str]) -> Decision:
        """How it turns its scores into a class, which is checked on `inputs`."""
        decision = own_decision(self.served, classes, inputs)
        if decision.by_predict and self.last.gives_likeliest_class and deciding_step(self.served) is self.last.served:
            return Decision(classes).checked_against(self.probabilities(inputs), self.predicted(inputs, classes))
        return decision

    @property
    def gives_likeliest_class(self) -> bool:
        """Whether its library is known to define `predict` so."""
        return False

    @property
    def classes(self) -> Sequence[object] | None:
        """The labels of its outputs, if it has any."""
        return getattr(self.served, "classes_", None)

    @property
    def numbers_its_classes(self) -> bool:
        """Whether it knows its classes only as 0, 1, ..., so that which of the data's each one is must be guessed."""
        return self.classes is None or (isinstance(self.last, TreeModel) and self.last.takes_class_numbers)

    @property
    def names(self) -> list[str] | None:
        """Its columns, in order, if it takes them by name."""
        names = getattr(self.served, "feature_names_in_", None)
        return None if names is None else [str(name) for name in names]

    @property
    def width(self) -> int | None:
        """The number of its columns, if it knows."""
        return getattr(self.served, "n_features_in_", None)

    @property
    def prefers_arrays(self) -> bool:
        """Whether a table of numbers is given as an array, where the model knows no names."""
        return "sklearn" in libraries_of(self.served)

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        """By position, the columns that it is known to read as something other than plain numbers.

        Args:
            rows: its columns in order, which show how cells are spelled where the model does not say so itself.
        """
        return {}

    def category_lists(self, cells: pd.Series) -> Sequence[Sequence[object]]:
        """The lists of categories that it stores and that may be this column's, where other code comes before it."""
        return []

    @property
    def schema(self) -> Schema | None:
        """For a model that reads its cells as Sparring does: what its training rows said about each column."""
        return None

    @property
    def steps(self) -> list[Step]:
        """The transformers that a row passes on its way to `last`."""
        return []

    @property
    def last(self) -> "TableModel":
        """The model that turns the output of `steps` into this one's probabilities."""
        return self

    @property
    def hidden_trees(self) -> str | None:
        """If it holds a tree ensemble that is not `last`: why that cannot be reached. Completes "No proof, as ..."."""
        return None


@dataclass(frozen=True)
class Boosting:
    """What a run asks of a new tree ensemble."""

    trees: int
    depth: int
    shrinkage: float
    seed: int

    @property
    def leaves(self) -> int:
        return int(2 ** min(self.depth, 12))


class ReadableModel(TableModel, ABC):
    """A model whose raw score is a sum of trees and of linear terms, and which can therefore be solved exactly.

    Nothing that is read from one is trusted until the verifier has checked it against the model's own answers.
    """

    packages: ClassVar[tuple[str, ...]]
    """Where the library's own classes are defined. A subclass from elsewhere may predict in any way."""

    @property
    def single_precision_sums(self) -> bool:
        """Whether it adds up its terms in float32."""
        return False

    def ensemble(self, is_sparse: bool) -> Ensemble:
        """Its terms, for inputs that are a sparse matrix or not. Raises `NotExact` if they do not give its answers."""
        if changed := overridden(self.served, self.packages):
            raise NotExact(f"it is a {type(self.served).__name__}, whose own {changed} may change its answers")
        return self.read(is_sparse)

    @abstractmethod
    def read(self, is_sparse: bool) -> Ensemble:
        """`ensemble`, for a model that behaves as the library's own classes do."""


class TreeModel(ReadableModel):
    """A tree ensemble, which can also be hardened."""

    file_name: ClassVar[str]
    """Of the model's file in a run."""
    takes_class_numbers: ClassVar[bool] = False
    """Whether `fit` refuses other labels than 0, 1, ..."""
    most_categories: ClassVar[int | None] = None
    """In one column of a new model."""

    @property
    def gives_likeliest_class(self) -> bool:
        return overridden(self.served, self.packages) is None

    @classmethod
    def new(cls, boosting: Boosting) -> Self:
        """Unfitted, for `sparring train`. It must take float64 numbers, and categories in pandas' category dtype."""
        raise NotImplementedError

    def save(self, path: Path) -> None:
        """In the library's own format, which `open` reads. Never as a pickle."""
        raise NotImplementedError

    def unfitted(self) -> Any:
        """A new estimator with the same parameters."""
        return clone(self.served)

    def monotone_constraints(self, inputs: ModelInputs) -> np.ndarray | None:
        """The user's own: 1, -1 or 0 for each column of `inputs`. None if the model takes none."""
        return None

    def with_monotone(self, constraints: np.ndarray) -> Any:
        """An unfitted copy of the library's estimator, with these constraints."""
        raise NotImplementedError


@runtime_checkable
class OwnEstimator(Protocol):
    """One of Sparring's estimators, which says for itself what it is."""

    def table_model(self) -> TableModel: ...


def not_fitted(served: object) -> UsageError:
    return UsageError(f"The {type(served).__name__} is not fitted. Call its fit first.")


def libraries_of(served: object) -> set[str]:
    """The packages that its class comes from, so that none has to be imported to ask."""
    return {_package_of(kind) for kind in type(served).__mro__}


def overridden(served: object, packages: Sequence[str]) -> str | None:
    """A method of those packages that the object, or its class, replaces; apart from those that only fit it."""
    kinds = type(served).__mro__
    inherited = {name for kind in kinds if _package_of(kind) in packages for name in vars(kind)}
    replaced = [name for name, value in getattr(served, "__dict__", {}).items() if callable(value)]
    for kind in kinds:
        if _package_of(kind) not in (*packages, "sklearn", "builtins", "abc"):
            replaced += vars(kind)
    return next((name for name in replaced if name in inherited and not name.startswith(ONLY_FOR_FITTING)), None)


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
