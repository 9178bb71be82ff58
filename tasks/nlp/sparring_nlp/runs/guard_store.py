"""Loading, asking and exporting a hardened run's model."""

from pathlib import Path
from typing import TYPE_CHECKING

from sparring.core.decision import Decision
from sparring.core.errors import UsageError, require
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.runs.onnx_models import Export
from sparring.runs.parts.models import ModelStore, OwnModel
from sparring.runs.parts.serving import Draft, Serving
from sparring_nlp.data.files import read_texts
from sparring_nlp.guard.estimator import TextGuard
from sparring_nlp.guard.screen import MAX_CHARACTERS, USUAL_WINDOW
from sparring_nlp.runs.cores import TransformerCore
from sparring_nlp.runs.guard_card import GuardCard, open_guarded
from sparring_nlp.runs.store import say_note

if TYPE_CHECKING:
    import pandas as pd


class GuardStore(ModelStore):
    def open_own(self, name: str, classes: int) -> OwnModel:
        """It is opened with the run, whose card says how."""
        return name

    def check(self, folder: Path) -> None:
        if GuardCard.read(folder).own_code is None:
            open_guarded(folder, None)

    def load(self, folder: Path, network: OwnModel) -> TextGuard:
        held = open_guarded(folder, network)
        core = held.core
        screen = held.screen
        flagged = None if screen is None else screen.flagged
        label = GuardCard.read(folder).label
        guard = TextGuard(
            core.users_model,
            core.classifier.window.tokenizer if isinstance(core, TransformerCore) else None,
            attacked_class=label or (None if flagged is None else core.classifier.decision.classes[flagged]),
            window=screen.window if screen else USUAL_WINDOW,
            max_characters=screen.max_characters if screen else MAX_CHARACTERS,
        )
        return guard.holding(core.users_model, screen, held.decision)

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: OwnModel) -> "pd.DataFrame":
        held = open_guarded(folder, network)
        (column,) = read_texts(source, layout, held.columns.text, say_note).columns
        texts = list(column)
        guarded = held.guarded()
        if held.screen is not None and held.screen.flagged is not None:
            limit = held.screen.max_characters
            if unread := sum(len(text) > limit for text in texts):
                say_note(f"{unread:,} text(s) have more than {limit:,} characters, and are flagged unread.")
        chances = guarded.answers(texts)
        if not held.decision.by_predict:
            return prediction_table(chances, held.decision)
        names = [held.decision.classes[label] for label in guarded.labels(texts, held.decision)]
        return prediction_table(chances, Decision(held.decision.classes)).assign(prediction=names)

    def export(self, folder: Path, network: OwnModel) -> Export:
        raise UsageError(
            "One ONNX file cannot hold a guard, and the model is not robust without it. Give --out FOLDER."
        )

    def serving(self, folder: Path, network: OwnModel, draft: Draft) -> Serving:
        own_code = GuardCard.read(folder).own_code
        require(
            own_code is None,
            f"The model has code of its own ({own_code}), which an export cannot carry. Serve "
            "sparring.load(RUN, model=your_model) instead.",
        )
        held = open_guarded(folder, None)
        return held.core.serving(held.guarded(), held.decision, draft)
