"""Robust accuracy of any text classifier, trained here or not."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from sparring.adversary.balls import Norm
from sparring.adversary.calling import unwrapped
from sparring.adversary.checks import check_budget, class_numbers
from sparring.adversary.gradients import autograd_on
from sparring.core.errors import require, unknown
from sparring.core.examples import Examples
from sparring.core.settings import check_decision
from sparring.evaluation.api import as_found
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.evaluator import AnyAttack, Evaluator, listed
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject, check_operating_point
from sparring.evaluation.warnings import Caveat
from sparring.runtime.models import device_of
from sparring.runtime.processes import Processes
from sparring_nlp.data.tokens import Tokenised, Written, longest_input, pad_id_of
from sparring_nlp.edits.attacks import text_subject
from sparring_nlp.edits.classifiers import TransformerClassifier, scoring_classifier
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.threat import TextThreat


def evaluate_text(
    model: Any,
    tokenizer: Any,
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
) -> Evaluation:
    """`sparring.evaluate` for a text classifier. A `threat` attacks real text, and `eps` attacks word embeddings.

    Under a threat, `adversarial` holds each example's worst text, or pair of texts, in order. Otherwise it is None.

    Args:
        model: a transformers classifier. Under a threat and with `tokenizer=None`, also a scikit-learn pipeline, or a
            function from a list of strings to their probabilities or logits.
        labels: class numbers, or the names in the model's `config.label2id` or `classes_`.
        eps: in raw embedding values; a multiple of `embedding_scale(model)` carries over between models.
        pairs: the second text of each example, for tasks that have one.
        attack: under a threat, "auto", or "exhaustive", which tries every text and so proves the survivors.
        max_length: tokens beyond which a text is cut, with a warning. By default 128, or under a threat, the model's
            own limit.
        threshold: with two classes, a text is flagged when the positive class's probability is above this; by default
            0.5. That class is the attacked one, or else the second.
        false_positive_rate: sets the threshold, on the negatives among the texts.
    """
    require(
        (eps is None) != (threat is None),
        "Give threat=TextThreat(edits=1) to attack real text, or eps to attack word embeddings; and not both.",
    )
    require(isinstance(threat, TextThreat | None), f"threat must be a TextThreat, not {threat!r}.")
    check_budget(eps or 0, norm, None)
    check_decision(threshold, false_positive_rate)
    require(not isinstance(texts, str), "texts is one string. Give a list of them.")
    columns = [list(texts)] if pairs is None else [list(texts), list(pairs)]
    require(columns[0] and len(columns[-1]) == len(columns[0]), "Give some texts, and a pair for each or none.")
    for row, text in ((row, text) for column in columns for row, text in enumerate(column)):
        require(isinstance(text, str), f"Text {row} is {text!r}, and not a string. Write a missing one as ''.")
    require(threat is None or pairs is not None or not threat.attacked_text, "attacked_text=1 needs pairs. Give them.")

    def run(subject: Subject, classes: list[str], examples: Examples, device: torch.device) -> Evaluation:
        check_operating_point(threshold, false_positive_rate, classes)
        attacked = getattr(subject.threat, "attacked", None)
        subject.deciding(classes, 1 if attacked is None else attacked, threshold)
        evaluator = Evaluator(subject=subject, attacks=listed(attack), seed=seed)
        source = DataSet(examples, Processes(device), batch_size)
        measured = measure(evaluator, source, title="Attacking", false_positive_rate=false_positive_rate)
        worst = measured.verdicts.worst
        return replace(measured.figures, adversarial=list(worst["text"]) if worst else None)

    if threat is not None and tokenizer is None:
        unlabelled = Written(columns, torch.zeros(len(columns[0])))
        classifier = scoring_classifier(model, unlabelled.inputs(torch.arange(min(32, len(unlabelled))))["text"])
        classes = list(classifier.classes or ())
        examples = Written(columns, _numbers(labels, classes, len(unlabelled), by_name=hasattr(model, "classes_")))
        return run(text_subject(classifier, EditThreat.of(threat, classes)), classes, examples, torch.device("cpu"))

    require(
        isinstance(model, nn.Module) and tokenizer is not None,
        f"evaluate_text takes a transformers classifier and its tokenizer, not a {type(model).__name__}. A pipeline or "
        "a function needs tokenizer=None and a threat.",
    )
    config: Any = getattr(unwrapped(model)[0], "config", None)
    require(
        hasattr(config, "id2label"), f"{type(model).__name__} has no config.id2label: give a transformers classifier."
    )
    classes, longest = (
        [name for _, name in sorted(config.id2label.items())],
        longest_input(unwrapped(model)[0], tokenizer),
    )
    truth, length = _numbers(labels, classes, len(columns[0])), min(max_length or (longest if threat else 128), longest)
    with autograd_on(), as_found(model) as usable:
        tokens = Tokenised(tokenizer, columns, truth, length, pad_id_of(usable), with_text=threat is not None)
        if threat is not None:
            subject = text_subject(TransformerClassifier(usable, tokenizer, length), EditThreat.of(threat, classes))
            result = run(subject, classes, tokens, device_of(usable))
        else:
            adapter = EmbeddingAdapter(usable)
            with _padding_known(usable, tokens):
                adapter.inspect(tokens)
                result = run(subject_of(adapter, eps or 0.0, norm), classes, tokens, adapter.device)
    if tokens.truncated:
        message = (
            f"{tokens.truncated:,} of {len(tokens):,} texts are cut to {length} tokens, so the figures are about "
            "their beginnings. Raise max_length to what the model sees in use."
        )
        result.warnings.append(Caveat("truncated", message))
    return result


def _numbers(labels: Any, classes: list[str], count: int, by_name: bool = False) -> torch.Tensor:
    """`by_name` is for a scikit-learn model, whose classes may be numbers such as -1 and 1."""
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    known = {name: number for number, name in enumerate(classes)}
    if by_name and all(str(label) in known for label in labels):
        labels = [str(label) for label in labels]
    for label in labels:
        if isinstance(label, str) and label not in known:
            raise unknown("label", label, known)
    return class_numbers(torch.tensor([known.get(label, label) for label in labels]), count)


@contextmanager
def _padding_known(model: Any, examples: Tokenised) -> Iterator[None]:
    """A decoder with no pad id takes one text at a time. Lend it an id that ends no text, and pad with that."""
    if pad_id_of(model) is not None or not hasattr(model.config, "pad_token_id"):
        yield
        return
    endings = {*examples.tokens["input_ids"][examples.starts + examples.lengths - 1].tolist()}
    model.config.pad_token_id = examples.pad_id = next(each for each in itertools.count() if each not in endings)
    try:
        yield
    finally:
        model.config.pad_token_id = None
