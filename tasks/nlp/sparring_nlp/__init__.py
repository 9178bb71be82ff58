"""Text for Sparring: GLUE and text files, attacks on real text and on embeddings, and a `transformers.Trainer`."""

from typing import TYPE_CHECKING

from sparring.core.lazy import exports

if TYPE_CHECKING:
    from sparring_nlp.edits.lookalikes import fold_lookalikes
    from sparring_nlp.embeddings.adapter import embedding_scale
    from sparring_nlp.evaluation import evaluate_text
    from sparring_nlp.settings import TextSettings
    from sparring_nlp.threat import TextThreat
    from sparring_nlp.trainer import AdversarialTrainer
else:
    __getattr__ = exports(
        __name__,
        {
            "edits.lookalikes": ["fold_lookalikes"],
            "threat": ["TextThreat"],
            "embeddings.adapter": ["embedding_scale"],
            "evaluation": ["evaluate_text"],
            "settings": ["TextSettings"],
            "trainer": ["AdversarialTrainer"],
        },
    )

__all__ = ["AdversarialTrainer", "TextSettings", "TextThreat", "embedding_scale", "evaluate_text", "fold_lookalikes"]
