"""A transformers classifier as an ONNX graph from its tokenizer's tensors to probabilities."""

from dataclasses import replace

from torch import Tensor, nn

from sparring.core.errors import require
from sparring.runs.onnx_models import Export, converted
from sparring_nlp.models.anatomy import classes_of, pad_id_of
from sparring_nlp.models.checkpoints import OpenedModel, quietly

TEXTS = (
    ["The film was very good, and quite long.", "Bad.", "A plot that is fine"],
    ["Great!"],
    ["awful", "It was the plot that was poor, though the film was not. " * 6],
)


class _Probabilities(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits.softmax(1)


def exported(opened: OpenedModel) -> Export:
    model = opened.model
    tokenizer = opened.tokenizer
    require(
        pad_id_of(model) is not None and tokenizer.pad_token is not None,
        "This model has no pad token, so it takes one text at a time and is not exported. Serve it with transformers.",
    )
    batches = [dict(tokenizer(texts, padding=True, truncation=True, return_tensors="pt")) for texts in TEXTS]
    model.config.use_cache = False
    with quietly():
        graph = converted(
            _Probabilities(model, list(batches[0])), batches, {0: "batch", 1: "tokens"}, classes_of(model)
        )
    return replace(graph, beside=tokenizer.save_pretrained)
