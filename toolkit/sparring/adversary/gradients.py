"""Input gradients that can be taken anywhere, even where the caller has switched autograd off."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _CopyInferenceTensors(TorchFunctionMode):
    """Autograd refuses tensors made under `inference_mode`, and a loss closure may hold some: hand it copies."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def usable(value: Any) -> Any:
            return value.clone() if isinstance(value, Tensor) and value.is_inference() else value

        return func(*map(usable, args), **{name: usable(value) for name, value in (kwargs or {}).items()})


@contextmanager
def autograd_on() -> Iterator[None]:
    """Undo an enclosing `no_grad` or `inference_mode`."""
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        yield
        return
    copies = _CopyInferenceTensors() if torch.is_inference_mode_enabled() else nullcontext()
    with torch.inference_mode(False), torch.enable_grad(), copies:
        yield


def input_gradient(losses: Tensor, delta: Tensor, *, keep_graph: bool = False) -> Tensor:
    """The gradient of each loss at its own δ: zero if the model hides it. No weight's gradient is computed."""
    if not losses.requires_grad:
        return torch.zeros_like(delta)
    return torch.autograd.grad(losses, delta, torch.ones_like(losses), keep_graph, materialize_grads=True)[0]
