"""A run's model as an ONNX file, or as a folder that serves it. Each is checked before it is written."""

import json
import tempfile
from os import PathLike
from pathlib import Path

from torch import nn

from sparring.core import console
from sparring.core.errors import require
from sparring.core.optional import optional
from sparring.runs.finished import BestOrLast
from sparring.runs.onnx_models import require_agreement
from sparring.runs.serving.folder import export_folder
from sparring.runs.task import kind_of
from sparring.runtime.onnx import OnnxModel
from sparring.storage.decision import read_decision
from sparring.storage.folder import Run
from sparring.storage.ownership import EXPORT, write_export

OTHER_FORMATS = (
    ".bin", ".csv", ".gz", ".h5", ".joblib", ".json", ".pickle", ".pkl", ".pt", ".pth", ".py", ".safetensors", ".skops",
    ".tar", ".tflite", ".txt", ".zip",
)  # fmt: skip


def export(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    checkpoint: BestOrLast = "best",
    model: nn.Module | None = None,
) -> Path:
    """Write a run's model for serving, with neither Sparring nor torch.

    Args:
        out: a folder, which gets a `serve.py` that takes raw inputs, and all that it needs. Or a file that ends in
            .onnx, with one output, `probabilities`, and the classes and the threshold in its metadata.
        model: if the run trained a network of your own, an instance of it to take the weights.
    """
    opened = Run(Path(run))
    path = Path(out)
    require(
        path.suffix.lower() not in OTHER_FORMATS or path.is_dir(),
        f"The model is written as ONNX or as a folder, so --out {path} should end in .onnx, or name a folder.",
    )
    folder = opened.model_folder(checkpoint)
    if path.suffix.lower() == ".onnx":
        _export_file(opened, folder, model, path)
    else:
        export_folder(kind_of(opened.settings).store, folder, model, path)
    return path


def _export_file(run: Run, folder: Path, network: nn.Module | None, path: Path) -> None:
    EXPORT.check(path)
    optional("onnx", "Exporting")
    optional("onnxruntime", "Checking an export")
    exported = kind_of(run.settings).store.export(folder, network)
    content = exported.content(_metadata(run, folder, exported.classes))
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "model.onnx")
        trial.write_bytes(content)
        served = OnnxModel(trial)
        worst = max(require_agreement(served(inputs), expected) for inputs, expected in exported.checks)
        companions = Path(scratch, "beside")
        companions.mkdir()
        if exported.beside:
            exported.beside(companions)
        beside = {file.name: file.read_bytes() for file in companions.iterdir() if file.is_file()}
    write_export(path, content, beside)
    console.say(f"Wrote {path}. Under ONNX Runtime it matches the model's probabilities to {max(worst, 1e-9):.0e}.")


def _metadata(run: Run, folder: Path, classes: list[str]) -> dict[str, str]:
    metadata = {"classes": json.dumps(classes)}
    if len(classes) == 2:
        decision = read_decision(folder, classes)
        if decision.threshold is None and run.has_figures:
            decision = decision.about(classes.index(run.own_metrics["positive_class"]))
        metadata["threshold"] = repr(decision.positive_threshold)
        metadata["positive_class"] = classes[decision.positive]
    return metadata
