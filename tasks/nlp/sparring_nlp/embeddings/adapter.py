"""The adapter in which δ is added to the word embeddings of real tokens."""

import torch
from torch import Tensor, nn

from sparring.adversary import Domain
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring_nlp.models.adapter import TokenAdapter, tokens_of
from sparring_nlp.models.anatomy import word_embeddings


class EmbeddingAdapter(TokenAdapter):
    """The model still gets `input_ids`, and a hook adds δ to what it looks up.

    Passing `inputs_embeds` would change RoBERTa's positions and GPT-2's pooling, and BART would refuse it.
    """

    def domain(self, batch: Batch) -> Domain:
        with torch.no_grad():
            origin = word_embeddings(self.model)(batch.inputs["input_ids"])
        real = batch.inputs.get("attention_mask")
        return Domain(origin, mask=None if real is None else real[:, :, None])

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        return self.logits(tokens_of(batch), delta)

    def _one_pass(self, tokens: dict[str, Tensor], offsets: Tensor | None) -> Tensor:
        pending = [] if offsets is None else [offsets]

        def perturb(module: nn.Module, inputs: object, looked_up: Tensor) -> Tensor:
            if pending and self.model.config.model_type == "xlnet":  # It puts the batch second.
                return looked_up + pending.pop().transpose(0, 1).to(looked_up.dtype)
            if not pending or looked_up.shape[::2] != pending[0].shape[::2]:
                return looked_up
            # Some models pad their input further, to a multiple of their attention window.
            padding = (0, 0, 0, looked_up.shape[1] - pending[0].shape[1])
            return looked_up + nn.functional.pad(pending.pop(), padding).to(looked_up.dtype)

        with word_embeddings(self.model).register_forward_hook(perturb):
            scores = super()._one_pass(tokens, None)
        require(
            not pending,
            f"{type(self.model).__name__} does not look up its word embeddings in a way that can be attacked.",
        )
        return scores
