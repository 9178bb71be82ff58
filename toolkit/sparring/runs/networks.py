"""A user's own network, named on the command line."""

import inspect
from pkgutil import resolve_name

from torch import nn

from sparring.core.errors import UsageError, first_line, require


def own_network(name: str, classes: int) -> nn.Module:
    """Call "module:function", with the number of classes if it takes an argument.

    Only a name that the user has just typed may come here. One read from a run folder would be code run from data.
    """
    try:
        build = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the model {name!r}: {first_line(error)}. Is it on PYTHONPATH?") from error
    require(callable(build) and not isinstance(build, nn.Module), f"{name!r} must be a function or a class.")
    network = build(classes) if inspect.signature(build).parameters else build()
    require(isinstance(network, nn.Module), f"{name!r} must return a torch.nn.Module.")
    return network
