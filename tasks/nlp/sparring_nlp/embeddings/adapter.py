"""The adapter for any `AutoModelForSequenceClassification`: δ is added to the word embeddings of real tokens."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sparring.adversary import Domain
from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import Norm
from sparring.adversary.calling import unwrapped
from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch
from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import Examples
from sparring.evaluation import attacks
from sparring.evaluation.subject import Subject
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded


def word_embeddings(model: Any) -> Any:
    try:
        table = (model.get_encoder() if model.config.is_encoder_decoder else model).get_input_embeddings()
    except (NotImplementedError, AttributeError):
        table = None
    require(
        hasattr(table, "weight"),
        f"{type(model).__name__} has no table of word embeddings, so they cannot be attacked. Give a transformers "
        "classifier that has one.",
    )
    return table


def embedding_scale(model: nn.Module) -> float:
    """The root mean square of a model's word embeddings, against which to judge ε.

    Checkpoints differ severalfold in this, so one raw ε can harden one model and collapse another.
    """
    table = word_embeddings(unwrapped(model)[0])
    with torch.no_grad():  # Through the module, as some scale what they look up.
        rows = torch.arange(0, len(table.weight), max(1, len(table.weight) // 50_000), device=table.weight.device)
        return table(rows).cpu().double().square().mean().sqrt().item()


class EmbeddingAdapter(Adapter):
    """The model still gets `input_ids`, and a hook adds δ to what it looks up.

    Passing `inputs_embeds` would change RoBERTa's positions and GPT-2's pooling, and BART would refuse it.

    Args:
        wrapper: what to call in the model's place, such as a DistributedDataParallel around it.
    """

    def __init__(self, model: nn.Module, wrapper: nn.Module | None = None) -> None:
        super().__init__(model)
        self.wrapper = wrapper
        self.unpadded = False  # For a model whose logits change with padding.
        for module in model.modules():
            if _overflows_under_autocast(module) and _leave_autocast not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(_leave_autocast)
                module.register_forward_hook(_resume_autocast, always_call=True)

    def domain(self, batch: Batch) -> Domain:
        with torch.no_grad():
            origin = word_embeddings(self.model)(batch.inputs["input_ids"])
        real = batch.inputs.get("attention_mask")
        return Domain(origin, mask=None if real is None else real[:, :, None])

    def inspect(self, examples: Examples) -> None:
        """Learn whether padding changes this model's logits, as it does where the last position is pooled."""
        assert examples.lengths is not None
        batch = examples.batch(torch.stack([examples.lengths.argmin(), examples.lengths.argmax()])).to(self.device)
        batch.inputs.pop("text", None)
        with eval_mode(self), torch.no_grad(), seeded(self.device, "padding"), full_precision(self.device):
            try:
                alone, padded = self._by_length(batch, None), self._padded(batch, None)
            except (IndexError, RuntimeError) as error:
                raise UsageError(
                    f"The model fails on the longest example ({first_line(error)}). Try a lower maximum length."
                ) from error
        self.unpadded = not torch.allclose(alone, padded, rtol=1e-4, atol=1e-4 * float(alone.abs().max()))

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        return self._by_length(batch, delta) if self.unpadded else self._padded(batch, delta)

    def _by_length(self, batch: Batch, delta: Tensor | None) -> Tensor:
        """A pass for each length in the batch, which is padded on the right."""
        lengths = batch.inputs["attention_mask"].sum(1)
        groups, parts = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()], []
        for rows in groups:
            real = slice(int(lengths[rows[0]]))
            inputs = {name: part[rows, real] for name, part in batch.inputs.items()}
            parts.append(self._padded(Batch(inputs, batch.labels[rows]), None if delta is None else delta[rows, real]))
        return torch.cat(parts)[torch.cat(groups).argsort()]

    def _padded(self, batch: Batch, delta: Tensor | None) -> Tensor:
        pending = [] if delta is None else [delta]

        def perturb(module: nn.Module, inputs: Any, looked_up: Tensor) -> Tensor:
            if pending and self.model.config.model_type == "xlnet":  # type: ignore[union-attr]
                return looked_up + pending.pop().transpose(0, 1).to(looked_up.dtype)  # It puts the batch second.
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


@attacks.subject_of.register
def _subject(adapter: EmbeddingAdapter, eps: float, norm: Norm) -> Subject:
    subject = attacks.subject_of.dispatch(object)(adapter, eps, norm)
    return replace(subject, attacks=attacks.ATTACKS | {"auto": attacks.auto_until_agreed})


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
