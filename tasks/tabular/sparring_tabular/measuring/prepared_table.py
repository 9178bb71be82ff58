"""A table model, the rows to test it on and a threat model, joined into a subject for the evaluator."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from sparring.adversary.balls import Norm
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import ENOUGH_EXAMPLES, Caveat
from sparring.files.names import find_column
from sparring.files.reading import Note
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.data.frames import FrameWriter, as_frame, has_names, numbers_as_trained, single_precision
from sparring_tabular.data.labels import names_of
from sparring_tabular.data.out_of_reach import require_still
from sparring_tabular.data.served_schema import ServedColumns, served_schema
from sparring_tabular.measuring.networks import network_on_frame, row_adapter
from sparring_tabular.models.foreign import ForeignModel, FrameClassifier
from sparring_tabular.models.held_categories import HeldCategories
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.own import NetworkModel
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel
from sparring_tabular.trees.subject import foreign_subject
from sparring_tabular.trees.verifier import SECONDS


class PreparedTable:
    """A model with the rows to test it on. `under` adds the threat model, and then `subject` joins them.

    Args:
        reference: the rows that give standard deviations, ranges and categories. None means `X`.

    Attributes:
        classes: the names of the model's outputs. A caller that knows better ones sets them before `under`.
    """

    def __init__(self, model: object, X: Any, reference: Any, note: Note) -> None:
        self.model = model_of(model)
        self.given = X
        self.note = note
        self.is_own_reference = reference is None
        self.has_reference = True
        self.frame = self._as_read(as_frame(X))
        self.reference = self.frame if reference is None else self._as_read(self._named_like_given(reference))
        if isinstance(self.model, NetworkModel):
            self.classes = self.model.classes
        else:
            frames = [self.frame] if reference is None else [self.frame, self.reference]
            self.foreign = ForeignModel(self.model, self.frame, as_array=not has_names(X)).knowing(*frames)
            self.classes = self._foreign_classes()

    @property
    def is_network(self) -> bool:
        return isinstance(self.model, NetworkModel)

    def under(self, threat: ThreatModel, eps: float, categorical: Collection[Any] = ()) -> None:
        """`eps` is where the threat model's budgets hold."""
        require(
            not threat.move_one_hot, "move_one_hot makes rows that cannot exist, which no other model takes. Drop it."
        )
        if self.model.schema is None:
            schema, out_of_reach = self._served_schema([categorical] if isinstance(categorical, str) else categorical)
            require_still(threat, out_of_reach, schema.columns)
        elif self.is_network:  # Its encoding has no place for a further category.
            schema = self.model.schema.within(self.reference)
        else:
            schema = self.model.schema.within(self.reference).with_categories_of(self.reference)
        threat = threat.resolved(schema, self.classes, eps)
        self._adopt(schema.with_combinations(threat.tied, self.reference), threat, eps)

    def under_fitted(self, schema: Schema, threat: ThreatModel, eps: float) -> None:
        """In place of `under`, for a model that remembers its training rows' schema."""
        self.has_reference = False
        self._adopt(schema, threat, eps)

    def subject(
        self,
        labels: torch.Tensor,
        eps: float,
        norm: Norm,
        threshold: float | None,
        seconds: float | None = SECONDS,
        *,
        decided: bool = False,
    ) -> Subject:
        """With the model's own decision, unless `threshold` replaces it, or is `decided` later by a rate."""
        threat = self.rules.threat
        decision = self._own_decision().about(threat.attacked_among(self.classes)).at(threshold)
        if decided:
            decision.require_two_classes()
            decision = replace(decision, by_predict=False)
        if isinstance(self.model, NetworkModel):
            network = copy.deepcopy(self.model.network)
            adapter = row_adapter(network, self.rules.schema, threat, self.classes, self.budget_eps, self.frame)
            subject = network_on_frame(adapter, self.writer, eps, norm)
        else:
            classifier = FrameClassifier(self.foreign, self.writer.of, self.writer)
            classifier.decision = decision
            subject = foreign_subject(classifier, self.rules, Batch(self.writer.cells, labels), eps, norm, seconds)
        return replace(subject, caveats=[*subject.caveats, *self._narrow_reference(labels)]).decided_by(decision)

    def _as_read(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A model that Sparring trained reads its cells as it did in training. Any other gets them as they are."""
        if isinstance(self.model, NetworkModel):
            frame = self.model.matched(frame, has_names=has_names(self.given))
        return frame if self.model.schema is None else numbers_as_trained(frame, self.model.schema, self.note)

    def _named_like_given(self, reference: Any) -> pd.DataFrame:
        rows = as_frame(reference)
        if has_names(reference) and has_names(self.given):
            return rows
        require(
            rows.shape[1] == self.frame.shape[1],
            f"reference has {rows.shape[1]} columns, and X has {self.frame.shape[1]}.",
        )
        return rows.set_axis(self.frame.columns, axis=1)

    def _foreign_classes(self) -> list[str]:
        count = self.foreign(self.frame.head(8)).shape[1]
        classes = names_of(range(count) if self.model.classes is None else self.model.classes)
        require(len(classes) == count > 1, f"The model gives {count} probabilities for the classes {classes}.")
        return classes

    def _own_decision(self) -> Decision:
        if self.is_network:
            return self.model.decision(self.frame, self.classes)
        return self.foreign.decision(self.frame, self.classes)

    def _served_schema(self, categorical: Collection[Any]) -> ServedColumns:
        reference = self.foreign.taken(self.reference).reindex(columns=self.frame.columns)
        unread = dict.fromkeys(self.frame.columns.difference(self.foreign.columns), ColumnUse(is_read=False))
        forced = [find_column(str(name), self.frame.columns) for name in categorical]
        held = HeldCategories(self.foreign, self.frame)
        return served_schema(reference, self.frame, unread | self.foreign.uses, forced, held.of, self.note)

    def _adopt(self, schema: Schema, threat: ThreatModel, eps: float) -> None:
        self.budget_eps = eps
        self.writer = FrameWriter(self.frame, schema, lambda text: None, self.given, self.reference)
        seen_in = "the audited rows" if self.is_own_reference else "the reference rows"
        seen_in = seen_in if self.has_reference else "the training rows"
        self.rules = RowRules(schema, threat, eps, single_precision(self.frame, schema), seen_in)

    def _reference_limits_attacker(self) -> bool:
        """It does not where only numbers move, each by a stated budget, and no range is taken from it."""
        limits = self.rules.cells
        threat = self.rules.threat
        has_blanks = bool(self.writer.cells["numbers"][:, limits.moves].isnan().any())
        takes_ranges = any(threat.keeps_to_seen(name) for name in (*threat.budgets, *threat.prices))
        keeps_sign = any(
            column.low >= 0 and column.name not in threat.ranges
            for column in self.rules.schema.numeric
            if threat.can_move(column.name)
        )
        takes_values = limits.changeable.any() or threat.tied or has_blanks
        return bool(not limits.all_budgets_stated or takes_ranges or keeps_sign or takes_values)

    def _narrow_reference(self, labels: torch.Tensor) -> list[Caveat]:
        one_class = self.is_own_reference and len(labels.unique()) == 1
        is_narrow = one_class or len(self.reference) < ENOUGH_EXAMPLES
        if not (self.has_reference and is_narrow and self._reference_limits_attacker()):
            return []
        message = (
            f"Standard deviations, ranges and categories come from {len(self.reference):,} row(s)"
            f"{' of one class' * one_class}, and may hold the attacker back. Give the training rows as reference."
        )
        return [Caveat("narrow-reference", message)]
