"""Text as a task."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sparring.core import console
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import wilson_interval
from sparring.evaluation.state import AttackState
from sparring.files.cells import read_cells
from sparring.files.layout import FileLayout
from sparring.files.names import folded
from sparring.files.predictions import prediction_table
from sparring.runs.task import Task, training_rows
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.storage.decision import load_decision
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json
from sparring_nlp import models
from sparring_nlp.data import Texts, advglue, open_data, open_test, texts_in
from sparring_nlp.embeddings import EmbeddingAdapter, embedding_scale
from sparring_nlp.settings import TextSettings
from sparring_nlp.tokens import Tokenised, longest_input, pad_id_of

if TYPE_CHECKING:
    import pandas as pd

CARD = "sparring.json"
SHOWN = 8


class TextTask(Task[TextSettings]):
    adapter: EmbeddingAdapter

    def __init__(self, settings: TextSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        super().__init__(settings)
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
            card = read_json(saved / CARD, "text", "label", "embedding_scale")
            self.columns, self.label, self.scale = card["text"], card["label"], card["embedding_scale"]
            self.data_classes = card.get("data_classes") or _classes_of(self.model)
            tests = (
                open_data(settings, note, self.readings).tests
                if settings.test_data is None
                else {"test": open_test(settings, self.columns, self.label, self.data_classes, note, self.readings)}
            )
        self.classes = _classes_of(self.model)
        self.numbering = torch.tensor([[*map(folded, self.classes)].index(folded(name)) for name in self.data_classes])
        self.positive = int(self.numbering[1])
        longest = longest_input(self.model, self.tokenizer)
        require(
            settings.max_length <= longest or settings.max_length == TextSettings.max_length,
            f"{settings.model} takes at most {longest} tokens, so lower --max-length {settings.max_length}.",
        )
        self.max_length = min(settings.max_length, longest)
        self.adapter = EmbeddingAdapter(self.model)
        self.unit = self.scale if settings.eps_unit == "relative" else 1.0
        sizes = {name: getattr(settings, name) for name in ("eps", "step_size", "sigma")}
        self.settings = replace(settings, **{name: size * self.unit for name, size in sizes.items() if size})

        self.tests = {name: self._tokenised(texts, name) for name, texts in tests.items()}
        if saved is None:
            kept, held = training_rows(data.train.labels, settings)
            self.train, self.validation = (
                self._tokenised(data.train.only(kept), "training"),
                self._tokenised(data.train.only(held)),
            )
            self.frozen, count = models.lower_layers(self.model, settings.freeze_layers)
            if self.frozen:
                self.notes.append(
                    f"After the warm-up, the embeddings and {count} layer(s) are frozen; see --freeze-layers."
                )
        self.adapter.inspect(self.train if saved is None else next(iter(self.tests.values())))

    def _tokenised(self, texts: Texts, name: str | None = None) -> Tokenised:
        examples = Tokenised(
            self.tokenizer, texts.columns, texts.labels, self.max_length, pad_id_of(self.model), self.numbering
        )
        if examples.truncated and name:
            self.notes.append(
                f"{examples.truncated:,} of {len(examples):,} {name} examples are truncated to {self.max_length} "
                "tokens; see --max-length."
            )
        return examples

    def set_budget(self, eps: float) -> None:
        super().set_budget(eps * self.unit)

    def identity(self) -> dict[str, Any]:
        return {"embedding_scale": float(f"{self.scale:.2g}")}

    def end_warmup(self) -> None:
        for weight in self.frozen:
            weight.requires_grad_(False)

    def threat(self, eps: float) -> list[str]:
        return [
            "The attacker may change the word embeddings of every token but padding; the result is not a sentence.",
            f"ε is in raw embedding values, and is {eps / self.scale:.3g} relative to this checkpoint's embedding "
            f"scale of {self.scale:.3g}.",
        ]

    def extra_figures(self, note: Callable[[str], None]) -> dict[str, Any]:
        figures: dict[str, Any] = {"relative_eps": self.settings.eps / self.scale}
        try:
            sets = advglue(self.settings.data)
        except UsageError as error:
            note(f"There is no AdvGLUE figure. {error}")
            return figures
        for name, texts in sets.items():
            examples = self._tokenised(texts)
            right = _logits(self.adapter, examples).argmax(1) == examples.labels
            accuracy = int(right.sum()) / len(right)
            entry = {"accuracy": accuracy, "examples": len(right), "interval": wilson_interval(accuracy, len(right))}
            figures.setdefault("advglue", {})[name] = entry
        return figures

    def exhibits(self, state: AttackState) -> list[Exhibit]:
        def verdict(logits: Tensor) -> str:
            return f"{self.classes[int(logits.argmax())]} ({logits.softmax(0).max():.0%})"

        rows = []
        for row in ((state.clean.argmax(1) == state.labels) & ~state.unbroken).nonzero()[:SHOWN, 0].tolist():
            assert state.batch.index is not None
            text = " ⟂ ".join(self._test_text(int(state.batch.index[row])))
            rows.append(
                [text if len(text) <= 300 else text[:300] + "…", verdict(state.clean[row]), verdict(state.logits[row])]
            )
        caption = (
            "Test examples that the attack broke. It changed their embeddings and not their words, and it stops "
            "as soon as the prediction is wrong."
        )
        return (
            [Exhibit("Before and after the attack", caption, columns=["Text", "Clean", "Attacked"], rows=rows)]
            if rows
            else []
        )

    def _test_text(self, row: int) -> list[str]:
        test = next(iter(self.tests.values()))
        assert isinstance(test, Tokenised)
        return [column[row] for column in test.columns]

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
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> "pd.DataFrame":
        def note(text: str) -> None:
            console.say(f"Note: {text}")

        card = read_json(folder / CARD, "text", "max_length")
        columns = texts_in(read_cells(source, layout, note, expected=card["text"]), card["text"], note)
        opened, tokenizer = models.open_saved(folder)
        labels, adapter = torch.zeros(len(columns[0]), dtype=torch.long), EmbeddingAdapter(opened)
        adapter.inspect(examples := Tokenised(tokenizer, columns, labels, card["max_length"], pad_id_of(opened)))
        if examples.truncated:
            note(f"{examples.truncated:,} of {len(examples):,} examples are truncated to {card['max_length']} tokens.")
        return prediction_table(
            _logits(adapter, examples).double().softmax(1).numpy(), _classes_of(opened), *load_decision(folder)
        )


def _classes_of(model: Any) -> list[str]:
    return [model.config.id2label[number] for number in range(model.config.num_labels)]


def _logits(adapter: EmbeddingAdapter | Any, examples: Examples) -> Tensor:
    assert examples.lengths is not None
    order = examples.lengths.argsort()
    with eval_mode(adapter), torch.no_grad(), full_precision(adapter.device):
        parts = [adapter(examples.batch(rows).to(adapter.device)).cpu() for rows in order.split(32)]
    return torch.cat(parts)[order.argsort()]
