"""From a file's graph to the nodes and constants that its scores need."""

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sparring.onnx_graphs.operators import OPERATORS, operator_for
from sparring.onnx_graphs.values import DTYPES, UnreadableGraph, supported

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

STANDARD = ("", "ai.onnx")  # The names of ONNX's own set of operators.


@dataclass(frozen=True, kw_only=True)
class Node:
    """An input with no name is one that is left out. Of the outputs, only those that are used are named."""

    operator: str
    version: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, object]

    def run(self, arguments: list[Tensor | None]) -> dict[str, Tensor]:
        function = operator_for(self.operator, self.version)
        given = [each for each in arguments if each is not None]
        if len(given) == len(arguments):
            results = function(*given, **self.attributes)
        else:
            by_name = zip(inspect.signature(function).parameters, arguments, strict=False)
            results = function(**{name: each for name, each in by_name if each is not None}, **self.attributes)
        several = (results,) if isinstance(results, Tensor) else results
        return dict(zip(self.outputs, several, strict=False))


@dataclass(frozen=True)
class Programme:
    """The nodes, in an order in which they can run, and the tensors that the file holds for them."""

    nodes: list[Node]
    constants: dict[str, Tensor]


def programme_for(model: "ModelProto", output: str) -> Programme:
    version = max(each.version for each in model.opset_import if each.domain in STANDARD)
    used = {output}
    needed = []
    for node in reversed(model.graph.node):
        if used.intersection(node.output):
            needed.append(node)
            used.update(filter(None, node.input))
    needed.reverse()

    lacking = sorted({node.op_type for node in needed if not _is_known(node)})
    supported(not lacking, f"the operator {', '.join(lacking)}")
    constants = {each.name: _tensor(each) for each in model.graph.initializer if each.name in used}
    nodes = []
    for node in needed:
        if node.op_type == "Constant":
            constants[node.output[0]] = torch.as_tensor(_value(node.attribute[0]))
        else:
            nodes.append(_checked(node, version, used))
    return Programme(nodes, constants)


def _is_known(node: "NodeProto") -> bool:
    return node.domain in STANDARD and (node.op_type in OPERATORS or node.op_type == "Constant")


def _checked(node: "NodeProto", version: int, used: set[str]) -> Node:
    attributes = {each.name: _value(each) for each in node.attribute}
    if node.op_type == "Split":
        attributes["num_outputs"] = len(node.output)
    else:
        supported(not used.intersection(node.output[1:]), f"a second output of {node.op_type}")
    inputs = list(node.input)
    while inputs and not inputs[-1]:
        inputs.pop()
    try:
        inspect.signature(operator_for(node.op_type, version)).bind(*inputs, **attributes)
    except TypeError as error:
        raise UnreadableGraph(f"it uses the operator {node.op_type} in a form that is not known ({error})") from None
    return Node(operator=node.op_type, version=version, inputs=inputs, outputs=list(node.output), attributes=attributes)


def _value(attribute: "AttributeProto") -> object:
    from onnx import TensorProto, helper

    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def _tensor(stored: "TensorProto") -> Tensor:
    from onnx import numpy_helper

    supported(stored.data_type in DTYPES, f"weights of the data type {stored.data_type}")
    return torch.tensor(numpy_helper.to_array(stored))
