"""Logits, from whatever a model returns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sparring.errors import UsageError

Reader = Callable[[nn.Module, Tensor], Tensor]
RESHAPING = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice")
AVERAGING = ("Clamp", "Mean", "Sum", "Stack", "Cat", "AddBackward", "MulBackward", "DivBackward", "Rsub", "ToCopy")


def scores_in(output: Any, examples: int) -> Tensor:
    """The class scores, [examples, outputs], in what a model returned: a tensor, a tuple, or its `logits`."""
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())) if len(output) == 1 else output)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        output = next((part for part in output if isinstance(part, Tensor) and part.ndim > 0), output)
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = f"a tensor of {output.dtype}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UsageError(f"The model returned {kind}. It must return logits, alone, first in a tuple or as `logits`.")
    if output.ndim == 2 and len(output) == examples:
        return output
    if (examples > 1 and output.shape[:1] != (examples,)) or sum(size > 1 for size in output.shape[1:]) > 1:
        raise UsageError(f"The model returned shape {tuple(output.shape)}; it must be ({examples}, classes).")
    return output.reshape(examples, -1)


class _Squashed(TorchFunctionMode):
    """Keeps what went into the last sigmoid or softmax."""

    last: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and getattr(func, "__name__", "") in ("sigmoid", "softmax"):
            self.last = args[0]
        return func(*args, **(kwargs or {}))


def _two_or_more(scores: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def plain_logits(model: nn.Module, x: Tensor) -> Tensor:
    return _two_or_more(scores_in(model(x), len(x)).float())


def _log_probabilities(model: nn.Module, x: Tensor) -> Tensor:
    scores = scores_in(model(x), len(x)).float()
    return (torch.cat([1 - scores, scores], dim=1) if scores.shape[1] == 1 else scores).clamp(min=1e-38).log()


def _before_squashing(model: nn.Module, x: Tensor) -> Tensor:
    """A confident probability rounds to 1 and has no gradient, so attacks take the logits that it came from."""
    with _Squashed() as seen:
        output = model(x)
    fits = seen.last is not None and seen.last.shape[:1] == x.shape[:1]
    return _two_or_more((seen.last.reshape(len(x), -1) if fits else scores_in(output, len(x))).float())


def _on_a_copy(read: Reader, model: nn.Module, x: Tensor) -> Tensor:
    return read(model, x.clone())


def _made_of_probabilities(node: Any) -> bool:
    """Whether a node of the autograd graph only clamps or averages what sigmoids and softmaxes gave."""
    if node.name().startswith(("Sigmoid", "Softmax")):
        return True
    return node.name().startswith(RESHAPING + AVERAGING) and all(
        _made_of_probabilities(source) for source, _ in node.next_functions if source is not None
    )


def logits_reader(model: nn.Module, x: Tensor) -> Reader:
    """The way to get logits, [examples, two or more], from this model. `x` is a few inputs that require a gradient."""
    scores = scores_in(model(given := x.clone()), len(x))
    read = _reader_of(scores, model, x)
    return partial(_on_a_copy, read) if given._version else read  # Some models normalise their input in place.


def _reader_of(scores: Tensor, model: nn.Module, x: Tensor) -> Reader:
    node = scores.grad_fn
    while node is not None and node.name().startswith(RESHAPING):
        node = node.next_functions[0][0]
    if node is None:
        return plain_logits
    if not node.name().startswith(("Sigmoid", "Softmax")):
        chance = scores.shape[1] == 1 and scores.min() >= 0 and scores.max() <= 1 and _made_of_probabilities(node)
        return _log_probabilities if chance else plain_logits
    inner, outer = _before_squashing(model, x.clone()), _log_probabilities(model, x.clone())
    # With several outputs a sigmoid scores each class alone. Compiled code hides its inner values.
    chances = inner.sigmoid() if scores.shape[1] > 1 and node.name().startswith("Sigmoid") else inner.softmax(1)
    same = inner.shape == outer.shape and torch.allclose(chances, outer.exp(), atol=1e-4)
    return _before_squashing if same else _log_probabilities
