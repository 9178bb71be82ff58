"""An ONNX file under audit. ONNX Runtime gives every answer that counts, and the graph only gradients and proofs."""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from sparring.adversary.outputs import scores_in
from sparring.onnx_graphs.network import TOLERANCE, OnnxNetwork, checked_network, graph_in, inputs_to_try
from sparring.onnx_graphs.nodes import Node
from sparring.proofs.tracing import NotProvable, is_tracing
from sparring.runtime.onnx import OnnxModel

if TYPE_CHECKING:
    from onnx import ModelProto

Squashing = Callable[[Tensor], Tensor]

SQUASHING: dict[str, Squashing] = {
    "Softmax": lambda logits: logits.softmax(1),
    "LogSoftmax": lambda logits: logits.log_softmax(1),
    "Sigmoid": torch.sigmoid,
}
RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


class RuntimeNetwork(nn.Module):
    """A file's scores, with no gradients. `why_no_graph` is for whoever asks for a proof."""

    def __init__(self, model: OnnxModel, why_no_graph: str = "it runs outside torch") -> None:
        super().__init__()
        self.model = model
        self.why_no_graph = why_no_graph

    def forward(self, x: Tensor) -> Tensor:
        if is_tracing():
            raise NotProvable(self.why_no_graph)
        scores = self.model({self.model.inputs[0].name: x.detach().cpu().contiguous().numpy()})
        return torch.from_numpy(scores).float().to(x.device)


class ServedNetwork(nn.Module):
    """Both ways to a file's logits, and the softmax or sigmoid that follows them, if there is one.

    That last node always runs in torch, where the evaluator sees the logits behind probabilities that round to 0 or 1.
    """

    def __init__(self, runtime: RuntimeNetwork, graph: OnnxNetwork, squashing: Squashing | None) -> None:
        super().__init__()
        self.runtime = runtime
        self.graph = graph
        self.squashing = squashing

    def forward(self, x: Tensor) -> Tensor:
        needs_graph = is_tracing() or (torch.is_grad_enabled() and x.requires_grad)
        scores = self.graph(x) if needs_graph else self.runtime(x)
        return scores if self.squashing is None else self.squashing(scores_in(scores, len(x)))


def with_gradients(served: OnnxModel) -> ServedNetwork:
    """Raises `UnreadableGraph`."""
    model = graph_in(served.path)
    whole = ServedNetwork(RuntimeNetwork(served), checked_network(model, served), None)
    last = _last_step(whole.graph)
    if last is None or last.operator not in SQUASHING:
        return whole
    logits = OnnxModel(served.path, _ending_at(model, last.inputs[0]).SerializeToString())
    parted = ServedNetwork(RuntimeNetwork(logits), checked_network(model, logits), SQUASHING[last.operator])
    x = inputs_to_try(served)
    is_over_the_classes = torch.allclose(parted(x), scores_in(whole(x), len(x)), rtol=TOLERANCE, atol=TOLERANCE)
    return parted if is_over_the_classes else whole


def _last_step(graph: OnnxNetwork) -> Node | None:
    """The node that computes the output, which others may then reshape."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    node = makers.get(graph.output)
    while node is not None and node.operator in RESHAPING:
        node = makers.get(node.inputs[0])
    return node


def _ending_at(model: "ModelProto", value: str) -> "ModelProto":
    from onnx import TensorProto, helper

    shorter = deepcopy(model)
    del shorter.graph.output[:]
    shorter.graph.output.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
    return shorter
