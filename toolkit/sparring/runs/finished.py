"""Using a finished run's model."""

from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn

from sparring.core.errors import require
from sparring.files.layout import FileLayout
from sparring.runs.parts.models import OwnModel
from sparring.runs.task import kind_of
from sparring.runtime.seeds import seeded
from sparring.storage.decision import read_decision
from sparring.storage.folder import Run

if TYPE_CHECKING:
    import pandas as pd

BestOrLast = Literal["best", "last"]


def load(run: str | PathLike[str], *, checkpoint: BestOrLast = "best", model: OwnModel = None) -> Any:
    """A run's model, on the CPU and in eval mode. Nothing in the folder is ever run as code.

    Images give a module from [0, 1] images to logits; tables, the fitted `AdversarialClassifier`; text, a transformers
    model with its tokenizer as `.tokenizer`. The estimator applies the run's threshold itself. The modules carry it as
    `threshold` (None if there is none), with the number of the class that it applies to as `positive`.

    Args:
        model: if the run trained a network of your own, an instance of it to take the weights. If it hardened a model
            with code of its own, that model.
    """
    opened = Run(Path(run))
    store = kind_of(opened.settings).store
    folder = opened.model_folder(checkpoint)
    with seeded(torch.device("cpu"), "load"):
        loaded = store.load(folder, model)
    if isinstance(loaded, nn.Module):
        decision = read_decision(folder)
        vars(loaded).update(threshold=decision.stated_threshold, positive=decision.positive)
    return loaded


def predict(
    run: str | PathLike[str],
    source: str | PathLike[str],
    *,
    checkpoint: BestOrLast = "best",
    layout: FileLayout | None = None,
    model: OwnModel = None,
) -> "pd.DataFrame":
    """A `prediction` and the class probabilities for each row of a file, or each image of a folder, in order."""
    opened = Run(Path(run))
    folder = opened.model_folder(checkpoint)
    require(Path(source).exists(), f"There is no file or folder {source}. Check the path.")
    return kind_of(opened.settings).store.predict(folder, Path(source), layout_of_new_file(layout, opened), model)


def layout_of_new_file(layout: FileLayout | None, run: Run) -> FileLayout:
    """Of the training file's flags only the decimal mark carries over, as it says what the numbers mean."""
    given = FileLayout(**{option.name: getattr(layout or FileLayout(), option.name) for option in fields(FileLayout)})
    settings = run.settings
    if given.decimal is None and isinstance(settings, FileLayout):
        return replace(given, decimal=settings.decimal)
    return given
