from .estimator import AdversarialClassifier as AdversarialClassifier
from .evaluation import evaluate_table as evaluate_table
from .hardened_model import HardenedModel as HardenedModel
from .hardened_trees import HardenedTrees as HardenedTrees
from .settings import TableSettings as TableSettings
from .threat import ThreatModel as ThreatModel
