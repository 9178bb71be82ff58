"""A model without gradients for the evaluator: solved exactly or bounded if it can be read, and otherwise searched."""

from functools import partial

from sparring.core.batches import Batch
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import NO_GRADIENTS, Caveat
from sparring_tabular.attacks import cell_search
from sparring_tabular.attacks.open_fills import with_open_fills
from sparring_tabular.attacks.threat import CELLS, RowThreat
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.models.base import ReadableModel, TableModel
from sparring_tabular.models.calibration import Calibrated
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.models.linear import LinearModel
from sparring_tabular.models.perceptron import Perceptron
from sparring_tabular.trees.averages import AverageVerifier
from sparring_tabular.trees.network_bounds import NetworkBounds
from sparring_tabular.trees.prepared import PreparedVerifier
from sparring_tabular.trees.unread import why_unread
from sparring_tabular.trees.verifier import SECONDS, ReplicaVerifier, TreeVerifier


def foreign_subject(
    classifier: FrameClassifier, rules: RowRules, batch: Batch, eps: float, norm: str, seconds: float | None = SECONDS
) -> Subject:
    """`batch` has all the rows that will be evaluated. With no `seconds`, the model is not read for proofs."""
    attacked = rules.threat.attacked_among(classifier.decision.classes)
    threat = RowThreat(rules=rules, attacked=attacked, eps=eps, norm=norm)
    subject = partial(Subject, classifier=classifier, threat=threat, ranking=True, kept_inputs=CELLS)
    searches = with_open_fills({"auto": cell_search.search, "deepen": cell_search.deepen})
    if seconds is None:
        return subject(attacks=searches, caveats=[NO_GRADIENTS])
    try:
        kind = _kind_of_verifier(classifier.model.model, norm)
        verifier = None if kind is None else kind(classifier, threat, batch, seconds)
    except NotExact as reason:
        not_exact = Caveat("not-exact", f"Nothing is proved about this model, as {reason}.")
        return subject(attacks=searches, caveats=[NO_GRADIENTS, not_exact])
    if verifier is None:
        return subject(attacks=searches, caveats=[NO_GRADIENTS])
    if isinstance(verifier, ReplicaVerifier):
        classifier.at_once = verifier.rows_at_once
        if verifier.layout.features.trees.slopes is None:  # Huge features would loosen a linear model's other proofs.
            verifier = verifier.with_open_fills()
    if isinstance(verifier, TreeVerifier):
        beside = {"auto": partial(_search_beside, verifier), "deepen": partial(_deepen_beside, verifier)}
        searches = with_open_fills(beside)
    return subject(attacks=searches, verifier=verifier)


def _kind_of_verifier(model: TableModel, norm: str) -> type[PreparedVerifier] | None:
    """None for a model of which no proof is to be expected. One that has trees, and gets none, raises `NotExact`."""
    last = model.last
    if isinstance(last, Perceptron) or (isinstance(last, LinearModel) and norm != "linf"):
        return NetworkBounds
    if isinstance(last, ReadableModel):
        return TreeVerifier
    if isinstance(last, Calibrated) and last.is_plain:
        members = last.members
        if all(isinstance(member.model.last, ReadableModel) for member in members):
            return TreeVerifier if len(members) == 1 else AverageVerifier
    if reason := why_unread(model):
        raise NotExact(reason)
    return None


def _search_beside(verifier: TreeVerifier, state: AttackState) -> None:
    """With a verifier to finish the job, the search over cells only needs to find the easy cases."""
    verifier.glance(state)
    rows = state.open_rows()
    if len(verifier.covered(state, rows)) < len(rows):
        cell_search.search(state)
    elif len(rows):
        cell_search.search(state, sweeps=3, restarts=0)


def _deepen_beside(verifier: TreeVerifier, state: AttackState) -> None:
    unfinished = verifier.glance_deeper(state)
    if len(unfinished):
        if verifier.leaves_more_to_find(state, unfinished):
            cell_search.deepen(state, peaks=False)
        verifier.deepen(state, unfinished)
