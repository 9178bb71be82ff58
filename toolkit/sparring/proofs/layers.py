"""A ReLU network as a list of layers. Each names the earlier ones that it reads; the first is the input."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    sources: tuple[int, ...]
    shape: tuple[int, ...]  # Of one example's output.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ReLU(Layer):
    pass


class Sum(Layer):
    pass


@dataclass(frozen=True, eq=False)
class Affine(Layer):
    """`apply(x, weight) + bias`. Whatever else `apply` multiplies by is positive, as in an average.

    Args:
        transpose: from coefficients of the output to those of the input.
        kind: "linear", "convolution", "pooling", or "elementwise" if each output reads one input.
        terms: the products that add up to one output.
    """

    apply: Callable[[Tensor, Tensor], Tensor]
    transpose: Callable[[Tensor], Tensor]
    weight: Tensor
    bias: Tensor | None = None
    kind: str = "elementwise"
    terms: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        return self.apply(x, self.weight) if self.bias is None else self.apply(x, self.weight) + self.bias


class Network(list[Layer]):
    """The last layer gives the logits; or with one output, the second class's lead.

    Attributes:
        units: for each ReLU layer, its part of a vector with an entry for every ReLU in the network.
        width: the length of that vector.
    """

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__(layers)
        self.units, self.width = dict[int, slice](), 0
        for at, layer in enumerate(layers):
            if isinstance(layer, ReLU):
                self.units[at] = slice(self.width, self.width + layer.size)
                self.width += layer.size

    def logits(self, x: Tensor) -> Tensor:
        values = [x]
        for layer in self[1:]:
            first, *others = (values[source] for source in layer.sources)
            values.append(layer(first) if isinstance(layer, Affine) else first + others[0] if others else first.relu())
        output = values[-1].reshape(len(x), -1)
        return torch.cat([0 * output, output], dim=1) if output.shape[1] == 1 else output

    def leads(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's rival classes, and the coefficients of the output that give the label's lead over each."""
        outputs, device = self[-1].size, labels.device
        classes = torch.eye(outputs, device=device) if outputs > 1 else torch.tensor([[0.0], [1.0]], device=device)
        rivals = torch.arange(len(classes) - 1, device=device)
        rivals = rivals + (rivals >= labels[:, None])
        return rivals, classes[labels, None] - classes[rivals]
