"""The forward pass of any `AutoModelForSequenceClassification`, on a batch that is padded on the right."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.models.anatomy import padding_lent
from sparring_nlp.models.plain_call import check_against_plain_call, failures_explained

if TYPE_CHECKING:
    from transformers import PreTrainedModel

ONE_OUTPUT = "The model has one output, as for regression. Only classification is supported."


class TokenAdapter(Adapter):
    """What the adapters for embeddings and for edits share. Each says what δ is.

    Args:
        wrapper: what to call in the model's place, such as a DistributedDataParallel around it.
    """

    model: "PreTrainedModel"

    def __init__(self, model: nn.Module, wrapper: nn.Module | None = None) -> None:
        super().__init__(model)
        self.wrapper = wrapper
        self.unpadded = False  # For a model whose logits change with padding.
        for module in model.modules():
            if _overflows_under_autocast(module) and _leave_autocast not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(_leave_autocast)
                module.register_forward_hook(_resume_autocast, always_call=True)

    def inspect(self, examples: Tokenised) -> None:
        """Learn whether padding changes the logits, as it does where the last position is pooled. Then check them."""
        batch = examples.batch(torch.stack([examples.lengths.argmin(), examples.lengths.argmax()])).to(self.device)
        tokens = tokens_of(batch)
        with eval_mode(self), torch.no_grad(), seeded(self.device, "padding"), full_precision(self.device):
            with failures_explained():
                alone = self._by_length(tokens, None)
                padded = self._one_pass(tokens, None)
            self.unpadded = not torch.allclose(alone, padded, rtol=1e-4, atol=1e-4 * float(alone.abs().max()))
        check_against_plain_call(self, self.model, examples)

    def logits(self, tokens: dict[str, Tensor], offsets: Tensor | None = None) -> Tensor:
        """`offsets` has a row for each example and a column for each position. It is handed on to `_one_pass`."""
        return self._by_length(tokens, offsets) if self.unpadded else self._one_pass(tokens, offsets)

    def _by_length(self, tokens: dict[str, Tensor], offsets: Tensor | None) -> Tensor:
        lengths = tokens["attention_mask"].sum(1)
        groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
        parts = []
        for rows in groups:
            real = slice(int(lengths[rows[0]]))
            unpadded = {name: part[rows, real] for name, part in tokens.items()}
            parts.append(self._one_pass(unpadded, None if offsets is None else offsets[rows, real]))
        return torch.cat(parts)[torch.cat(groups).argsort()]

    def _one_pass(self, tokens: dict[str, Tensor], offsets: Tensor | None) -> Tensor:
        with padding_lent(self.model, tokens) as padded:
            scores = scores_in((self.wrapper or self.model)(**padded), len(tokens["input_ids"])).float()
        require(scores.shape[1] > 1, ONE_OUTPUT)
        return scores


def tokens_of(batch: Batch) -> dict[str, Tensor]:
    """A batch's inputs without its strings."""
    return {name: part for name, part in batch.inputs.items() if name != "text"}


def _overflows_under_autocast(module: nn.Module) -> bool:
    """DeBERTa v1's attention: an fp32 bias promotes the query, whose lowest value then does not fit bf16 scores."""
    return type(module).__name__ == "DisentangledSelfAttention" and hasattr(module, "q_bias")


def _leave_autocast(attention: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    device = attention.q_bias.device.type
    attention.__dict__["_autocast_was_on"] = torch.is_autocast_enabled(device)
    torch.set_autocast_enabled(device, False)
    return (inputs[0].to(attention.q_bias.dtype), *inputs[1:]) if inputs else inputs


def _resume_autocast(attention: Any, inputs: object, output: object) -> None:
    torch.set_autocast_enabled(attention.q_bias.device.type, attention.__dict__.pop("_autocast_was_on"))
