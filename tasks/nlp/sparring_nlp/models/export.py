"""A transformers classifier as an ONNX graph from its tokenizer's tensors to probabilities."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from sparring.runs.onnx_models import Export, converted
from sparring_nlp.models import checkpoints as models

TEXTS = (
    ["The film was very good, and quite long.", "Bad.", "A plot that is fine"],
    ["Great!"],
    ["awful", "It was the plot that was poor, though the film was not. " * 6],
)


class _Probabilities(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits.softmax(1)


def exported(model: Any, tokenizer: Any) -> Export:
    batches = [dict(tokenizer(texts, padding=True, truncation=True, return_tensors="pt")) for texts in TEXTS]
    model.config.use_cache = False
    with models.quietly():
        network = _Probabilities(model, list(batches[0]))
        graph = converted(network, batches, {0: "batch", 1: "tokens"}, models.classes_of(model))
    return replace(graph, beside=tokenizer.save_pretrained)
