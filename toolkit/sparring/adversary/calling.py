"""Calling a model that was not written to be attacked.

A few trial calls find which workarounds a model needs. Each workaround wraps a `Reader`, so a model that needs none is
called directly.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from sparring.core.errors import UsageError, require
from sparring.core.model_errors import model_failed

Reader = Callable[[nn.Module, Tensor], Tensor]
"""Calls a model on a batch, and gives one row of scores per example."""
Workaround = Callable[[Reader, nn.Module, Tensor], Tensor]

HALF = (torch.half, torch.bfloat16)
MODEL_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)


def unwrapped(model: nn.Module) -> tuple[nn.Module, DistributedDataParallel | None]:
    """The model inside torch's parallel and compiling wrappers, and the wrapper that shares gradients, if any."""
    parallel: DistributedDataParallel | None = None
    while True:
        require(
            not any(name in type(model).__name__ for name in ("FullyShardedDataParallel", "FSDP", "DeepSpeedEngine")),
            f"{type(model).__name__} shards the weights, which is not supported. Use DistributedDataParallel.",
        )
        compiled = model._modules.get("_orig_mod") if isinstance(model._modules, dict) else None
        if isinstance(model, DistributedDataParallel):
            parallel = model
            model = model.module
        elif isinstance(model, nn.DataParallel):
            model = model.module
        elif compiled is not None:
            model = compiled
        else:
            return model, parallel


@contextmanager
def own_failures() -> Iterator[None]:
    """Around a call of a network that has passed its trial calls."""
    try:
        yield
    except (UsageError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # It is the user's code.
        advice = "It must take any batch of inputs that the threat model allows."
        raise model_failed(error, "some inputs", advice) from error


class _NoHalving(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        halved = getattr(func, "__name__", "") in ("half", "bfloat16", "to", "type") and result is not None
        return args[0].to(result.device, torch.float32) if halved and getattr(result, "dtype", None) in HALF else result


def _in_fp32(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    """For a model whose weights were converted to fp32, and which still casts its input to half precision."""
    with _NoHalving():
        return read(model, x)


def _without_gradient(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    """For a model that leaves torch, as with `x.numpy()`. The gradient check then finds that it has none."""
    return read(model, x.detach())


def _without_checkpoints(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    """Reentrant checkpoints refuse `autograd.grad`, so a pass that needs the input's gradient keeps its activations."""
    if not x.requires_grad:
        return read(model, x)
    with mock.patch.object(CheckpointFunction, "apply", lambda function, _, *inputs: function(*inputs)):
        return read(model, x)


def _on_a_copy(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    """For a model that normalises its input in place."""
    return read(model, x.clone())


def _never_alone(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    """For a model whose `squeeze()` drops the batch dimension of a single example."""
    return read(model, x) if len(x) > 1 else read(model, torch.cat([x, x]))[:1]


def with_workarounds(read: Reader, workarounds: Sequence[Workaround]) -> Reader:
    for workaround in workarounds:
        read = partial(workaround, read)
    return read


def find_workarounds(read: Reader, model: nn.Module, x: Tensor) -> list[Workaround]:
    """What it takes to call this model on inputs like `x`, in batches of any size, and to ask for their gradient."""
    x = (x if len(x) > 1 else torch.cat([x, x])).detach().requires_grad_()
    trials: list[list[Workaround]] = [
        [],
        [_without_checkpoints],
        [_in_fp32],
        [_without_gradient],
        [_in_fp32, _without_gradient],
    ]
    errors = []
    for needed in trials:
        given = x.clone()
        try:
            scores = with_workarounds(read, needed)(model, given)
            if scores.requires_grad:
                torch.autograd.grad(scores.sum(), x, allow_unused=True)
            break
        except (UsageError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # It is the user's code.
            errors.append(error)
    else:
        advice = (
            "Check that this is the shape that it was trained on. It must take one tensor of examples, and return "
            "their logits: otherwise wrap it in a module that does."
        )
        raise model_failed(errors[0], f"inputs of shape {tuple(x.shape[1:])}", advice) from errors[0]
    if given._version:  # The model has written to its input.
        needed.append(_on_a_copy)
    try:
        with torch.no_grad():
            alone = with_workarounds(read, needed)(model, x[:1].detach().clone()).shape == (1, scores.shape[1])
    except MODEL_ERRORS:
        alone = False
    return needed if alone else [*needed, _never_alone]
