"""The threat to a classifier's word embeddings: its examples, its subject, and its part of a report."""

from dataclasses import replace

from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import Norm
from sparring.core.decision import Decision
from sparring.core.exhibits import Exhibit
from sparring.evaluation import attacks
from sparring.evaluation.result import budget_words
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.runs.figures import Advice, ThreatStatement
from sparring.runs.parts.threats import AttackOutcome, Findings
from sparring_nlp.data.texts import Texts, Written, fields_of
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.models.anatomy import embedding_scale
from sparring_nlp.models.answers import answer_in_words
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.models.threat import ClassifierThreat

SHOWN = 8
LONGEST_SHOWN = 300
REAL_TEXT = Advice(
    title="This figure is not about real text.",
    text="Nobody can type a change to an embedding. For typos and disguises, run:",
    flags=["--edits", "2", "--edit-kinds", "typos", "disguises"],
)


class EmbeddingThreat(ClassifierThreat):
    """A ball around the word embeddings of every real token.

    Args:
        scale: that of the embeddings which ε is compared with. By default the model's, as it is now.
    """

    def __init__(self, classifier: TransformerClassifier, norm: Norm, scale: float | None = None) -> None:
        self.classifier = classifier
        self.norm = norm
        self.scale = embedding_scale(classifier.model) if scale is None else scale
        self.adapter = EmbeddingAdapter(classifier.model)

    def examples(self, texts: Texts) -> Tokenised:
        return self.classifier.examples(texts, with_text=False)

    def check(self, examples: Written) -> None:
        assert isinstance(examples, Tokenised)
        self.adapter.inspect(examples)

    def training_adapter(self, candidates: int) -> EmbeddingAdapter:
        return self.adapter

    def subject(self, eps: float) -> Subject:
        return self.subject_for(self.adapter, eps)

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        subject = attacks.subject_of(adapter, eps, self.norm)
        return replace(subject, attacks={**subject.attacks, "auto": attacks.auto_until_agreed})

    def statement(self, eps: float) -> ThreatStatement:
        relative = eps / self.scale
        return ThreatStatement(
            summary=budget_words({"eps": eps, "norm": self.norm}),
            description=[
                "The attacker may change the word embeddings of every token but padding; the result is not a sentence.",
                f"ε is in raw embedding values, and is {relative:.3g} relative to this checkpoint's embedding "
                f"scale of {self.scale:.3g}.",
            ],
            identity={"embedding_scale": float(f"{self.scale:.2g}")},
            aside=f"{relative:.2g} of the embedding scale",
            advice=REAL_TEXT,
        )

    def findings(self, outcome: AttackOutcome, note: Note) -> Findings:
        return Findings({"relative_eps": outcome.subject.threat.eps / self.scale})

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        state = outcome.sample()
        assert isinstance(outcome.whole, Written)
        assert state.batch.index is not None
        decision = outcome.subject.classifier.decision
        rows = []
        for row in (state.correct & ~state.unbroken).nonzero()[:SHOWN, 0].tolist():
            text = " ⟂ ".join(fields_of(outcome.whole.texts.example(int(state.batch.index[row]))))
            shown = text if len(text) <= LONGEST_SHOWN else text[:LONGEST_SHOWN] + "…"
            rows.append([shown, _answer(decision, state.clean[row]), _answer(decision, state.logits[row])])
        caption = (
            "Test examples that the attack broke. It changed their embeddings and not their words, and it stops "
            "as soon as the prediction is wrong."
        )
        columns = ["Text", "Clean", "Attacked"]
        return [Exhibit("Before and after the attack", caption, columns=columns, rows=rows)] if rows else []


def _answer(decision: Decision, decided: Tensor) -> str:
    """From logits that the threshold has shifted."""
    scores = decided.cpu().double().clone()
    scores[1] += decision.boundary
    return answer_in_words(decision, int(decided.argmax()), scores.softmax(0).tolist())
