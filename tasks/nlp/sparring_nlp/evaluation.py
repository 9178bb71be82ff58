"""Robust accuracy of any text classifier, trained here or not."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from sparring.adversary.balls import Norm
from sparring.adversary.calling import unwrapped
from sparring.adversary.checks import check_budget, class_numbers
from sparring.adversary.gradients import autograd_on
from sparring.core.errors import require, unknown
from sparring.core.settings import AttackName
from sparring.evaluation.api import as_found
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.evaluator import Evaluator, listed
from sparring.evaluation.result import Evaluation, summarise
from sparring.evaluation.warnings import Caveat
from sparring.runtime.processes import Processes
from sparring_nlp.embeddings import EmbeddingAdapter
from sparring_nlp.tokens import Tokenised, longest_input, pad_id_of


def evaluate_text(
    model: nn.Module,
    tokenizer: Any,
    texts: Sequence[str],
    labels: Sequence[int] | Sequence[str],
    *,
    eps: float,
    pairs: Sequence[str] | None = None,
    norm: Norm = "linf",
    attack: AttackName = "auto",
    max_length: int = 128,
    batch_size: int = 32,
    seed: int = 0,
) -> Evaluation:
    """`sparring.evaluate` for a transformers classifier. It attacks word embeddings, so `adversarial` is None.

    Args:
        labels: class numbers, or the names in the model's `config.label2id`.
        eps: in raw embedding values; a multiple of `embedding_scale(model)` carries over between models.
        pairs: the second text of each example, for tasks that have one.
        max_length: tokens beyond which a text is cut, with a warning.
    """
    check_budget(eps, norm, None)
    require(
        isinstance(model, nn.Module), f"evaluate_text takes a transformers classifier, not a {type(model).__name__}."
    )
    require(
        len(texts) > 0 and (pairs is None or len(pairs) == len(texts)), "Give some texts, and a pair for each or none."
    )
    config: Any = getattr(unwrapped(model)[0], "config", None)
    require(
        hasattr(config, "id2label"), f"{type(model).__name__} has no config.id2label: give a transformers classifier."
    )
    numbers = {name: number for number, name in config.id2label.items()}
    for label in labels:
        if isinstance(label, str) and label not in numbers:
            raise unknown("label", label, numbers)
    truth = class_numbers(torch.tensor([numbers.get(label, label) for label in labels]), len(texts))
    max_length = min(max_length, longest_input(unwrapped(model)[0], tokenizer))
    with autograd_on(), as_found(model) as usable:
        adapter = EmbeddingAdapter(usable)
        subject = subject_of(adapter, eps, norm).deciding([name for _, name in sorted(config.id2label.items())])
        evaluator = Evaluator(subject=subject, attacks=listed(attack), seed=seed)
        examples = Tokenised(
            tokenizer, [texts] if pairs is None else [texts, pairs], truth, max_length, pad_id_of(usable)
        )
        with _padding_known(usable, examples):
            adapter.inspect(examples)
            verdicts = evaluator.examples(examples, Processes(adapter.device), batch_size, "Attacking")
    result = summarise(verdicts, evaluator, examples)
    if examples.truncated:
        message = (
            f"{examples.truncated:,} of {len(examples):,} texts are cut to {max_length} tokens, so the figures are "
            "about their beginnings. Raise max_length to what the model sees in use."
        )
        result.warnings.append(Caveat("truncated", message))
    return result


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
