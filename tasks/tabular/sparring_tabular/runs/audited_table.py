"""A model that was trained elsewhere, joined to labelled rows and a threat. Audits and hardenings share this."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import pandas as pd
import torch

from sparring.core.decision import Decision
from sparring.evaluation.subject import Subject
from sparring.files.classes import check_guessed_order, matched_classes
from sparring.files.labels import label_names
from sparring.files.names import simplified
from sparring.files.reading import Note
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.trial import Trial
from sparring_tabular.data.row_amounts import check_value_column
from sparring_tabular.measuring.originals import TableOriginals
from sparring_tabular.measuring.prepared_table import PreparedTable
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.libraries import model_of
from sparring_tabular.network.adapter import Rows
from sparring_tabular.runs.audited_rows import AuditedRows
from sparring_tabular.runs.splits import tests_of
from sparring_tabular.runs.threat import TableThreat
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import ThreatModel
from sparring_tabular.trees.verifier import SECONDS

Held = TypeVar("Held", bound=HeldModel)


class AuditedTable:
    """The rows, with their labels as the model's outputs. The caller then puts `table` under a threat.

    Args:
        mapping: the user's, from the data's class names to the model's.
        names: for the model's outputs, where other rows have settled them.
    """

    def __init__(
        self,
        model: TableModel,
        rows: AuditedRows,
        settings: TableSettings,
        mapping: Mapping[str, str],
        note: Note,
        names: Sequence[str] = (),
    ) -> None:
        self.rows = rows
        self.settings = settings
        self.table = PreparedTable(model, rows.frame, rows.reference, note)
        self._own_names = self.table.classes
        check_value_column(settings.value_column, self._own_names)
        codes, found = pd.factorize(rows.labels)
        if names:  # These rows may lack a class that the mapping is about.
            mapping = {name: to for name, to in mapping.items() if simplified(name) in map(simplified, found)}
        outputs = matched_classes(list(found), self._own_names, mapping, [[name] for name in names])
        self._in_data = [
            [name for name, at in zip(found, outputs, strict=True) if at == output]
            for output in range(len(self._own_names))
        ]
        self.table.classes = list(names) or _best_names(self._own_names, self._in_data)
        self.labels = torch.tensor(outputs)[torch.from_numpy(codes.copy())]
        if model.numbers_its_classes and not mapping and not names:
            answers = self.table.foreign(self.table.frame).argmax(1)
            check_guessed_order(self.labels.numpy(), answers, self.table.classes)

    def named(self, threat: ThreatModel) -> ThreatModel:
        """With its attacked class, which may be the data's or the model's, under the name that the figures have."""
        if threat.attacked_class is None:
            return threat
        wanted = label_names(pd.Series([threat.attacked_class]))[0]
        (attacked,) = matched_classes([wanted], self._own_names, {}, self._in_data)
        return replace(threat, attacked_class=self.table.classes[attacked])

    def examples(self, *, trains: bool = False) -> Rows:
        table = self.table
        return Rows(
            table.rules.schema,
            table.writer.cells,
            self.labels,
            encoded=table.is_network,
            weights=self.rows.weights if trains else None,
            amounts=self.rows.amounts,
        )

    def subject(self, eps: float, other: object = None) -> Subject:
        """Of its own model; or of an `other`, which takes the same columns."""
        settings = self.settings
        table = self.table
        if other is not None:
            table = copy.copy(table)
            table.model = model_of(other)
            table.foreign = ForeignModel(other, table.frame).knowing(table.frame, table.reference)
        decided = settings.false_positive_rate is not None
        seconds = None if settings.attack == "replay" else SECONDS  # Reading large trees takes longer than a replay.
        return table.subject(self.labels, eps, settings.norm, settings.threshold, seconds, decided=decided)

    def trial(self, model: Held, subject_at: Callable[[float], Subject], decision: Decision) -> Trial[Held]:
        """With these rows as the test rows."""
        settings = self.settings
        rules = self.table.rules
        tests = tests_of(self.examples(), TableOriginals(rules.schema, lambda: self.table.writer, self.rows.around))
        return Trial(
            settings=settings,
            tests=tests,
            model=model,
            threat=TableThreat(rules, tests, settings, subject_at),
            decision=decision,
        )


def _best_names(own: list[str], in_data: list[list[str]]) -> list[str]:
    """The data's name for an output says more than the model's number."""
    return [
        names[0] if name.isdecimal() and len(names) == 1 and names[0] not in own else name
        for name, names in zip(own, in_data, strict=True)
    ]
