"""What the two threats to a text classifier have in common: that to its embeddings, and that of real edits."""

from abc import abstractmethod

from sparring.adversary.adapter import Adapter
from sparring.evaluation.subject import Subject
from sparring.runs.parts.threats import TaskThreat
from sparring_nlp.data.texts import Texts, Written
from sparring_nlp.models.adapter import TokenAdapter


class ClassifierThreat(TaskThreat):
    """A threat to one text classifier.

    Attributes:
        attacked: the number of the only class that is attacked, if there is one.
        scale: the size of what ε measures, which is the unit of a relative ε.
        frozen_layers: how many lower layers training freezes by default. None is the A3T paper's share.
    """

    attacked: int | None = None
    scale: float = 1.0
    frozen_layers: int | None = None

    @abstractmethod
    def examples(self, texts: Texts) -> Written:
        """The texts, in the form that this threat attacks."""

    @abstractmethod
    def check(self, examples: Written) -> None:
        """Before any attack: stop if the subject's answers on a few of these would not be the model's own."""

    @abstractmethod
    def training_adapter(self, candidates: int) -> TokenAdapter:
        """`candidates` is the number of random versions of a text that training on edits chooses from."""

    @abstractmethod
    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        """The subject with that adapter's model, which may be a copy such as a weight average."""
