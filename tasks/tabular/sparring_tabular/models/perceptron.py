"""scikit-learn's `MLPClassifier`."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier
from torch import nn

from sparring_tabular.models.base import TableModel, overridden
from sparring_tabular.models.ensemble import NotExact


class Perceptron(TableModel):
    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, MLPClassifier)

    def network(self) -> nn.Sequential:
        """A copy, from its inputs to a logit for each class. Raises `NotExact` unless proofs understand it."""
        served = self.served
        if changed := overridden(served, ["sklearn"]):
            raise NotExact(f"it is a {type(served).__name__}, whose own {changed} may change its answers")
        if served.activation not in ("relu", "identity"):
            raise NotExact(f"its activation is {served.activation}, and only relu is bounded")
        return dense_layers(served.coefs_, served.intercepts_, has_relu=served.activation == "relu")


def dense_layers(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], *, has_relu: bool) -> nn.Sequential:
    """In float64, from weights of shape [inputs, outputs]. A single output becomes the second of two logits."""
    layers: list[nn.Module] = []
    for number, (weight, bias) in enumerate(zip(weights, biases, strict=True), 1):
        is_last = number == len(weights)
        if is_last and len(bias) == 1:
            weight = np.column_stack([np.zeros_like(weight), weight])
            bias = np.append(0, bias)
        layer = nn.Linear(len(weight), len(bias), device="meta")  # It draws no random numbers.
        layer.weight = nn.Parameter(torch.tensor(weight.T, dtype=torch.float64), requires_grad=False)
        layer.bias = nn.Parameter(torch.tensor(bias, dtype=torch.float64), requires_grad=False)
        layers += [layer, nn.ReLU()] if has_relu and not is_last else [layer]
    return nn.Sequential(*layers)
