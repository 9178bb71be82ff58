"""Text as a task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sparring.core import console
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.files.cells import read_cells
from sparring.files.layout import FileLayout
from sparring.files.names import folded
from sparring.files.predictions import prediction_table
from sparring.runs.onnx_models import Export
from sparring.runs.task import Task, training_rows
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.storage.decision import load_decision
from sparring.storage.migrations import read_stored
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json
from sparring_nlp.data.datasets import open_data, open_test, texts_in
from sparring_nlp.data.tokens import Tokenised, pad_id_of
from sparring_nlp.edits.training import EditAdapter
from sparring_nlp.embeddings.adapter import EmbeddingAdapter, embedding_scale
from sparring_nlp.models import checkpoints as models
from sparring_nlp.models import export
from sparring_nlp.runs.threat import TextUnderTest
from sparring_nlp.settings import TextSettings

if TYPE_CHECKING:
    import pandas as pd

CARD = "sparring.json"


class TextTask(TextUnderTest, Task[TextSettings]):
    def __init__(self, settings: TextSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        Task.__init__(self, settings)
        require(
            model is None, "Text models are named by --model: save yours with save_pretrained, and give its folder."
        )
        note, begun = self.notes.append, list(self.readings.classes)
        if saved is None:
            data = open_data(settings, note, self.readings)
            self.data_classes, self.columns, self.label, tests = data.classes, data.columns, data.label, data.tests
            names = begun if sorted(map(folded, begun)) == sorted(map(folded, data.classes)) else None
            self.model, self.tokenizer = models.open_pretrained(
                settings.model, names or data.classes, (lambda _: None) if names else note, as_given=bool(names)
            )
            self.scale, self.may_be_trained = embedding_scale(self.model), self.model.kept_head
        else:
            self.model, self.tokenizer = models.open_saved(saved)
            card = read_stored(saved / CARD, "text", "label", "embedding_scale")
            self.columns, self.label, self.scale = card["text"], card["label"], card["embedding_scale"]
            self.data_classes = card["data_classes"]
            tests = (
                open_data(settings, note, self.readings).tests
                if settings.test_data is None
                else {"test": open_test(settings, self.columns, self.label, self.data_classes, note, self.readings)}
            )
        self.classes = models.classes_of(self.model)
        self.numbering = torch.tensor([[*map(folded, self.classes)].index(folded(name)) for name in self.data_classes])
        self.positive = int(self.numbering[1])
        self._settle_threat(self.data_classes)
        if self.edits:
            self.adapter = EditAdapter(
                self.model, self.tokenizer, self.edits, self.max_length, settings.edit_candidates
            )

        self.tests = {name: self._examples(texts, name) for name, texts in tests.items()}
        if saved is None:
            kept, held = training_rows(data.train.labels, settings)
            self.train = self._examples(data.train.only(kept), "training")
            self.validation = self._examples(data.train.only(held))
            layers = (settings.freeze_layers or 0) if self.edits else settings.freeze_layers
            self.frozen, count = models.lower_layers(self.model, layers)
            if self.frozen:
                note(f"After the warm-up, the embeddings and {count} layer(s) are frozen; see --freeze-layers.")
        self.adapter.inspect(self.train if saved is None else next(iter(self.tests.values())))

    def set_budget(self, eps: float) -> None:
        super().set_budget(eps * self.unit)

    def end_warmup(self) -> None:
        for weight in self.frozen:
            weight.requires_grad_(False)

    def save(self, folder: Path) -> None:
        self.tokenizer.model_max_length = self.max_length
        models.save_pretrained(self.model, self.tokenizer, folder)
        card = {"text": self.columns, "label": self.label, "max_length": self.max_length, "embedding_scale": self.scale}
        write_json(folder / CARD, {"format_version": FORMAT_VERSION, "data_classes": self.data_classes} | card)

    def restore(self, folder: Path) -> None:
        self.model.load_state_dict(models.open_saved(folder)[0].state_dict())

    @classmethod
    def without_downloads(cls, settings: TextSettings, saved: Path) -> TextSettings:
        return replace(settings, model=str(saved))

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        read_json(folder / CARD)
        models.open_saved(folder)

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> Any:
        opened, tokenizer = models.open_saved(folder)
        opened.tokenizer = tokenizer
        return opened

    @classmethod
    def exported(cls, folder: Path, model: nn.Module | None) -> Export:
        return export.exported(*models.open_saved(folder))

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> "pd.DataFrame":
        def note(text: str) -> None:
            console.say(f"Note: {text}")

        card = read_stored(folder / CARD, "text", "max_length")
        columns = texts_in(read_cells(source, layout, note, expected=card["text"]), card["text"], note)
        opened, tokenizer = models.open_saved(folder)
        labels, adapter = torch.zeros(len(columns[0]), dtype=torch.long), EmbeddingAdapter(opened)
        adapter.inspect(examples := Tokenised(tokenizer, columns, labels, card["max_length"], pad_id_of(opened)))
        if examples.truncated:
            note(f"{examples.truncated:,} of {len(examples):,} examples are truncated to {card['max_length']} tokens.")
        return prediction_table(
            _logits(adapter, examples).double().softmax(1).numpy(), models.classes_of(opened), *load_decision(folder)
        )


def _logits(adapter: EmbeddingAdapter | Any, examples: Examples) -> Tensor:
    assert examples.lengths is not None
    order = examples.lengths.argsort()
    with eval_mode(adapter), torch.no_grad(), full_precision(adapter.device):
        parts = [adapter(examples.batch(rows).to(adapter.device)).cpu() for rows in order.split(32)]
    return torch.cat(parts)[order.argsort()]
