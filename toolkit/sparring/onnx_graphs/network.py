"""A module that runs an ONNX file's graph in torch."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional
from sparring.onnx_graphs.nodes import Node, programme_for
from sparring.onnx_graphs.values import UnreadableGraph, integers, supported
from sparring.runtime.onnx import OnnxModel

if TYPE_CHECKING:
    from onnx import ModelProto

TOLERANCE = 1e-4  # As a share of 1 + the largest score.
TRIED_SIDE = 224  # Of the images that check a file whose sizes are open.
BRIGHTNESS = (1.0, 0.5, 0.1)  # Of those images. They differ, so that a step across the examples of a batch shows.


class OnnxNetwork(nn.Module):
    """From one tensor to the value named `output`, for batches of any size.

    Attributes:
        fixed_batch: the one size of batch that the file takes, if it has one.
        stretches: whether such a file can be run on a whole batch, with that size replaced wherever it reshapes.
            Otherwise it is run on one part after another.
    """

    def __init__(self, model: "ModelProto", source: str, output: str, fixed_batch: int | None) -> None:
        super().__init__()
        programme = programme_for(model, output)
        self.source = source
        self.output = output
        self.fixed_batch = fixed_batch
        self.stretches = True
        self.nodes = programme.nodes
        self.buffer_names = {name: f"constant{number}" for number, name in enumerate(programme.constants)}
        for name, tensor in programme.constants.items():
            self.register_buffer(self.buffer_names[name], tensor)
        self.varying = {source}  # The values that depend on the input.
        for node in self.nodes:
            if node.operator != "Shape" and self.varying.intersection(node.inputs):
                self.varying.update(node.outputs)
        self.last_reader = {name: number for number, node in enumerate(self.nodes) for name in node.inputs}

    def forward(self, x: Tensor) -> Tensor:
        if self.fixed_batch is None or self.stretches:
            return self._run(x)
        filled_up = torch.arange(len(x) + -len(x) % self.fixed_batch, device=x.device) % len(x)
        parts = [self._run(part).reshape(self.fixed_batch, -1) for part in x[filled_up].split(self.fixed_batch)]
        return torch.cat(parts)[: len(x)]

    def _run(self, x: Tensor) -> Tensor:
        values: dict[str, Tensor] = {name: getattr(self, buffer) for name, buffer in self.buffer_names.items()}
        values[self.source] = x
        for number, node in enumerate(self.nodes):
            arguments = [values[name] if name else None for name in node.inputs]
            if node.operator == "Reshape" and self.fixed_batch not in (None, len(x)):
                arguments[1] = self._stretched_shape(node, values, len(x))
            values |= node.run(arguments)
            for name in node.inputs:
                if self.last_reader[name] == number:
                    values.pop(name, None)
        return values[self.output]

    def _stretched_shape(self, node: Node, values: dict[str, Tensor], examples: int) -> Tensor:
        reshaped, shape = (values[name] for name in node.inputs)
        is_about_the_batch = node.inputs[0] in self.varying and reshaped.shape[:1] == (examples,)
        sizes = integers(shape)
        if is_about_the_batch and sizes[:1] == [self.fixed_batch]:
            return torch.tensor([examples, *sizes[1:]])
        return shape


def load_onnx(path: str | PathLike[str], *, shape: Sequence[int] | None = None) -> nn.Module:
    """An ONNX classifier as a module with gradients, which takes batches of any size. Its weights are not trained.

    It is checked against ONNX Runtime. Raises `UsageError` if the two differ, or with the name of an operator that
    it lacks.

    Args:
        shape: of one input, for that check, if the file leaves its sizes open and does not take images of 224 pixels.
    """
    path = Path(path)
    require(path.is_file(), f"There is no model file {path}. Check the path.")
    served = OnnxModel(path)
    return checked_network(graph_in(path), served, shape)


def graph_in(path: Path) -> "ModelProto":
    """With the weights from the files beside it, and with its own functions written out."""
    model = optional("onnx", "An ONNX model").load(str(path), format="protobuf")
    from onnx import inliner

    return inliner.inline_local_functions(model) if model.functions else model


def checked_network(model: "ModelProto", served: OnnxModel, shape: Sequence[int] | None = None) -> OnnxNetwork:
    """The graph, as far as the output that `served` gives. Raises `UnreadableGraph`."""
    supported(len(served.inputs) == 1, f"{len(served.inputs)} inputs, and not one")
    source = served.inputs[0]
    supported(source.type == "tensor(float)", f"an input of the type {source.type}, and not of float32")
    network = OnnxNetwork(model, source.name, served.output, served.fixed_batch).eval()

    x = inputs_to_try(served, shape)
    try:
        expected = torch.from_numpy(served({source.name: x.numpy()})).reshape(len(x), -1)
    except UsageError as error:
        raise UnreadableGraph(
            f"ONNX Runtime fails on inputs of the shape {tuple(x.shape[1:])}, which check it"
        ) from error

    difference = _difference(network, x, expected)
    if difference and network.fixed_batch is not None:
        network.stretches = False
        difference = _difference(network, x, expected)
    if difference:
        raise UnreadableGraph(difference)
    return network


def inputs_to_try(served: OnnxModel, shape: Sequence[int] | None = None) -> Tensor:
    sizes = shape or _sizes_to_try(served.inputs[0].shape[1:])
    generator = torch.Generator().manual_seed(0)
    return torch.stack([brightness * torch.rand(*sizes, generator=generator) for brightness in BRIGHTNESS])


def _sizes_to_try(stated: Sequence[int | str | None]) -> list[int]:
    sizes = [size if isinstance(size, int) else TRIED_SIDE for size in stated]
    channels_are_open = len(sizes) == 3 and not isinstance(stated[0], int) and sizes[2] not in (1, 3)
    return [3, *sizes[1:]] if channels_are_open else sizes


def _difference(network: OnnxNetwork, x: Tensor, expected: Tensor) -> str | None:
    try:
        with torch.no_grad():
            found = network(x)
    except (RuntimeError, ValueError, IndexError) as error:
        return f"torch fails on it ({first_line(error)})"
    if found.shape[:1] != x.shape[:1] or found.numel() != expected.numel():
        return f"it gives scores of the shape {tuple(found.shape)} for {len(x)} inputs"
    gap = float((found.reshape(len(x), -1) - expected).abs().max())
    is_close = gap <= TOLERANCE * (1 + float(expected.abs().max()))
    return None if is_close else f"its scores differ from ONNX Runtime's by {gap:.2g}"
