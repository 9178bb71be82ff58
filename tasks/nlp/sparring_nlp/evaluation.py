"""Robust accuracy of any text classifier, trained here or not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sparring.adversary.balls import Norm
from sparring.checks import check_budget, class_numbers
from sparring.errors import require, unknown
from sparring.evaluation.api import as_found
from sparring.evaluation.judge import Judge
from sparring.evaluation.result import Evaluation, summarise
from sparring.settings import AttackName
from sparring.training.processes import Processes
from sparring_nlp.embeddings import EmbeddingAdapter
from sparring_nlp.tokens import Tokenised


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
    """
    check_budget(eps, norm, None)
    require(
        len(texts) > 0 and (pairs is None or len(pairs) == len(texts)), "Give some texts, and a pair for each or none."
    )
    config: Any = model.config
    numbers = {name: number for number, name in config.id2label.items()}
    for label in labels:
        if isinstance(label, str) and label not in numbers:
            raise unknown("label", label, numbers)
    truth = class_numbers(torch.tensor([numbers.get(label, label) for label in labels]), len(texts))
    examples = Tokenised(tokenizer, [texts] if pairs is None else [texts, pairs], truth, max_length)
    judge = Judge(attacks=[attack], eps=eps, norm=norm, seed=seed)
    with as_found(model) as usable:
        adapter = EmbeddingAdapter(usable)
        verdicts = judge.examples(adapter, examples, Processes(adapter.device), batch_size, "Attacking")
    return summarise(verdicts, judge, names=[config.id2label[number] for number in range(verdicts.classes)])
