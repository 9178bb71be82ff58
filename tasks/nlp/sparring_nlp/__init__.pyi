from .edits.lookalikes import fold_lookalikes as fold_lookalikes
from .evaluation import TextEvaluation as TextEvaluation
from .evaluation import evaluate_text as evaluate_text
from .guard.estimator import TextGuard as TextGuard
from .models.anatomy import embedding_scale as embedding_scale
from .settings import TextSettings as TextSettings
from .threat import TextThreat as TextThreat
from .trainer import AdversarialTrainer as AdversarialTrainer
