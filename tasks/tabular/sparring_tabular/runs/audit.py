"""`sparring audit tabular`."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
import torch

from sparring.evaluation.subject import Subject
from sparring.files.classes import matched_classes
from sparring.files.labels import label_names
from sparring.runs.audit import Audit
from sparring_tabular.models.loading import open_model
from sparring_tabular.network.adapter import Rows
from sparring_tabular.prepared_table import PreparedTable
from sparring_tabular.runs.audited_rows import audited_rows
from sparring_tabular.runs.threat import TableUnderTest
from sparring_tabular.runs.threat_flags import threat_of
from sparring_tabular.settings import TableSettings


class TableAudit(TableUnderTest, Audit[TableSettings]):
    def __init__(self, settings: TableSettings, *, classes: Mapping[str, str], reference: str | None) -> None:
        Audit.__init__(self, settings, classes=classes, reference=reference)
        note, threat, self.budget_eps = self.notes.append, threat_of(settings), settings.eps
        model = open_model(settings.model)
        model.remarks(note)
        rows = audited_rows(model, settings, reference, note)
        if rows.reference is None:
            note("Standard deviations, ranges and categories come from the audited rows; --reference names others.")
        self.table = PreparedTable(model, rows.frame, rows.reference, note)
        codes, found = pd.factorize(rows.labels)
        outputs = matched_classes(list(found), self.table.classes, classes)
        self.classes = list(self.table.classes)
        for name, output in zip(found, outputs, strict=True):  # The data's names say more than the model's numbers.
            if self.classes[output].isdecimal() and outputs.count(output) == 1 and name not in self.classes:
                self.classes[output] = name
        if threat.attacked_class is not None:
            (attacked,) = matched_classes(
                [label_names(pd.Series([threat.attacked_class]))[0]],
                self.table.classes,
                {},
                [
                    [name for name, at in zip(found, outputs, strict=True) if at == output]
                    for output in range(len(self.classes))
                ],
            )
            threat = replace(threat, attacked_class=self.classes[attacked])
        self.table.classes, labels = self.classes, torch.tensor(outputs)[torch.from_numpy(codes.copy())]
        self.table.under(threat, settings.eps, settings.categorical)
        self.rules = self.table.rules
        decided = settings.false_positive_rate is not None
        self._subject = self.table.subject(labels, settings.eps, settings.norm, settings.threshold, decided=decided)
        self._decision = self._subject.classifier.decision
        self.positive, self.threshold = self._subject.classifier.positive, self._subject.classifier.threshold
        self.tests = {"test": Rows(self.rules.schema, self.table.writer.cells, labels, encoded=self.table.is_network)}

    def subject(self) -> Subject:
        is_own = self.threshold == self._decision.stated_threshold
        return self._subject.decided_by(self._decision if is_own else self._decision.at(self.threshold))

    def to(self, device: torch.device) -> None:
        if self.table.is_network:
            self._subject.classifier.adapter.to(device)  # type: ignore[attr-defined]
