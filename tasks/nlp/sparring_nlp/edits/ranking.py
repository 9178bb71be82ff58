"""Which edits of a word to try first, judged by one gradient of a transformers model.

The few edits that break a hardened model split a word into pieces that speak for another class. The gradient says how
much each token of the vocabulary does, so all of a word's edits can be ranked with no further pass through the model.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from sparring.adversary.outputs import scores_in
from sparring.core.errors import UsageError
from sparring.methods.losses import margin
from sparring_nlp.edits.kinds import LONGEST_WHOLE
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.embeddings.adapter import word_embeddings

Guide = Callable[[int], list[Edit]]
"""Gives a site's most promising edits, the best first."""
SUGGESTIONS = 60


def token_values(model: Any, tokens: dict[str, Tensor], label: Tensor) -> list[float] | None:
    """How much each token of the vocabulary speaks against the label in this text; None if no gradient says."""
    try:
        table, looked_up = word_embeddings(model), list[Tensor]()
    except UsageError:
        return None

    def keep(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        looked_up.append(output.detach().requires_grad_())
        return looked_up[-1].clone()

    with torch.enable_grad(), table.register_forward_hook(keep):
        lead = margin(scores_in(model(**tokens), 1).float(), label)
        if not (looked_up and lead.requires_grad and isinstance(table.weight, Tensor)):
            return None
        (gradient,) = torch.autograd.grad(lead.sum(), looked_up[0], materialize_grads=True)
    weights = table.weight.detach()
    return (weights @ gradient.flatten(0, -2).sum(0) / weights.norm(dim=1)).nan_to_num(0, 0, 0).tolist()


def guide_by(values: list[float], tokenizer: Any, around: Neighbours) -> Guide:
    def suggestions(site: int) -> list[Edit]:
        word = around.sites[site].text
        places = around.places(site) if len(word) <= LONGEST_WHOLE else []
        changes = [change for place in places for change in around.at(site, place)]
        if not changes:
            return []
        forms = [f" {word[:start]}{new}{word[end:]}" for start, end, new in changes]
        pieces = tokenizer(forms, add_special_tokens=False, return_attention_mask=False)["input_ids"]
        distinct = dict(zip(map(tuple, pieces), changes, strict=True))
        best = sorted(distinct, key=lambda ids: -sum(values[each] for each in ids if each < len(values)))
        return [Edit(site, *distinct[ids]) for ids in best[:SUGGESTIONS]]

    return cache(suggestions)
