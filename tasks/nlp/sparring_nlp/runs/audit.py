"""`sparring audit nlp`."""

from dataclasses import replace

from sparring.core.defaults import is_stated
from sparring.core.errors import require
from sparring.runs.parts.kinds import AuditKind, AuditOpening, with_budget_of
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring.storage.folder import Run
from sparring_nlp.data.datasets import open_data
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.runs.filters import matched_filter
from sparring_nlp.runs.train import NO_EDITS, refuse_stored_functions
from sparring_nlp.settings import TextSettings

RUNS_THREAT = [name for name in NO_EDITS if name != "harmless"]


def _open(opening: AuditOpening[TextSettings]) -> Trial[HeldModel]:
    opening.settings.check_threat()
    data = open_data(opening.settings, opening.note, whole=True)
    parts = matched_filter(opening, data, latin_words=_keeps_to_latin(opening))
    classifier = parts.classifier
    return parts.trial(HeldNetwork(classifier.model) if isinstance(classifier, TransformerClassifier) else HeldModel())


def _keeps_to_latin(opening: AuditOpening[TextSettings]) -> bool:
    """Whether these are a run's own edits, and that run has pinned them to one script."""
    if opening.saved is None:
        return False
    run = Run(opening.saved.parent)
    is_own = all(getattr(opening.settings, name) == getattr(run.settings, name) for name in RUNS_THREAT)
    return is_own and run.config["pinned"].get("latin_words", False)


def _with_usual_threat(settings: TextSettings) -> TextSettings:
    is_both = is_stated(settings.eps) and settings.edits == 0
    require(not is_both, "--eps attacks embeddings, and --evasions real text: choose one.")
    return settings.with_usual_threat()


def _with_threat_of(settings: TextSettings, trained: TextSettings) -> TextSettings:
    """A stated --edits or --evasions is a threat of the user's own, and a stated --eps asks about embeddings."""
    if settings.real_text:
        return settings
    if is_stated(settings.eps):
        return with_budget_of(settings, trained)
    if trained.real_text:
        if not settings.evasions:
            refuse_stored_functions(trained)
        return replace(settings, **{name: getattr(settings, name) or getattr(trained, name) for name in RUNS_THREAT})
    if any(getattr(settings, name) for name in NO_EDITS):
        return settings.with_usual_threat()
    inherits_eps = not is_stated(settings.norm) or settings.norm == trained.norm
    return replace(with_budget_of(settings, trained), eps_unit=(trained if inherits_eps else settings).eps_unit)


TEXT_AUDIT = AuditKind(open=_open, with_threat_of=_with_threat_of, with_usual_threat=_with_usual_threat)
