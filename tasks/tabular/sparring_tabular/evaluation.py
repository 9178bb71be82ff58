"""`evaluate_table`, for any table model, trained here or not."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.settings import check_decision
from sparring.evaluation.evaluator import AnyAttack
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject, check_operating_point
from sparring.evaluation.warnings import ENOUGH_EXAMPLES, Caveat
from sparring.files.reading import Note
from sparring_tabular.constraints.limits import Limits
from sparring_tabular.data.frames import FrameWriter, as_frame, has_names, single_precision
from sparring_tabular.models.base import ForeignModel, FrameClassifier
from sparring_tabular.preparation import (
    as_threat,
    evaluate_rows,
    fitted_schema,
    label_numbers,
    names_of,
    network_on_frame,
    row_adapter,
    warn,
)
from sparring_tabular.schema import MAX_CATEGORIES, Schema
from sparring_tabular.threat import ThreatModel
from sparring_tabular.trees.pipelines import known_categories
from sparring_tabular.trees.subject import foreign_subject
from sparring_tabular.trees.verifier import SECONDS


def evaluate_table(
    model: Any,
    X: Any,
    y: Any,
    *,
    threat: ThreatModel | str | PathLike[str] | None = None,
    eps: float = 0.2,
    norm: Norm = "linf",
    reference: Any = None,
    threshold: float | None = None,
    false_positive_rate: float | None = None,
    attack: AnyAttack | Sequence[AnyAttack] = "auto",
    categorical: Collection[Any] = (),
    seconds_per_row: float = SECONDS,
    seed: int = 0,
) -> Evaluation:
    """Clean and robust figures of any fitted table model. `adversarial` is a frame like `X`, with each row's worst.

    Tree ensembles get an exact answer under L∞, in `certified`. Other models get a search, and Sparring's own networks
    a gradient attack. The model is never changed.

    Args:
        model: anything with `predict_proba`, a booster of XGBoost or LightGBM, or a function from a frame to
            probabilities.
        y: labels, as the model's `classes_` has them; or class numbers, if it has none. They may all be of one class.
        threat: a `ThreatModel`, or the path of a TOML file with one. Its `budgets` hold at `eps`.
        eps: the budget of the other numeric columns, in standard deviations.
        reference: rows that give the standard deviations, ranges and categories, such as the training rows.
            By default `X`.
        threshold: with two classes, a row is flagged when the positive class's probability is above this; by default
            0.5. That class is the attacked one, or else the second.
        false_positive_rate: sets the threshold, on the negatives in `X`.
        attack: "auto", an `Attack` of your own, or a list of these.
        categorical: columns of numbers that stand for categories. Those that the model itself encodes are found.
        seconds_per_row: a tree ensemble's row that is not decided in this time is neither broken nor proved.
    """
    check_budget(eps, norm, None)
    check_decision(threshold, false_positive_rate)
    table = PreparedTable(model, X, reference, warn)
    labels = label_numbers(y, table.classes, table.frame)
    check_operating_point(threshold, false_positive_rate, table.classes)
    table.under(as_threat(threat), eps, categorical)
    subject = table.subject(labels, eps, norm, threshold, seconds_per_row, decided=false_positive_rate is not None)
    return evaluate_rows(subject, table.writer, labels, attack, rate=false_positive_rate, seed=seed)


class PreparedTable:
    """A model with the rows to test it on. `under` adds the threat model, and then `subject` joins them."""

    has_reference = True

    def __init__(self, model: Any, X: Any, reference: Any, note: Note) -> None:
        self.model, self.given, self.note, self.frame = model, X, note, as_frame(X)
        self.own_reference, self.is_network = (
            reference is None,
            hasattr(model, "network_") and hasattr(model, "schema_"),
        )
        self.reference = self.frame if reference is None else self._like_frame(reference)
        if self.is_network:
            self.frame, self.reference = (
                model._matched(each if has_names(X) else each.to_numpy()) for each in (self.frame, self.reference)
            )
            self.classes: list[str] = model.class_names_
            return
        inner = model._served() if hasattr(model, "_served") else model
        self.foreign = ForeignModel(inner, self.frame, as_array=not has_names(X))
        count = self.foreign(self.frame.head(8)).shape[1]
        self.classes = names_of(
            getattr(model, "classes_", None) if getattr(model, "classes_", None) is not None else range(count)
        )
        require(
            len(self.classes) == count > 1, f"The model gives {count} probabilities for the classes {self.classes}."
        )

    def _like_frame(self, reference: Any) -> pd.DataFrame:
        rows = as_frame(reference)
        if has_names(reference) and has_names(self.given):
            return rows
        require(
            rows.shape[1] == self.frame.shape[1],
            f"reference has {rows.shape[1]} columns, and X has {self.frame.shape[1]}.",
        )
        return rows.set_axis(self.frame.columns, axis=1)

    def under(self, threat: ThreatModel, eps: float, categorical: Collection[Any] = ()) -> None:
        """`eps` is where the threat model's budgets hold."""
        require(
            not threat.move_one_hot, "move_one_hot makes rows that cannot exist, which no other model takes. Drop it."
        )
        if self.is_network:
            own = self.model.schema_
            numbers = self.reference[[own.locate(column.name, self.reference) for column in own.numeric]]
            schema = own.within(Schema.fit(numbers, lambda text: None)) if own.numeric else own
            threat = threat.resolved(schema, self.classes, eps)
            schema = schema.with_combinations(threat.tied, self.reference)
        else:
            schema, threat = self._foreign_schema(threat, eps, categorical)
        self._adopt(schema, threat, eps)

    def under_fitted(self, schema: Schema, threat: ThreatModel, eps: float) -> None:
        """In place of `under`, for a model that remembers its training rows' schema."""
        self.has_reference = False
        self._adopt(schema, threat, eps)

    def _adopt(self, schema: Schema, threat: ThreatModel, eps: float) -> None:
        self.budget_eps = eps
        self.writer = FrameWriter(self.frame, schema, lambda text: None, self.given, self.reference)
        self.limits = Limits(schema, threat, eps, single_precision(self.frame, schema))

    def _foreign_schema(
        self, threat: ThreatModel, eps: float, categorical: Collection[Any]
    ) -> tuple[Schema, ThreatModel]:
        columns = self.foreign.columns
        reference = self.reference[[Schema.locate(name, self.reference) for name in columns]].set_axis(columns, axis=1)
        reference = reference.reindex(columns=self.frame.columns)
        known = [
            name for name in known_categories(self.foreign) if reference[name].nunique() in range(1, MAX_CATEGORIES + 1)
        ]
        native = [name for name in columns if isinstance(self.frame[name].dtype, pd.CategoricalDtype)]
        unused = [name for name in self.frame.columns if name not in columns]

        def note(text: str) -> None:
            self.note(text.replace("is left out", "is not attacked").replace("to use it", "to attack it"))

        named = [categorical] if isinstance(categorical, str) else categorical
        return fitted_schema(
            reference, threat, self.classes, eps, note, categorical=[*named, *known, *native], ignore=unused
        )

    def subject(
        self,
        labels: torch.Tensor,
        eps: float,
        norm: Norm,
        threshold: float | None,
        seconds: float = SECONDS,
        *,
        decided: bool = False,
    ) -> Subject:
        """`decided` says that the threshold will be set, so the model's own does not matter."""
        threat, model = self.limits.threat, self.model
        attacked = threat.attacked_among(self.classes)
        positive = getattr(model, "_positive", 1) if attacked is None else attacked
        if threshold is None and hasattr(model, "_threshold_of"):
            threshold = model._threshold_of(positive)
        if self.is_network:
            adapter = row_adapter(
                copy.deepcopy(model.network_), self.limits.schema, threat, self.classes, self.budget_eps, self.frame
            )
            subject = network_on_frame(adapter, self.writer, eps, norm)
        else:
            classifier = FrameClassifier(self.foreign, self.writer.of, self.writer)
            classifier.classes = self.classes
            subject = foreign_subject(classifier, self.limits, Batch(self.writer.cells, labels), eps, norm, seconds)
        caveats = [*subject.caveats, *(self._narrow_reference(labels) if self.has_reference else ())]
        if threshold is None and not decided and not self.is_network:
            caveats += self._other_decision()
        return replace(subject, caveats=caveats).deciding(self.classes, positive, threshold)

    def _narrow_reference(self, labels: torch.Tensor) -> list[Caveat]:
        one_class = self.own_reference and len(labels.unique()) == 1
        message = (
            f"Standard deviations, ranges and categories come from {len(self.reference):,} row(s)"
            f"{' of one class' * one_class}, and the attacker cannot leave those. Give the training rows as reference."
        )
        return [Caveat("narrow-reference", message)] if one_class or len(self.reference) < ENOUGH_EXAMPLES else []

    def _other_decision(self) -> list[Caveat]:
        """Some models have a threshold of their own, which only `predict` applies."""
        rows, model = self.frame.head(2000), self.foreign.model
        if not (hasattr(model, "predict") and hasattr(model, "classes_")):
            return []
        probabilities = self.foreign(rows)
        clear = np.diff(np.sort(probabilities)[:, -2:]).ravel() > 1e-6
        predicted = np.ravel(model.predict(self.foreign.given(rows)))
        differing = int((clear & (predicted != np.asarray(model.classes_)[probabilities.argmax(1)])).sum())
        message = (
            f"The model's predict differs from its likeliest class on {differing:,} of {len(rows):,} rows, and these "
            "figures are for the likeliest class. If it has a threshold of its own, give that as the threshold."
        )
        return [Caveat("other-decision", message)] if differing else []
