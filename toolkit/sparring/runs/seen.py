"""What a run trained on, so that later test data can be checked for it."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.files.reading import Note
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.parts.splits import TrainingSplits
from sparring.runs.task import kind_of, start_job
from sparring.storage.folder import Run
from sparring.storage.tensors import load_state, save_state

SEEN = "seen.safetensors"


def digests_of_splits(splits: TrainingSplits) -> np.ndarray:
    return np.unique(np.concatenate([splits.train.digests(), splits.validation.digests()]))


def save_seen(folder: Path, digests: np.ndarray) -> None:
    save_state(folder / SEEN, {"digests": torch.from_numpy(digests.astype(np.int64))})


def seen_share(test: Examples, run: Run, network: nn.Module | None, note: Note) -> float:
    """The share of these examples that the run trained or validated on."""
    return float(np.isin(test.digests(), _trained_on(run, network, note)).mean())


def _trained_on(run: Run, network: nn.Module | None, note: Note) -> np.ndarray:
    """The stored digests; or where that file is absent, those of the run's data."""
    if (run.folder / SEEN).exists():
        return load_state(run.folder / SEEN)["digests"].numpy()
    settings = kind_of(run.settings).store.without_downloads(run.settings, run.model_folder())
    try:
        require(not run.settings.hardens, "A model file that a run folder names is never opened.")
        require(network is not None or ":" not in run.settings.model, "A name in a run folder is never imported.")
        return digests_of_splits(start_job(RunOpening.of(settings, run.config, network)).splits)
    except UsageError:
        note("The training data is out of reach, so the test examples were not checked for ones that it holds too.")
        return np.empty(0, np.int64)
