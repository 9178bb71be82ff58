"""Text as a task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sparring.core import console
from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.files.cells import read_cells
from sparring.files.layout import FileLayout
from sparring.files.names import folded
from sparring.files.predictions import prediction_table
from sparring.runs.epochs import EpochTrainer
from sparring.runs.onnx_models import Export
from sparring.runs.parts.kinds import RunOpening, TaskKind
from sparring.runs.parts.models import ModelStore, TrainedNetwork
from sparring.runs.parts.splits import TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.storage.decision import read_decision
from sparring.storage.migrations import read_stored
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json
from sparring_nlp.data.datasets import Texts, open_data, open_test, texts_in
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
EDIT_OPTIONS: dict[str, Any] = {
    "edits": None,
    "edit_kinds": (),
    "synonyms": None,
    "attacked_class": None,
    "attacked_text": None,
}


def _start(opening: RunOpening[TextSettings]) -> Job:
    settings = opening.settings
    text = _without_own_network(opening)
    data = open_data(settings, opening.note, opening.readings)
    begun = list(opening.readings.classes)
    names = begun if sorted(map(folded, begun)) == sorted(map(folded, data.classes)) else None
    text.model, text.tokenizer = models.open_pretrained(
        settings.model, names or data.classes, (lambda _: None) if names else opening.note, as_given=bool(names)
    )
    text.columns = data.columns
    text.scale = embedding_scale(text.model)
    trial = _trial(text, data.classes, data.label, data.tests)
    kept, held = training_rows(data.train.labels, settings)
    splits = TrainingSplits(text.examples(data.train.only(kept), "training"), text.examples(data.train.only(held)))
    layers = (settings.freeze_layers or 0) if text.edits else settings.freeze_layers
    frozen, count = models.lower_layers(text.model, layers)
    if frozen:
        opening.note(f"After the warm-up, the embeddings and {count} layer(s) are frozen; see --freeze-layers.")
    text.adapter.inspect(splits.train)

    def freeze() -> None:
        for weight in frozen:
            weight.requires_grad_(False)

    trainer = EpochTrainer(text.adapter, text.subject_for, end_warmup=freeze, may_be_trained=text.model.kept_head)
    return Job(trial, splits, trainer)


def _reopen(opening: RunOpening[TextSettings], saved: Path) -> RunTrial:
    settings = opening.settings
    text = _without_own_network(opening)
    text.model, text.tokenizer = models.open_saved(saved)
    card = read_stored(saved / CARD, "text", "label", "embedding_scale")
    text.columns = card["text"]
    text.scale = card["embedding_scale"]
    if settings.test_data is None:
        tests = open_data(settings, opening.note, opening.readings).tests
    else:
        test = open_test(settings, text.columns, card["label"], card["data_classes"], opening.note, opening.readings)
        tests = {"test": test}
    trial = _trial(text, card["data_classes"], card["label"], tests)
    text.adapter.inspect(trial.tests.first)
    return trial


def _without_own_network(opening: RunOpening[TextSettings]) -> TextUnderTest:
    require(
        opening.network is None,
        "Text models are named by --model: save yours with save_pretrained, and give its folder.",
    )
    return TextUnderTest(opening)


def _trial(text: TextUnderTest, data_classes: list[str], label: str, tests: dict[str, Texts]) -> RunTrial:
    text.classes = models.classes_of(text.model)
    text.numbering = torch.tensor([[*map(folded, text.classes)].index(folded(name)) for name in data_classes])
    text.settle(data_classes)
    if text.edits:
        candidates = text.settings.edit_candidates
        text.adapter = EditAdapter(text.model, text.tokenizer, text.edits, text.max_length, candidates)

    def save(folder: Path) -> None:
        text.tokenizer.model_max_length = text.max_length
        models.save_pretrained(text.model, text.tokenizer, folder)
        card = {"text": text.columns, "label": label, "max_length": text.max_length, "embedding_scale": text.scale}
        write_json(folder / CARD, {"format_version": FORMAT_VERSION, "data_classes": data_classes} | card)

    def restore(folder: Path) -> None:
        text.model.load_state_dict(models.open_saved(folder)[0].state_dict())

    examples: dict[str, Examples] = {name: text.examples(texts, name) for name, texts in tests.items()}
    decision = Decision(text.classes, int(text.numbering[1]))
    return text.trial(TrainedNetwork(text.adapter, save, restore), examples, decision)


def _for_evaluation(settings: TextSettings, changes: dict[str, Any], eps: float | None) -> TextSettings:
    """An ε asks about embeddings, and kinds of edit without synonyms drop the run's list."""
    if eps is not None:
        require("edits" not in changes, "--eps attacks embeddings, and --edits real text: choose one.")
        return replace(settings, **changes | EDIT_OPTIONS)
    if "edit_kinds" in changes and "synonyms" not in " ".join(changes["edit_kinds"]).lower():
        return replace(settings, **{"synonyms": None} | changes)
    return replace(settings, **changes)


class TextStore(ModelStore):
    def without_downloads(self, settings: TextSettings, folder: Path) -> TextSettings:
        return replace(settings, model=str(folder))

    def check(self, folder: Path) -> None:
        read_json(folder / CARD)
        models.open_saved(folder)

    def load(self, folder: Path, network: nn.Module | None) -> Any:
        opened, tokenizer = models.open_saved(folder)
        opened.tokenizer = tokenizer
        return opened

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        return export.exported(*models.open_saved(folder))

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> "pd.DataFrame":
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
            _logits(adapter, examples).double().softmax(1).numpy(), read_decision(folder, models.classes_of(opened))
        )


def _logits(adapter: EmbeddingAdapter | Any, examples: Examples) -> Tensor:
    assert examples.lengths is not None
    order = examples.lengths.argsort()
    with eval_mode(adapter), torch.no_grad(), full_precision(adapter.device):
        parts = [adapter(examples.batch(rows).to(adapter.device)).cpu() for rows in order.split(32)]
    return torch.cat(parts)[order.argsort()]


TEXT_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=TextStore(),
    evaluation_options=tuple(EDIT_OPTIONS),
    for_evaluation=_for_evaluation,
)
