"""An ONNX file, run by ONNX Runtime on the CPU."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional

DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(string)": object,
}
DTYPES |= {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": bool}


class OnnxModel:
    """A classifier's file. `classes`, `positive` and `threshold` come from its metadata, where it has them."""

    def __init__(self, path: Path) -> None:
        runtime = optional("onnxruntime", "An ONNX model")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        try:
            self.session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
            metadata = self.session.get_modelmeta().custom_metadata_map
            self.classes: list[str] | None = json.loads(metadata.get("classes", "null"))
            self.threshold: float | None = json.loads(metadata.get("threshold", "null"))
        except Exception as error:  # ONNX Runtime's exceptions share no base.
            raise UsageError(f"{path} cannot be opened as ONNX ({first_line(error)}). Export it again.") from error
        self.positive: str | None = metadata.get("positive_class")
        self.inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        for each in self.inputs:
            require(each.type in DTYPES, f"The input {each.name!r} of {path} is a {each.type}. Export it with floats.")
        scores = [each for each in outputs if each.type.startswith(("tensor(float", "tensor(double", "seq(map"))]
        require(scores, f"{path} gives no scores, only {outputs[0].name!r}. Export it with its probabilities.")
        self.output = next((each for each in scores if "prob" in each.name.lower()), scores[0]).name

    def __call__(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        """The scores. A file that takes batches of one size only is given those."""
        feeds = {each.name: feeds[each.name].astype(DTYPES[each.type]) for each in self.inputs}
        count, size = len(next(iter(feeds.values()))), (self.inputs[0].shape or [None])[0]
        if not isinstance(size, int) or size < 1:
            return self._run(feeds)
        batches = (np.arange(start, start + size) % count for start in range(0, count, size))
        return np.concatenate([self._run({name: part[rows] for name, part in feeds.items()}) for rows in batches])[
            :count
        ]

    def _run(self, feeds: dict[str, np.ndarray]) -> Any:
        try:
            (scores,) = self.session.run([self.output], feeds)
        except Exception as error:
            raise UsageError(f"The ONNX model fails on these inputs: {first_line(error)}.") from error
        if isinstance(scores, list):  # scikit-learn's converter gives a dict for each row.
            self.classes = self.classes or [str(name) for name in scores[0]]
            return np.array([list(row.values()) for row in scores])
        return scores
