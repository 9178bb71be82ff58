"""A shortcut for searches. BERT's head reads only the first token, so its last layer need work out no other.

That saves a whole layer, and changes the logits only by rounding. It is used only where it has been seen to agree with
the model, and never for a verdict.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

LAYERS = ("BertLayer", "RobertaLayer", "XLMRobertaLayer", "ElectraLayer", "CamembertLayer")


class _FirstTokenOnly(nn.Module):
    """An encoder layer. Its keys and values are folded into the one query's products."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, hidden: Tensor, mask: Tensor | None = None, *others: object, **options: object) -> Tensor:
        """From [texts, tokens, width] to [texts, 1, width]. `mask` is transformers' own: true, or 0, at real tokens."""
        attention = self.layer.get_submodule("attention.self")
        heads: int = attention.num_attention_heads  # type: ignore[assignment]
        keys = attention.get_parameter("key.weight").unflatten(0, (heads, -1))  # [heads, size, width]
        values = attention.get_parameter("value.weight").unflatten(0, (heads, -1))
        first = hidden[:, :1]
        query = attention.get_submodule("query")(first[:, 0]).unflatten(1, (heads, -1)) * keys.shape[1] ** -0.5
        sought = torch.einsum("bhs,hsw->bhw", query, keys)  # The keys' bias is the same for every token.
        weights = sought @ hidden.mT
        if mask is not None:
            is_real = mask[:, :, 0] if mask.dtype == torch.bool else mask[:, :, 0] == 0
            weights = weights.masked_fill(~is_real, -torch.inf)
        seen = weights.softmax(-1) @ hidden
        context = torch.einsum("bhw,hsw->bhs", seen, values).flatten(1) + attention.get_parameter("value.bias")
        attended = self.layer.get_submodule("attention.output")(context[:, None], first)
        return self.layer.get_submodule("output")(self.layer.get_submodule("intermediate")(attended), attended)


def encoder_layers(model: nn.Module) -> nn.ModuleList | None:
    """Those of a model that the shortcut may suit. An adapter or a quantised layer is not a plain matrix."""
    layers = getattr(getattr(getattr(model, "base_model", None), "encoder", None), "layer", None)
    if not isinstance(layers, nn.ModuleList) or not layers or type(layers[-1]).__name__ not in LAYERS:
        return None
    projections = (layers[-1].get_submodule(f"attention.self.{name}") for name in ("key", "value"))
    return layers if all(type(each) is nn.Linear and each.bias is not None for each in projections) else None


@contextmanager
def first_token_only(layers: nn.ModuleList) -> Iterator[None]:
    last = layers[-1]
    layers[-1] = _FirstTokenOnly(last)
    try:
        yield
    finally:
        layers[-1] = last
