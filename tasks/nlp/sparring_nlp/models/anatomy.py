"""What a transformers classifier is made of: its classes, word embeddings, positions, padding and layers."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from sparring.adversary.calling import unwrapped
from sparring.core.errors import require
from sparring_nlp.data.window import Window

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

FROZEN_SHARE = 5 / 12
NO_LIMIT = 10**9


def classes_of(model: "PreTrainedModel") -> list[str]:
    return [str(name) for _, name in sorted(model.config.id2label.items())]


def embedding_table(model: "PreTrainedModel") -> nn.Embedding | None:
    """None for a model without one, such as one that hashes characters."""
    try:
        table = (model.get_encoder() if model.config.is_encoder_decoder else model).get_input_embeddings()
    except (NotImplementedError, AttributeError):
        return None
    return table if hasattr(table, "weight") else None


def word_embeddings(model: "PreTrainedModel") -> nn.Embedding:
    table = embedding_table(model)
    require(
        table is not None,
        f"{type(model).__name__} has no table of word embeddings, so they cannot be attacked. Give a transformers "
        "classifier that has one.",
    )
    assert table is not None
    return table


def embedding_scale(model: nn.Module) -> float:
    """The root mean square of a model's word embeddings, against which to judge ε.

    Checkpoints differ severalfold in this, so one raw ε can harden one model and collapse another.
    """
    table = word_embeddings(unwrapped(model)[0])
    with torch.no_grad():  # Through the module, as some scale what they look up.
        rows = torch.arange(0, len(table.weight), max(1, len(table.weight) // 50_000), device=table.weight.device)
        return table(rows).cpu().double().square().mean().sqrt().item()


def window_of(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", max_length: int | None = None) -> Window:
    """The model's own window, or a shorter one of `max_length` tokens."""
    return Window(tokenizer, min(max_length or NO_LIMIT, tokenizer.model_max_length, _positions(model)))


def _positions(model: "PreTrainedModel") -> int:
    """Models with relative positions state no limit, or a negative one."""
    stated = getattr(model.config, "max_position_embeddings", None) or 0
    for name, module in model.named_modules():
        # RoBERTa and its kin count positions from after the padding's.
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            return len(module.weight) - module.padding_idx - 1
    return stated if stated > 0 else NO_LIMIT


def pad_id_of(model: "PreTrainedModel") -> int | None:
    return getattr(model.config, "pad_token_id", None)


@contextmanager
def padding_lent(model: "PreTrainedModel", tokens: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """For one pass of a batch, which it yields with its padding in place.

    A decoder classifies at its last token that is not padding. With no pad id it takes one text at a time, and uses
    the very last. So it is lent an id that ends none of these texts, which leaves each answer as it is.
    """
    if getattr(model.config, "pad_token_id", 0) is not None:
        yield tokens
        return
    ids = tokens["input_ids"]
    real = tokens.get("attention_mask", torch.ones_like(ids)).bool()
    last = (real * torch.arange(ids.shape[1], device=ids.device)).argmax(1, keepdim=True)
    endings = set(ids.gather(1, last).flatten().tolist())
    model.config.pad_token_id = -1 if real.all() else next(each for each in itertools.count() if each not in endings)
    try:
        yield tokens | {"input_ids": ids.masked_fill(~real, model.config.pad_token_id)}
    finally:
        model.config.pad_token_id = None


def lower_layers(model: "PreTrainedModel", count: int | None) -> tuple[list[nn.Parameter], int]:
    """The weights to freeze, which are the embeddings' and the first layers', and how many layers that is."""
    if count == 0:
        return [], 0
    depth = getattr(model.config, "num_hidden_layers", 0)
    stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == depth)
    layers = next(stacks, nn.ModuleList())  # ALBERT shares one layer, which therefore stays free.
    count = int(len(layers) * FROZEN_SHARE) if count is None else count
    require(count <= len(layers), f"--freeze-layers {count} is more than the model's {len(layers)} layers.")
    embeddings = getattr(model.base_model, "embeddings", word_embeddings(model))
    return [*embeddings.parameters(), *layers[:count].parameters()], count
