"""`sparring audit tabular`."""

from dataclasses import replace

import pandas as pd
import torch

from sparring.evaluation.networks import Network
from sparring.files.classes import check_guessed_order, matched_classes
from sparring.files.labels import label_names
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring_tabular.measuring.prepared_table import PreparedTable
from sparring_tabular.models.loading import open_model
from sparring_tabular.network.adapter import Rows
from sparring_tabular.runs.audited_rows import audited_rows
from sparring_tabular.runs.cards import Card
from sparring_tabular.runs.splits import tests_of
from sparring_tabular.runs.threat import TableThreat
from sparring_tabular.runs.threat_flags import states_threat, threat_of
from sparring_tabular.settings import TableSettings


def _open(opening: AuditOpening[TableSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    note = opening.note
    card = None if opening.saved is None or states_threat(settings) else Card.read(opening.saved)
    threat = threat_of(settings) if card is None else card.threat.plus(attacked_class=settings.attacked_class)
    budget_eps = settings.eps if card is None else card.budget_eps
    model = open_model(settings.model)
    model.remarks(note)
    rows = audited_rows(model, settings, opening.reference, note)
    if card is not None:
        note("The threat model is the run's own. Flags that state one replace it.")
    elif rows.reference is None:
        note("Standard deviations, ranges and categories come from the audited rows; --reference names others.")
    table = PreparedTable(model, rows.frame, rows.reference, note)

    codes, found = pd.factorize(rows.labels)
    outputs = matched_classes(list(found), table.classes, opening.classes)
    in_data = [
        [name for name, at in zip(found, outputs, strict=True) if at == output] for output in range(len(table.classes))
    ]
    classes = _best_names(table.classes, in_data)
    if threat.attacked_class is not None:
        wanted = label_names(pd.Series([threat.attacked_class]))[0]
        (attacked,) = matched_classes([wanted], table.classes, {}, in_data)
        threat = replace(threat, attacked_class=classes[attacked])
    labels = torch.tensor(outputs)[torch.from_numpy(codes.copy())]
    if model.numbers_its_classes and not opening.classes:
        check_guessed_order(labels.numpy(), table.foreign(table.frame).argmax(1), classes)

    table.classes = classes
    if card is not None and rows.reference is None:
        table.under_fitted(card.schema, threat, budget_eps)
    else:
        table.under(threat, budget_eps, settings.categorical)
    decided = settings.false_positive_rate is not None
    subject = table.subject(labels, settings.eps, settings.norm, settings.threshold, decided=decided)
    classifier = subject.classifier
    schema = table.rules.schema
    tests = tests_of(Rows(schema, table.writer.cells, labels, encoded=table.is_network), schema)
    return Trial(
        settings=settings,
        tests=tests,
        model=HeldNetwork(classifier.adapter) if isinstance(classifier, Network) else HeldModel(),
        threat=TableThreat(table.rules, tests, settings.norm, lambda eps: subject),  # An audit has one budget.
        decision=classifier.decision,
    )


def _best_names(own: list[str], in_data: list[list[str]]) -> list[str]:
    """The data's name for an output says more than the model's number."""
    return [
        names[0] if name.isdecimal() and len(names) == 1 and names[0] not in own else name
        for name, names in zip(own, in_data, strict=True)
    ]


TABLE_AUDIT = AuditKind(open=_open)
