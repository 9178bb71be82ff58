"""A hardened run's model: a core, the guard in front of it, and the card that describes both."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.runs.onnx_models import TOLERANCE
from sparring.runs.parts.models import OwnModel, TrainedModel
from sparring.storage.decision import read_decision
from sparring.storage.writing import FORMAT_VERSION, damaged, read_json, write_json
from sparring_nlp.data.files import Columns
from sparring_nlp.guard.classifier import SAMPLE, Guarded, GuardedClassifier
from sparring_nlp.guard.screen import Screen
from sparring_nlp.runs.cores import CORES, CodeCore, Core, Reopening

GUARD_CARD = "guard.json"


@dataclass(frozen=True)
class Fitting:
    """What a hardening has learned. With no screen, it is the model as the user gave it."""

    core: object
    screen: Screen | None = None


@dataclass
class GuardedModel(TrainedModel[Fitting]):
    """A core, behind the screen that is in use.

    Attributes:
        decision: with the classes' names in the run, and the attacked one as the positive class.
        numbering: the model's number for each of the data's classes.
    """

    core: Core
    decision: Decision
    columns: Columns
    numbering: list[int]
    screen: Screen | None = None

    def guarded(self) -> Guarded:
        return Guarded(self.core.classifier, self.screen)

    def classifier(self) -> GuardedClassifier:
        return GuardedClassifier(self.guarded, self.decision)

    def to(self, device: torch.device) -> None:
        self.core.to(device)

    def learned(self) -> Fitting:
        return Fitting(self.core.learned(), self.screen)

    def use(self, learned: Fitting) -> None:
        self.core.use(learned.core)
        self.screen = learned.screen

    def save(self, folder: Path) -> None:
        inner = self.core.classifier
        self.core.save(folder)
        card = {
            "format_version": FORMAT_VERSION,
            "form": self.core.form,
            "own_code": self.core.own_code,
            "classes": list(self.decision.classes),
            "positive": self.decision.positive,
            "columns": self.columns._asdict(),
            "numbering": self.numbering,
            "label": inner.label and inner.label.labels[inner.label.output],
            "max_length": inner.window.length if inner.window else 0,
            "sample_answers": _sample_answers(self.core).tolist(),
            "screen": self.screen and self.screen.to_dict(),
        }
        write_json(folder / GUARD_CARD, card)

    def restore(self, folder: Path) -> None:
        given = self.core.users_model if self.core.own_code else None
        self.use(open_guarded(folder, given).learned())


@dataclass(frozen=True, kw_only=True)
class GuardCard:
    """As `GuardedModel.save` writes it.

    Attributes:
        sample_answers: the core's probabilities on a few texts, by which a model that is given again is recognised.
    """

    form: str
    own_code: str | None
    classes: list[str]
    positive: int
    columns: Columns
    numbering: list[int]
    label: str | None
    max_length: int
    sample_answers: list[list[float]]
    screen: Screen | None

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_json(folder / GUARD_CARD, "format_version", "form", "columns", "screen")
        del stored["format_version"]
        try:
            parts: dict[str, Any] = {
                "columns": Columns(**stored["columns"]),
                "screen": stored["screen"] and Screen(**stored["screen"]),
            }
            card = cls(**stored | parts)
        except TypeError as error:
            raise damaged(folder / GUARD_CARD, error) from error
        if card.form not in CORES:
            raise damaged(folder / GUARD_CARD, f"there is no form {card.form!r}")
        return card


def is_guarded(folder: Path) -> bool:
    """Whether a run's model folder is a hardening's."""
    return (folder / GUARD_CARD).exists()


def open_guarded(folder: Path, given: OwnModel) -> GuardedModel:
    """`given` is the user's own model, or what --model named, if the run cannot hold it."""
    card = GuardCard.read(folder)
    require(
        given is not None or card.own_code is None,
        f"The model behind this guard has code of its own ({card.own_code}), which a run does not hold. Give it again: "
        "--model to predict and evaluate, or model= to sparring.load.",
    )
    core = CORES[card.form].reopened(Reopening(folder, card.label, card.max_length, given if card.own_code else None))
    answers = _sample_answers(core)
    is_same = answers.shape == np.shape(card.sample_answers) and np.allclose(
        answers, card.sample_answers, atol=TOLERANCE
    )
    # A random model never answers alike, so it cannot be recognised.
    is_random = not is_same and not np.array_equal(answers, _sample_answers(core))
    if isinstance(core, CodeCore):
        require(is_same or is_random, "That is not the model that was hardened: its answers differ. Give that one.")
    elif not (is_same or is_random):
        raise damaged(folder, "its model does not answer as it did when it was saved")
    decision = read_decision(folder, card.classes).about(card.positive)
    if card.screen is None and decision.threshold is None:
        decision = replace(decision, by_predict=core.classifier.decision.by_predict)
    return GuardedModel(core, decision, card.columns, card.numbering, card.screen)


def _sample_answers(core: Core) -> np.ndarray:
    return Guarded(core.classifier, None).answers(list(SAMPLE))
