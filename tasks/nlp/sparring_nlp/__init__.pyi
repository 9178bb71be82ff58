from .edits.lookalikes import fold_lookalikes as fold_lookalikes
from .embeddings.adapter import embedding_scale as embedding_scale
from .evaluation import evaluate_text as evaluate_text
from .settings import TextSettings as TextSettings
from .threat import TextThreat as TextThreat
from .trainer import AdversarialTrainer as AdversarialTrainer
