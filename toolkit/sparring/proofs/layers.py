"""A ReLU network as a list of layers. Each names the earlier ones that it reads; the first is the input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

Shape = tuple[int, ...]
"""Of one example."""
INPUT = 0
"""The number of the input layer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """The input, or through a subclass, a function of earlier layers.

    Attributes:
        sources: the numbers of the layers that it reads.
        shape: of one example's output.
    """

    sources: tuple[int, ...]
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ReLU(Layer):
    """max(x, 0)."""


class Sum(Layer):
    """Of two layers of one shape, as at the end of a residual block."""


class Larger(Sum):
    """max(a, b), as the sum of a and ReLU(b − a). Its third source is b, from which it gets a narrower interval."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Affine(Layer):
    """`apply(x, weight) + bias`.

    Attributes:
        apply: takes the weight as an argument, so that a bound can pass |weight| in its place. Whatever else it
            multiplies by is positive, as in an average.
        transpose: from the coefficients of a linear function of the output, to those of the input.
        kind: "elementwise" if each output reads one input.
        terms: how many products add up to one output.
    """

    apply: Callable[[Tensor, Tensor], Tensor]
    transpose: Callable[[Tensor], Tensor]
    weight: Tensor
    bias: Tensor | None = None
    kind: Literal["linear", "convolution", "pooling", "elementwise"] = "elementwise"
    terms: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        output = self.apply(x, self.weight)
        return output if self.bias is None else output + self.bias

    @property
    def is_matrix(self) -> bool:
        """Whether each output is a row of `weight` times the whole input."""
        return self.kind == "linear" and len(self.shape) == 1

    def pulled_back(self, coefficients: Tensor) -> Tensor:
        """`transpose`, for [examples, functions, outputs]."""
        examples, functions, _ = coefficients.shape
        return self.transpose(coefficients.reshape(-1, *self.shape)).reshape(examples, functions, -1)

    def constant_of(self, coefficients: Tensor) -> Tensor | float:
        """What the bias adds to linear functions of the output, [examples, functions, outputs]."""
        if self.bias is None:
            return 0.0
        return coefficients @ self.bias.expand(1, *self.shape).flatten()


def reshaping(source: int, before: Shape, after: Shape) -> Affine:
    return Affine(
        sources=(source,),
        shape=after,
        apply=lambda x, _: x.reshape(len(x), *after),
        transpose=lambda coefficients: coefficients.reshape(len(coefficients), *before),
        weight=torch.ones(()),
    )


def needed_for(layers: Sequence[Layer], top: int) -> list[Layer]:
    """The layers from which `top` is computed, with their new numbers."""
    needed = {INPUT, top}
    for number in range(top, INPUT, -1):
        if number in needed:
            needed.update(layers[number].sources)
    numbers = {old: new for new, old in enumerate(sorted(needed))}
    return [replace(layers[old], sources=tuple(numbers[each] for each in layers[old].sources)) for old in numbers]


class ReluNetwork:
    """Sparring's copy of a module. The last layer gives the logits, of two classes or more.

    Attributes:
        top: the number of the last layer.
        units: for each ReLU layer's number, its part of a vector with an entry for every ReLU in the network.
        width: the length of that vector.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = list(layers)
        self.top = len(layers) - 1
        self.units: dict[int, slice] = {}
        self.width = 0
        for number, layer in enumerate(layers):
            if isinstance(layer, ReLU):
                self.units[number] = slice(self.width, self.width + layer.size)
                self.width += layer.size

    @property
    def inputs(self) -> int:
        return self.layers[INPUT].size

    @property
    def classes(self) -> int:
        return self.layers[self.top].size

    def up_to(self, top: int) -> "ReluNetwork":
        return ReluNetwork(self.layers[: top + 1])

    def logits(self, x: Tensor) -> Tensor:
        outputs = [x]
        for layer in self.layers[1:]:
            source = outputs[layer.sources[0]]
            if isinstance(layer, Affine):
                outputs.append(layer(source))
            elif isinstance(layer, Sum):
                outputs.append(source + outputs[layer.sources[1]])
            else:
                outputs.append(source.relu())
        return outputs[-1].reshape(len(x), -1)

    def leads(self, labels: Tensor) -> Tensor:
        """The label's logit less each rival's, as coefficients of the logits, [examples, classes - 1, classes]."""
        one_hot = torch.eye(self.classes, device=labels.device)
        rivals = torch.arange(self.classes - 1, device=labels.device)
        rivals = rivals + (rivals >= labels[:, None])  # Each example's classes but its own.
        return one_hot[labels, None] - one_hot[rivals]
