"""What the table runs hand to `sparring export RUN --out FOLDER`."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sparring.core.decision import Decision
from sparring.core.optional import optional
from sparring.runs.parts.serving import Draft, Probe, Serving
from sparring_tabular.schema import Schema
from sparring_tabular.serving.columns import Column, Columns

LIBRARY_SCRIPT = "sparring_tabular.serving.library_model"
NETWORK_SCRIPT = "sparring_tabular.serving.network_model"


def trained_columns(schema: Schema, model_names: Sequence[str]) -> Columns:
    """Those of a model that Sparring trained. It has a name for each of `schema.used`."""
    names = dict(zip(schema.used, model_names, strict=True))
    numbers = [Column(each.name, names[each.name], "number", decimal=each.decimal) for each in schema.numeric]
    texts = [
        Column(each.name, names[each.name], "text", each.categories, any_spelling=True) for each in schema.categorical
    ]
    return Columns([*numbers, *texts])


def library_serving(file: Path, columns: Columns, decision: Decision, probes: Sequence[Probe], draft: Draft) -> Serving:
    """For a model in its library's own file, or in one of skops or joblib."""
    if file.parent != draft.files:
        shutil.copyfile(file, draft.files / file.name)
    trusted = []
    libraries = [file.stem, "sklearn"]
    if file.suffix == ".skops":
        trusted = optional("skops.io", "A skops file").get_untrusted_types(file=file)
        libraries = ["skops", "sklearn", *(name.partition(".")[0] for name in trusted)]
    return Serving(
        script=LIBRARY_SCRIPT,
        decision=decision,
        probes=probes,
        details={"file": file.name, "columns": columns.to_dict(), "trusted": trusted},
        libraries=libraries,
    )


def probes_of(frames: Sequence[pd.DataFrame], probabilities: Callable[[pd.DataFrame], np.ndarray]) -> list[Probe]:
    return [Probe(frame, probabilities(frame)) for frame in frames]
