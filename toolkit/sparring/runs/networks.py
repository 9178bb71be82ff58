"""A user's own network, named on the command line."""

import inspect

from torch import nn

from sparring.core.errors import require
from sparring.core.imports import imported


def own_network(name: str, classes: int) -> nn.Module:
    """Call "module:function", with the number of classes if it takes an argument. The user must have just typed it."""
    build = imported(name, "model")
    require(callable(build) and not isinstance(build, nn.Module), f"{name!r} must be a function or a class.")
    network = build(classes) if inspect.signature(build).parameters else build()
    require(isinstance(network, nn.Module), f"{name!r} must return a torch.nn.Module.")
    return network
