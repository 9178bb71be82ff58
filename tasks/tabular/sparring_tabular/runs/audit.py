"""`sparring audit tabular`."""

from sparring.evaluation.networks import Network
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring_tabular.models.loading import open_model
from sparring_tabular.runs.audited_rows import audited_rows
from sparring_tabular.runs.audited_table import AuditedTable
from sparring_tabular.runs.cards import Card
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
    audited = AuditedTable(model, rows, settings, opening.classes, note)
    if card is not None and rows.reference is None:
        audited.table.under_fitted(card.schema, audited.named(threat), budget_eps)
    else:
        audited.table.under(audited.named(threat), budget_eps, settings.categorical)
    subject = audited.subject(settings.eps)
    classifier = subject.classifier
    held = HeldNetwork(classifier.adapter) if isinstance(classifier, Network) else HeldModel()
    return audited.trial(held, lambda eps: subject, classifier.decision)  # An audit has one budget.


TABLE_AUDIT = AuditKind(open=_open)
