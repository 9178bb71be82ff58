"""Robust accuracy of any text classifier, trained here or not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sparring.adversary.balls import Norm
from sparring.adversary.calling import unwrapped
from sparring.adversary.checks import check_budget, class_numbers
from sparring.adversary.gradients import autograd_on
from sparring.core.console import printable
from sparring.core.errors import UsageError, require, unknown
from sparring.core.settings import Folders, check_decision
from sparring.evaluation.api import as_found
from sparring.evaluation.cheapest.search import with_cheapest
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.multi_label import OneLabel
from sparring.evaluation.replay import replay_of
from sparring.evaluation.result import Evaluation, describe
from sparring.evaluation.warnings import Caveat
from sparring.runtime.processes import Processes
from sparring_nlp.data.files import Columns
from sparring_nlp.data.originals import TextOriginals
from sparring_nlp.data.texts import Texts
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.embeddings.threat import EmbeddingThreat
from sparring_nlp.evasions.odd_texts import Flagged
from sparring_nlp.evasions.threat import MessageThreat
from sparring_nlp.guard.estimator import TextGuard
from sparring_nlp.models.anatomy import window_of
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.pipelines import UsersModel, scoring_classifier
from sparring_nlp.models.threat import ClassifierThreat
from sparring_nlp.threat import TextThreat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True, kw_only=True, eq=False)
class TextEvaluation(Evaluation):
    """An `Evaluation` of a text classifier. The two further figures are empty unless the threat has evasions.

    Attributes:
        by_evasion: for each kind, the attacked examples that are still caught under it alone, without edits.
        odd_false_positives: of "restyled", "spaced", "misspelled" and "long" harmless texts, how many `texts` were
            tried, and how many of them were `flagged`.
    """

    by_evasion: dict[str, int] = field(default_factory=dict)
    odd_false_positives: dict[str, Flagged] = field(default_factory=dict)
    threat_summary: str = field(default="", repr=False)
    remarks: Sequence[str] = field(default=(), repr=False)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"by_evasion": self.by_evasion, "odd_false_positives": self.odd_false_positives}

    def __str__(self) -> str:
        figures = describe(self.to_dict() | {"threat": {"summary": self.threat_summary}})
        return printable("\n".join([figures, *self.remarks]))


def evaluate_text(
    model: UsersModel,
    tokenizer: "PreTrainedTokenizerBase | None",
    texts: Sequence[str],
    labels: Sequence[int] | Sequence[str],
    *,
    eps: float | None = None,
    pairs: Sequence[str] | None = None,
    norm: Norm = "linf",
    attack: AnyAttack | Sequence[AnyAttack] = "auto",
    max_length: int | None = None,
    batch_size: int = 32,
    seed: int = 0,
    threat: TextThreat | None = None,
    threshold: float | None = None,
    false_positive_rate: float | None = None,
    cheapest: bool = False,
    replay: Folders = (),
    max_queries: int | None = None,
) -> TextEvaluation:
    """`sparring.evaluate` for a text classifier. A `threat` attacks real text, and `eps` attacks word embeddings.

    Under a threat, `adversarial` holds each example's worst text, or pair of texts, in order. Otherwise it is None.

    Args:
        model: a transformers classifier. Under a threat and with `tokenizer=None`, also a scikit-learn pipeline, or a
            function from a list of strings to their probabilities or logits.
        labels: class numbers, or the names in the model's `config.label2id` or `classes_`. For a multi-label
            model, the examples without the attacked label are the negatives.
        eps: in raw embedding values; a multiple of `embedding_scale(model)` carries over between models.
        pairs: the second text of each example, for tasks that have one.
        attack: under a threat, "auto", or "exhaustive", which tries every text and so proves the survivors.
        max_length: tokens beyond which a text is cut, with a warning. By default the model's own limit.
        threshold: with two classes, a text is flagged when the positive class's probability is above this. That class
            is the attacked one, or else the second. By default the model decides as its own `predict` does.
        false_positive_rate: sets the threshold, on the negatives among the texts.
        cheapest: also find the fewest edits, or the least ε, that break each text, up to four times the budget.
        replay: folders of audits or runs, whose evasions of these texts are tried first. With attack="replay",
            nothing else runs.
        max_queries: the most inputs that the attack may have a model without gradients score, for each text.
    """
    require(
        (eps is None) != (threat is None),
        "Give threat=TextThreat(edits=1) to attack real text, or eps to attack word embeddings; and not both.",
    )
    require(isinstance(threat, TextThreat | None), f"threat must be a TextThreat, not {threat!r}.")
    check_budget(eps or 0, norm, None)
    check_decision(threshold, false_positive_rate)
    given = Texts.unlabelled(_columns(texts, pairs))
    require(threat is None or pairs is not None or not threat.attacked_text, "attacked_text=1 needs pairs. Give them.")

    with _classifier(model, tokenizer, given, threat, max_length) as classifier:
        numbers = _numbers(labels, classifier, len(given.labels), by_name=hasattr(model, "classes_"))
        labelled = replace(given, labels=numbers)
        attacker = _attacker(classifier, threat, norm, labelled)
        examples = attacker.examples(labelled)
        attacker.check(examples)
        decision = classifier.decision.about(attacker.attacked).at(threshold)
        subject = replace(attacker.subject(eps or 0.0), ranking=False).decided_by(decision)
        originals = TextOriginals(labelled, Columns([], "label", list(decision.classes)))
        stored = replay_of(replay, originals, examples, subject, classifier.device)
        evaluator = Evaluator(
            subject=subject, attacks=listed(attack), seed=seed, replay=stored, max_queries=max_queries
        )
        evaluator = with_cheapest(evaluator) if cheapest else evaluator
        source = DataSet(examples, Processes(classifier.device), batch_size)
        measured = measure(evaluator, source, title="Attacking", false_positive_rate=false_positive_rate)
        result = TextEvaluation(**vars(measured.figures))
        if isinstance(attacker, MessageThreat) and not evaluator.only_replays:
            effects = attacker.effects(subject, examples, measured.verdicts)
            result = replace(
                result,
                by_evasion=effects.by_evasion,
                odd_false_positives=effects.odd_false_positives,
                threat_summary=attacker.statement(0.0).summary,
                remarks=effects.lines,
            )
    worst = measured.verdicts.worst
    result = replace(result, adversarial=list(worst["text"]) if worst else None)
    if isinstance(examples, Tokenised):
        result.warnings.extend(_cut_short(examples, window_of(unwrapped(model)[0], tokenizer).length))
    return result


def _columns(texts: Sequence[str], pairs: Sequence[str] | None) -> list[list[str]]:
    require(not isinstance(texts, str), "texts is one string. Give a list of them.")
    columns = [list(texts)] if pairs is None else [list(texts), list(pairs)]
    require(columns[0] and len(columns[-1]) == len(columns[0]), "Give some texts, and a pair for each or none.")
    for column in columns:
        for row, text in enumerate(column):
            if not isinstance(text, str):
                raise UsageError(f"Text {row} is {text!r}, and not a string. Write a missing one as ''.")
    return columns


@contextmanager
def _classifier(
    model: UsersModel,
    tokenizer: "PreTrainedTokenizerBase | None",
    texts: Texts,
    threat: TextThreat | None,
    max_length: int | None,
) -> Iterator[TextClassifier]:
    attacked = None if threat is None else threat.attacked_class
    if threat is not None and isinstance(model, TextGuard):
        yield model.classifier()
        return
    if threat is not None and tokenizer is None:
        yield scoring_classifier(model, texts, attacked)
        return
    require(
        isinstance(model, nn.Module) and tokenizer is not None,
        f"evaluate_text takes a transformers classifier and its tokenizer, not a {type(model).__name__}. A pipeline or "
        "a function needs tokenizer=None and a threat.",
    )
    require(
        hasattr(getattr(unwrapped(model)[0], "config", None), "id2label"),
        f"{type(model).__name__} has no config.id2label: give a transformers classifier.",
    )
    with autograd_on(), as_found(model) as usable:
        yield TransformerClassifier(usable, window_of(usable, tokenizer, max_length), attacked)


def _attacker(classifier: TextClassifier, threat: TextThreat | None, norm: Norm, texts: Texts) -> ClassifierThreat:
    if threat is not None:
        return MessageThreat(threat, classifier, texts) if threat.evasions else EditThreat(threat, classifier, texts)
    assert isinstance(classifier, TransformerClassifier)
    return EmbeddingThreat(classifier, norm)


def _numbers(labels: Sequence[int] | Sequence[str], classifier: TextClassifier, count: int, by_name: bool) -> Tensor:
    """`by_name` is for a scikit-learn model, whose classes may be numbers such as -1 and 1."""
    given = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if classifier.label is not None:
        values = np.asarray(labels if isinstance(labels, pd.DataFrame) else given)
        return class_numbers(torch.tensor(_has_label(values, classifier.label), dtype=torch.long), count)
    known: dict[object, int] = {name: number for number, name in enumerate(classifier.decision.classes)}
    if by_name and all(str(label) in known for label in given):
        given = [str(label) for label in given]
    for label in given:
        if isinstance(label, str) and label not in known:
            raise unknown("label", label, known)
    return class_numbers(torch.tensor([known.get(label, label) for label in given]), count)


def _has_label(values: np.ndarray, label: OneLabel) -> list[bool]:
    """From names, from numbers, or from a row of 0 and 1 for each example, as multi-label models are fitted on."""
    if values.ndim == 2:
        require(values.shape[1] == len(label.labels), f"Each row of labels needs {len(label.labels)} values, 0 or 1.")
        return values[:, label.output].astype(bool).tolist()
    if values.dtype.kind == "b":
        return values.tolist()
    if values.dtype.kind != "U":
        return (values == label.output).tolist()
    names, codes = np.unique(values, return_inverse=True)
    return np.array(label.numbers(names.tolist(), {}), bool)[codes].tolist()


def _cut_short(examples: Tokenised, own_length: int) -> list[Caveat]:
    """A cut at the model's own limit is how it is served."""
    if not examples.truncated or examples.window.length == own_length:
        return []
    message = (
        f"{examples.truncated:,} of {len(examples):,} texts are cut to {examples.window.length} tokens, though the "
        "model reads more. Raise max_length to what it sees in use, or leave it out."
    )
    return [Caveat("truncated", message)]
