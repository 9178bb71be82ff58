"""An ONNX file, run by ONNX Runtime on the CPU."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from sparring.core.decision import Decision
from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional

if TYPE_CHECKING:
    from onnx import GraphProto

DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(string)": object,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": bool,
}
SCORE_TYPES = ("tensor(float", "tensor(double", "seq(map")
SCORE_NAMES = ("prob", "logit")  # They tell the scores from other outputs, such as an embedding.
FATAL_ERRORS_ONLY = 4
CATEGORY_LISTS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")  # Attributes of the encoders.
PASSING_ON = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


class OnnxModel:
    """A classifier's file.

    Args:
        changed: a graph to run in place of the file's own.

    Attributes:
        classes: the names of its scores, from its metadata or from the labels that it gives. None if it has neither.
        positive: with `threshold`, from the metadata of a file that Sparring exported.
        label_output: the output that gives each input's class, if there is one.
        operators: the kinds of node in a file that gives labels, such as "TreeEnsembleClassifier".
    """

    def __init__(self, path: Path, changed: bytes | None = None) -> None:
        self.path = path
        runtime = optional("onnxruntime", "An ONNX model")
        options = runtime.SessionOptions()
        options.log_severity_level = FATAL_ERRORS_ONLY
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self.session = runtime.InferenceSession(changed or str(path), options, providers=["CPUExecutionProvider"])
            metadata = self.session.get_modelmeta().custom_metadata_map
            self.classes: list[str] | None = json.loads(metadata.get("classes", "null"))
            self.threshold: float | None = json.loads(metadata.get("threshold", "null"))
        except Exception as error:  # ONNX Runtime's exceptions share no base.
            raise UsageError(f"{path} cannot be opened as ONNX ({first_line(error)}). Export it again.") from error
        self.positive: str | None = metadata.get("positive_class")

        self.inputs = self.session.get_inputs()
        for each in self.inputs:
            require(each.type in DTYPES, f"The input {each.name!r} of {path} is a {each.type}. Export it with floats.")
        outputs = self.session.get_outputs()
        scores = [each for each in outputs if each.type.startswith(SCORE_TYPES)]
        require(scores, f"{path} gives no scores, only {outputs[0].name!r}. Export it with its probabilities.")
        chosen = next((each for word in SCORE_NAMES for each in scores if word in each.name.lower()), scores[0])
        self.output = chosen.name

        may_give_labels = len(scores) < len(outputs) or chosen.type.startswith("seq(map")
        self.label_output: str | None = None
        self.operators: set[str] = set()
        if may_give_labels:
            graph = self._graph()
            found = {each.name: names for each in outputs if (names := _labels_behind(graph, each.name))}
            labels = next(iter(found.values()), None)
            self.classes = self.classes or labels
            if self.classes == labels:
                self.label_output = next(
                    (each.name for each in outputs if each.name in found and each not in scores), None
                )
            self.operators = {node.op_type for node in graph.node}

    @property
    def fixed_batch(self) -> int | None:
        """The one size of batch that it takes, if it has one."""
        size = (self.inputs[0].shape or [None])[0]
        return size if isinstance(size, int) and size > 0 else None

    @cached_property
    def category_lists(self) -> list[list[object]]:
        """What each of its encoders knows."""
        stored = [each for node in self._graph().node for each in node.attribute if each.name in CATEGORY_LISTS]
        return [[*(name.decode() for name in each.strings), *each.ints] for each in stored]

    def _graph(self) -> "GraphProto":
        library = optional("onnx", "An ONNX model")
        return library.load(str(self.path), format="protobuf", load_external_data=False).graph

    def decision(self, classes: Sequence[str]) -> Decision:
        """The one in its metadata, or else the likeliest class."""
        positive = 1 if self.positive is None else (self.classes or []).index(self.positive)
        return Decision(classes, positive).at(self.threshold)

    def __call__(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        """The scores."""
        return self._output(self.output, feeds)

    def predicted(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        """The class numbers that its `label_output` gives."""
        assert self.label_output is not None
        numbers = {name: number for number, name in enumerate(self.classes or ())}
        return np.array([numbers[str(label)] for label in self._output(self.label_output, feeds).ravel().tolist()])

    def _output(self, output: str, feeds: dict[str, np.ndarray]) -> np.ndarray:
        """A file that takes batches of one size only is given those."""
        feeds = {each.name: feeds[each.name].astype(DTYPES[each.type]) for each in self.inputs}
        size = self.fixed_batch
        if size is None:
            return self._run(output, feeds)
        count = len(feeds[self.inputs[0].name])
        scores = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size) % count  # The last batch is filled up from the first.
            found = self._run(output, {name: values[rows] for name, values in feeds.items()})
            has_lost_the_batch = size == 1 and found.shape[:1] != (1,)  # As after a plain `squeeze()`.
            scores.append(found[None] if has_lost_the_batch else found)
        return np.concatenate(scores)[:count]

    def _run(self, output: str, feeds: dict[str, np.ndarray]) -> np.ndarray:
        try:
            (scores,) = self.session.run([output], feeds)
        except Exception as error:
            raise UsageError(f"The ONNX model fails on these inputs: {first_line(error)}.") from error
        if not isinstance(scores, list):
            return scores
        # scikit-learn's converter gives a dict for each row, whose keys are sorted, and so not in the classes' order.
        keys = list(scores[0])
        by_name = {str(key): key for key in keys}
        if self.classes is not None and {*self.classes} == {*by_name}:
            keys = [by_name[name] for name in self.classes]
        return np.array([[row[key] for key in keys] for row in scores])


def _labels_behind(graph: "GraphProto", output: str) -> list[str] | None:
    """The class labels from which an output chooses, in the order of the scores; None if it is no such output."""
    from onnx import helper, numpy_helper

    makers = {name: node for node in graph.node for name in node.output}
    while output in makers and makers[output].op_type in PASSING_ON:
        output = makers[output].input[0]
    if output not in makers:
        return None
    node = makers[output]

    # A classifier operator, and ZipMap, hold the labels themselves. Other models look the best score's up in a list.
    labels = [helper.get_attribute_value(each) for each in node.attribute if each.name.startswith("classlabels_")]
    looks_up = node.op_type in ("ArrayFeatureExtractor", "Gather")
    if looks_up:
        lists = [each for each in graph.initializer if each.name == node.input[0] and len(each.dims) == 1]
        labels = [numpy_helper.to_array(each).tolist() for each in lists if each.data_type != each.FLOAT]
    names: list[object] = next((each for each in labels if each), [])
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names] or None
