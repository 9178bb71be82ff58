"""A model without gradients for the evaluator: solved exactly if it is a tree ensemble, and otherwise searched."""

import warnings
from functools import partial

from sparring.core.batches import Batch
from sparring.core.errors import first_line
from sparring.evaluation.state import AttackState, Step
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import NO_GRADIENTS, Caveat
from sparring_tabular.attacks import cell_search
from sparring_tabular.attacks.threat import CELLS, RowThreat
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.unread import why_unread
from sparring_tabular.trees.verifier import SECONDS, TreeVerifier


def foreign_subject(
    classifier: FrameClassifier, rules: RowRules, batch: Batch, eps: float, norm: str, seconds: float = SECONDS
) -> Subject:
    """`batch` has all the rows that will be evaluated."""
    attacked = rules.threat.attacked_among(classifier.decision.classes)
    threat = RowThreat(rules=rules, attacked=attacked, eps=eps, norm=norm)
    subject = partial(Subject, classifier=classifier, threat=threat, ranking=True, kept_inputs=CELLS)
    searches: dict[str, Step] = {"auto": cell_search.search, "deepen": cell_search.deepen}
    try:
        verifier = _verifier(classifier, threat, batch, seconds)
    except NotExact as reason:
        not_exact = Caveat("not-exact", f"Nothing is proved about this tree ensemble, as {reason}.")
        return subject(attacks=searches, caveats=[NO_GRADIENTS, not_exact])
    if verifier is None:
        return subject(attacks=searches, caveats=[NO_GRADIENTS])

    # With a verifier to finish the job, the searches only need to find the easy cases.
    def deepen(state: AttackState) -> None:
        cell_search.deepen(state, peaks=False)
        verifier.deepen(state)

    short_search = partial(cell_search.search, sweeps=3, restarts=0)
    return subject(attacks={"auto": short_search, "deepen": deepen}, verifier=verifier)


def _verifier(classifier: FrameClassifier, threat: RowThreat, batch: Batch, seconds: float) -> TreeVerifier | None:
    """None for a model that has no trees. One that has, and gets no proof, raises `NotExact`."""
    model = classifier.model.model
    last = model.last
    if not isinstance(last, TreeModel):
        if reason := why_unread(model):
            raise NotExact(reason)
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return TreeVerifier(classifier, last, threat, batch, seconds)
    except NotExact:
        raise
    except Exception as error:  # A library may store its trees in another way than is read here.
        raise NotExact(f"it could not be read ({first_line(error)})") from error
