"""The adapter for any `AutoModelForSequenceClassification`: δ is added to the word embeddings of real tokens."""

from typing import Any

import torch
from torch import Tensor, nn

from sparring.adapter import Adapter, Batch
from sparring.adversary import Domain
from sparring.errors import require
from sparring.outputs import scores_in


def word_embeddings(model: Any) -> Any:
    return (model.get_encoder() if model.config.is_encoder_decoder else model).get_input_embeddings()


def embedding_scale(model: nn.Module) -> float:
    """The root mean square of a model's word embeddings, against which to judge ε.

    Checkpoints differ severalfold in this, so one raw ε can harden one model and collapse another.
    """
    table = word_embeddings(model)
    with torch.no_grad():  # Through the module, as some scale what they look up.
        rows = torch.arange(0, len(table.weight), max(1, len(table.weight) // 50_000), device=table.weight.device)
        return table(rows).double().square().mean().sqrt().item()


class EmbeddingAdapter(Adapter):
    """The model still gets `input_ids`, and a hook adds δ to what it looks up.

    Passing `inputs_embeds` would change RoBERTa's positions and GPT-2's pooling, and BART would refuse it.

    Args:
        wrapper: what to call in the model's place, such as a DistributedDataParallel around it.
    """

    def __init__(self, model: nn.Module, wrapper: nn.Module | None = None) -> None:
        super().__init__(model)
        self.wrapper = wrapper
        for module in model.modules():
            if _overflows_under_autocast(module) and _leave_autocast not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(_leave_autocast)
                module.register_forward_hook(_resume_autocast, always_call=True)

    def domain(self, batch: Batch) -> Domain:
        with torch.no_grad():
            origin = word_embeddings(self.model)(batch.inputs["input_ids"])
        real = batch.inputs.get("attention_mask")
        return Domain(origin, mask=None if real is None else real[:, :, None])

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        pending = [] if delta is None else [delta]

        def perturb(module: nn.Module, inputs: Any, looked_up: Tensor) -> Tensor:
            if not pending or looked_up.shape[::2] != pending[0].shape[::2]:
                return looked_up
            # Some models pad their input further, to a multiple of their attention window.
            padding = (0, 0, 0, looked_up.shape[1] - pending[0].shape[1])
            return looked_up + nn.functional.pad(pending.pop(), padding).to(looked_up.dtype)

        with word_embeddings(self.model).register_forward_hook(perturb):
            scores = scores_in((self.wrapper or self.model)(**batch.inputs), len(batch)).float()
        require(
            not pending,
            f"{type(self.model).__name__} does not look up its word embeddings in a way that can be attacked.",
        )
        require(scores.shape[1] > 1, "The model has one output, as for regression. Only classification is supported.")
        return scores


def _overflows_under_autocast(module: nn.Module) -> bool:
    """DeBERTa v1's attention: an fp32 bias promotes the query, whose lowest value then does not fit bf16 scores."""
    return type(module).__name__ == "DisentangledSelfAttention" and hasattr(module, "q_bias")


def _leave_autocast(module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    device = module.q_bias.device.type
    module.__dict__["_autocast_was_on"] = torch.is_autocast_enabled(device)
    torch.set_autocast_enabled(device, False)
    return (inputs[0].to(module.q_bias.dtype), *inputs[1:]) if inputs else inputs


def _resume_autocast(module: Any, inputs: Any, output: Any) -> None:
    torch.set_autocast_enabled(module.q_bias.device.type, module.__dict__.pop("_autocast_was_on"))
