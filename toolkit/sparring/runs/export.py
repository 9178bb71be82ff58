"""A run's model as an ONNX file, which is checked against the model before it is written."""

import json
import tempfile
from os import PathLike
from pathlib import Path

import numpy as np
from torch import nn

from sparring.core import console
from sparring.core.errors import require
from sparring.core.optional import optional
from sparring.runs.finished import BestOrLast
from sparring.runs.task import kind_of
from sparring.runtime.onnx import OnnxModel
from sparring.storage.decision import read_decision
from sparring.storage.folder import Run
from sparring.storage.ownership import EXPORT, PRODUCER, write_export

TOLERANCE = 1e-4
MAX_BYTES = 2**31 - 1


def export(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    checkpoint: BestOrLast = "best",
    model: nn.Module | None = None,
) -> Path:
    """Write a run's model as ONNX, with one output, `probabilities`, and its classes and threshold in the metadata.

    Args:
        model: if the run trained a network of your own, an instance of it to take the weights.
    """
    opened = Run(Path(run))
    path = Path(out)
    require(path.suffix.lower() == ".onnx", f"The model is written as ONNX, so --out {path} should end in .onnx.")
    folder = opened.model_folder(checkpoint)
    EXPORT.check(path)
    optional("onnx", "Exporting")
    optional("onnxruntime", "Checking an export")
    exported = kind_of(opened.settings).store.export(folder, model)
    graph = exported.graph
    metadata = {"classes": json.dumps(exported.classes)}
    if len(exported.classes) == 2:
        decision = read_decision(folder, exported.classes)
        if decision.threshold is None and opened.has_figures:
            decision = decision.about(exported.classes.index(opened.own_metrics["positive_class"]))
        metadata["threshold"] = repr(decision.positive_threshold)
        metadata["positive_class"] = exported.classes[decision.positive]
    graph.producer_name = PRODUCER
    for node in graph.graph.node:  # The exporter notes where each came from, with this machine's paths.
        del node.metadata_props[:]
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=value)
    require(graph.ByteSize() <= MAX_BYTES, "The model is larger than 2 GB, which is the limit of one ONNX file.")
    with tempfile.TemporaryDirectory() as scratch:
        (trial := Path(scratch, "model.onnx")).write_bytes(content := graph.SerializeToString())
        served = OnnxModel(trial)
        worst = np.max([np.abs(served(inputs) - expected).max() for inputs, expected in exported.checks])
        require(
            worst <= TOLERANCE,
            f"The export differs from the model by {worst:.2g} in a probability, so it is not written.",
        )
        (companions := Path(scratch, "beside")).mkdir()
        if exported.beside:
            exported.beside(companions)
        beside = {file.name: file.read_bytes() for file in companions.iterdir() if file.is_file()}
    write_export(path, content, beside)
    console.say(f"Wrote {path}. Under ONNX Runtime it matches the model's probabilities to {max(worst, 1e-9):.0e}.")
    return path
