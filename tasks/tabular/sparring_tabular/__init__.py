"""Tables for Sparring: threat models in the user's own terms, and a scikit-learn estimator."""

from typing import TYPE_CHECKING

from sparring.core.lazy import exports

if TYPE_CHECKING:
    from sparring_tabular.estimator import AdversarialClassifier
    from sparring_tabular.settings import TableSettings
    from sparring_tabular.threat import ThreatModel
else:
    __getattr__ = exports(
        __name__, {"estimator": ["AdversarialClassifier"], "settings": ["TableSettings"], "threat": ["ThreatModel"]}
    )

__all__ = ["AdversarialClassifier", "TableSettings", "ThreatModel"]
