"""Tables for Sparring: threat models in the user's own terms, audits of any model, and scikit-learn estimators."""

from typing import TYPE_CHECKING

from sparring.core.lazy import exports

if TYPE_CHECKING:
    from sparring_tabular.estimator import AdversarialClassifier
    from sparring_tabular.evaluation import evaluate_table
    from sparring_tabular.hardened_trees import HardenedTrees
    from sparring_tabular.settings import TableSettings
    from sparring_tabular.threat import ThreatModel
else:
    __getattr__ = exports(
        __name__,
        {
            "estimator": ["AdversarialClassifier"],
            "evaluation": ["evaluate_table"],
            "settings": ["TableSettings"],
            "threat": ["ThreatModel"],
            "hardened_trees": ["HardenedTrees"],
        },
    )

__all__ = ["AdversarialClassifier", "HardenedTrees", "TableSettings", "ThreatModel", "evaluate_table"]
