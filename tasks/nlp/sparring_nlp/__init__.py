"""Text for Sparring: GLUE and files of text, attacks on word embeddings, and a `transformers.Trainer`."""

from typing import TYPE_CHECKING

from sparring.core.lazy import exports

if TYPE_CHECKING:
    from sparring_nlp.embeddings import embedding_scale
    from sparring_nlp.evaluation import evaluate_text
    from sparring_nlp.settings import TextSettings
    from sparring_nlp.trainer import AdversarialTrainer
else:
    __getattr__ = exports(
        __name__,
        {
            "embeddings": ["embedding_scale"],
            "evaluation": ["evaluate_text"],
            "settings": ["TextSettings"],
            "trainer": ["AdversarialTrainer"],
        },
    )

__all__ = ["AdversarialTrainer", "TextSettings", "embedding_scale", "evaluate_text"]
