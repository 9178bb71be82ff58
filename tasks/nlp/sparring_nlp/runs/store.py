"""A text run's saved model: what transformers writes, and a card that says how its data is read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import nn

from sparring.core import console
from sparring.evaluation.networks import Network
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.runs.onnx_models import Export
from sparring.runs.parts.models import ModelStore
from sparring.runs.parts.serving import Draft, Serving
from sparring.storage.decision import read_decision
from sparring.storage.migrations import read_stored
from sparring.storage.writing import FORMAT_VERSION, write_json
from sparring_nlp.data.files import Columns, read_texts
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.guard.classifier import Guarded
from sparring_nlp.models.anatomy import classes_of, pad_id_of, window_of
from sparring_nlp.models.checkpoints import OpenedModel, open_saved, save_pretrained
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.models.export import exported
from sparring_nlp.runs.serving import transformer_serving
from sparring_nlp.settings import TextSettings

if TYPE_CHECKING:
    import pandas as pd
    from transformers import PreTrainedModel

CARD = "sparring.json"
PREDICTED_AT_ONCE = 32


@dataclass(frozen=True)
class Card:
    """What a run knows about its model, beyond what transformers saves.

    Attributes:
        max_length: the window, in tokens.
        embedding_scale: that of the checkpoint which the run started from.
    """

    columns: Columns
    max_length: int
    embedding_scale: float

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_stored(folder / CARD, "text", "label", "max_length", "embedding_scale")
        columns = Columns(stored["text"], stored["label"], stored["data_classes"])
        return cls(columns, stored["max_length"], stored["embedding_scale"])

    def write(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "data_classes": self.columns.classes,
            "text": self.columns.text,
            "label": self.columns.label,
            "max_length": self.max_length,
            "embedding_scale": self.embedding_scale,
        }
        write_json(folder / CARD, content)


def save_model(opened: OpenedModel, card: Card, folder: Path) -> None:
    """The tokenizer states the window, so that whoever serves the model cuts texts where they were measured."""
    opened.tokenizer.model_max_length = card.max_length
    save_pretrained(opened.model, opened.tokenizer, folder)
    card.write(folder)


class TextStore(ModelStore):
    def without_downloads(self, settings: TextSettings, folder: Path) -> TextSettings:
        return replace(settings, model=str(folder))

    def check(self, folder: Path) -> None:
        Card.read(folder)
        open_saved(folder)

    def load(self, folder: Path, network: nn.Module | None) -> "PreTrainedModel":
        opened = open_saved(folder)
        opened.model.tokenizer = opened.tokenizer
        return opened.model

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        return exported(open_saved(folder))

    def serving(self, folder: Path, network: nn.Module | None, draft: Draft) -> Serving:
        card = Card.read(folder)
        opened = open_saved(folder)
        inner = TransformerClassifier(opened.model, window_of(opened.model, opened.tokenizer, card.max_length))
        decision = read_decision(folder, inner.decision.classes)
        return transformer_serving(Guarded(inner, None), decision, draft, takes_pairs=len(card.columns.text) == 2)

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> "pd.DataFrame":
        card = Card.read(folder)
        texts = read_texts(source, layout, card.columns.text, say_note)
        opened = open_saved(folder)
        window = window_of(opened.model, opened.tokenizer, card.max_length)
        examples = Tokenised(texts, window, pad_id_of(opened.model))
        if examples.truncated:
            say_note(f"{examples.truncated:,} of {len(examples):,} examples are truncated to {window.length} tokens.")
        decision = read_decision(folder, classes_of(opened.model))
        return prediction_table(_probabilities(opened.model, examples), decision)


def say_note(note: str) -> None:
    console.say(f"Note: {note}")


def _probabilities(model: "PreTrainedModel", examples: Tokenised) -> np.ndarray:
    adapter = EmbeddingAdapter(model)
    adapter.inspect(examples)
    network = Network(adapter)
    order = examples.lengths.argsort()
    with network.running(adapter.device), torch.no_grad():
        batches = (examples.batch(rows).to(adapter.device) for rows in order.split(PREDICTED_AT_ONCE))
        return np.concatenate([network.probabilities(batch) for batch in batches])[order.argsort()]
