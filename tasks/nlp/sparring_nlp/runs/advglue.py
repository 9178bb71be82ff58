"""AdvGLUE: a GLUE model's accuracy on sentences that were written to fool other models."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from sparring.core.errors import UsageError
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import wilson_interval
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.threats import AttackOutcome, Findings, TaskThreat
from sparring_nlp.data.glue import advglue
from sparring_nlp.data.texts import Texts
from sparring_nlp.models.classifiers import TextClassifier, clean_answers
from sparring_nlp.models.threat import ClassifierThreat


@dataclass(frozen=True)
class Score:
    accuracy: float
    examples: int
    interval: Sequence[float]


@dataclass(frozen=True)
class WithAdvGlue(TaskThreat):
    """A threat whose findings also have the AdvGLUE sets of a GLUE task.

    Attributes:
        numbering: the model's number for each of the task's classes.
    """

    threat: ClassifierThreat
    classifier: TextClassifier
    task: str
    numbering: Tensor

    def subject(self, eps: float) -> Subject:
        return self.threat.subject(eps)

    def statement(self, eps: float) -> ThreatStatement:
        return self.threat.statement(eps)

    def curve(self, eps: float) -> Sequence[float]:
        return self.threat.curve(eps)

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        return self.threat.exhibits(outcome)

    def findings(self, outcome: AttackOutcome, note: Note) -> Findings:
        own = self.threat.findings(outcome, note)
        try:
            sets = advglue(self.task)
        except UsageError as error:
            note(f"There is no AdvGLUE figure. {error}")
            return own
        scores = {name: self._score(outcome.subject, texts) for name, texts in sets.items()}
        figures = {"advglue": {name: asdict(score) for name, score in scores.items()}}
        lines = [
            f"AdvGLUE {name}, which is real adversarial text: {score.accuracy:.1%} of {score.examples}"
            for name, score in scores.items()
        ]
        return Findings(own.figures | figures, [*own.sections, _section(scores)], [*own.lines, *lines])

    def _score(self, subject: Subject, texts: Texts) -> Score:
        examples = self.threat.examples(texts.numbered(self.numbering))
        answers = clean_answers(subject.classifier, examples, self.classifier.device)
        accuracy = int(torch.eq(answers, examples.labels).sum()) / len(examples)
        return Score(accuracy, len(examples), wilson_interval(accuracy, len(examples)))


def _section(scores: dict[str, Score]) -> Exhibit:
    return Exhibit(
        "Real adversarial text",
        "Accuracy on AdvGLUE's development set: sentences written to fool other models.",
        columns=["AdvGLUE task", "Examples", "Accuracy", "95% interval"],
        rows=[
            [name, str(score.examples), f"{score.accuracy:.1%}", "{:.1%} to {:.1%}".format(*score.interval)]
            for name, score in scores.items()
        ],
    )
