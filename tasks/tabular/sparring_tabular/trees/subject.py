"""A model without gradients for the evaluator: solved exactly if it is a tree ensemble, and otherwise searched."""

import warnings
from functools import partial

from sparring.core.batches import Batch
from sparring.core.errors import first_line
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import NO_GRADIENTS, Caveat
from sparring_tabular.attacks import cell_search as search
from sparring_tabular.attacks.threat import CELLS, RowThreat
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import FrameClassifier
from sparring_tabular.trees.verifier import SECONDS, TreeVerifier


def foreign_subject(
    classifier: FrameClassifier, rules: RowRules, batch: Batch, eps: float, norm: str, seconds: float = SECONDS
) -> Subject:
    """`batch` has all the rows that will be evaluated."""
    threat = RowThreat(rules=rules, attacked=rules.threat.attacked_among(classifier.classes or ()), eps=eps, norm=norm)
    verifier, caveats = None, [NO_GRADIENTS]
    model = classifier.model.model
    if isinstance(model.last, TreeModel) or model.hidden_trees:
        try:
            if model.hidden_trees:
                raise NotExact(model.hidden_trees)
            if classifier.decision.by_predict:
                raise NotExact("its predict follows no threshold on its probabilities")
            with warnings.catch_warnings(action="ignore"):
                verifier, caveats = TreeVerifier(classifier, threat, batch, seconds), []
        except Exception as error:  # A library may store its trees in another way than is read here.
            reason = error if isinstance(error, NotExact) else f"it could not be read ({first_line(error)})"
            caveats.append(Caveat("not-exact", f"Nothing is proved about this tree ensemble, as {reason}."))
    # With a verifier to finish the job, the search only needs to find the easy cases.
    auto = partial(search.search, sweeps=3, restarts=0) if verifier else search.search
    return Subject(
        classifier=classifier,
        threat=threat,
        attacks={"auto": auto, "deepen": search.deepen},
        verifier=verifier,
        ranking=True,
        kept_inputs=CELLS,
        caveats=caveats,
    )
