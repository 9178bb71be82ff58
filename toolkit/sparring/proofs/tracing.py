"""Reads a module's layers by watching one forward pass, so that it does not matter how the module is written."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from sparring.adversary.outputs import scores_in
from sparring.core.errors import UsageError
from sparring.proofs.layers import Affine, Layer, Network, ReLU, Sum

DESCRIBING = ("get", "size", "dim", "ndimension", "len", "numel", "is_floating_point", "is_contiguous", "stride")
COPYING = ("contiguous", "clone", "to", "float", "double", "type_as", "detach")
RESHAPING = ("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze")
POOLING = ("avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "mean")
FINAL = ("softmax", "log_softmax", "sigmoid")  # These keep the order of the classes.


class NotProvable(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Nothing can be proved about this network: {cause}. Proofs cover linear layers, convolutions, ReLU, "
            "BatchNorm, average pooling and residual sums. Use only those, or go without a proof."
        )


class Trace(TorchFunctionMode):
    """After the pass, `network` holds its layers. Their weights still lead back to the module's, for training."""

    network: Network

    def __init__(self, training: bool) -> None:
        super().__init__()
        self.training, self.layers, self.inside = training, list[Layer](), list[str]()
        self.known: dict[int, tuple[int, Tensor]] = {}  # Holding each tensor keeps its id from being used again.
        self.finals: set[int] = set()

    def begin(self, x: Tensor) -> None:
        self.layers, self.known, self.batch = [Layer((), tuple(x.shape[1:]))], {id(x): (0, x)}, len(x)

    def end(self, output: Any) -> None:
        known, self.known = self.known, {}
        scores = scores_in(output, self.batch)
        found = [known[id(each)][0] for each in (output, scores, scores._base) if id(each) in known]
        if not found:
            raise NotProvable("its steps cannot be followed, as those of a compiled or scripted module cannot")
        self.network = Network(self.layers[: found[0] + 1])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        sources = [self.known[id(each)][0] for each in tree_leaves((args, kwargs)) if id(each) in self.known]
        result, name = func(*args, **kwargs), getattr(func, "__name__", str(func)).strip("_")
        if not sources or (name in DESCRIBING and not isinstance(result, Tensor)):
            return result
        place = None
        if isinstance(result, Tensor) and result.ndim and len(result) == self.batch:
            place = self._place(name, func, sources, args, kwargs, result)
        if place is None:
            raise NotProvable(f"{self.inside[-1]} uses {name}")
        self.known[id(result)] = place, result
        return result

    def _place(self, name: str, func: Any, sources: list[int], args: Any, kwargs: Any, result: Tensor) -> int | None:
        """Which layer gives the result; None if no kind of layer does."""
        source, shape = sources[0], tuple(result.shape[1:])
        first = bool(args) and id(args[0]) in self.known
        noisy = name.startswith("dropout") and kwargs.get("training", True) and not self.training
        if first and (name in COPYING or name.startswith("dropout")) and not noisy:
            return source if self.training or result.dtype in (torch.float32, torch.float64) else None
        if name in FINAL and (name == "sigmoid") == (math.prod(shape) == 1):
            self.finals.add(len(self.layers))
            layer: Layer | None = _reshaping(source, self.layers[source].shape, shape)
        elif name in RESHAPING:
            self.finals |= {len(self.layers)} if source in self.finals else set()
            layer = _reshaping(source, self.layers[source].shape, shape)
        elif self.finals & {*sources}:
            return None
        elif name == "relu":
            layer = ReLU((source,), shape)
        elif len(sources) == 2 and name in ("add", "iadd") and not kwargs:
            layer = Sum(tuple(sources), shape) if {self.layers[each].shape for each in sources} == {shape} else None
        elif len(sources) > 1:
            return None
        elif first and name in ("linear", "conv1d", "conv2d"):
            read = _linear if name == "linear" else _convolution
            layer = read(source, self.layers[source].shape, shape, *args[1:], **kwargs)
        elif first and name in POOLING:
            layer = _pooling(source, self.layers[source].shape, shape, lambda x: func(x, *args[1:], **kwargs))
        else:
            layer = self._elementwise(name, source, args, kwargs, result)
        if layer is not None:
            self.layers.append(layer)
        return None if layer is None else len(self.layers) - 1

    def _elementwise(self, name: str, source: int, args: Any, kwargs: Any, result: Tensor) -> Layer | None:
        moving = [id(each) in self.known for each in args]
        if name == "batch_norm" and (self.training or not kwargs["training"]):
            scale, shift = _normalisation(*args, **kwargs)
        elif kwargs or len(args) != {"addcmul": 3, "neg": 1}.get(name, 2):
            return None
        else:
            forms: dict[tuple[str, int], Callable[..., tuple[Any, Any]]] = {
                ("add", 0): lambda c: (1, c), ("add", 1): lambda c: (1, c), ("sub", 0): lambda c: (1, -c),
                ("sub", 1): lambda c: (-1, c), ("rsub", 0): lambda c: (-1, c), ("mul", 0): lambda c: (c, 0),
                ("mul", 1): lambda c: (c, 0), ("div", 0): lambda c: (1 / c, 0), ("neg", 0): lambda: (-1, 0),
                ("addcmul", 1): lambda c, d: (d, c), ("addcmul", 2): lambda c, d: (d, c),
            }  # fmt: skip
            if (form := forms.get((name, moving.index(True)))) is None:
                return None
            scale, shift = form(*(each for each, moves in zip(args, moving, strict=True) if not moves))
        scale, shift = (torch.as_tensor(part, device=result.device).float() for part in (scale, shift))
        shared = all(part.ndim < result.ndim or len(part) == 1 for part in (scale, shift))
        if not shared or self.layers[source].shape != result.shape[1:]:
            return None
        return Affine((source,), tuple(result.shape[1:]), torch.mul, scale.mul, scale, shift)


Shape = tuple[int, ...]


def _reshaping(source: int, before: Shape, after: Shape) -> Layer:
    return Affine(
        (source,), after, lambda x, _: x.reshape(-1, *after), lambda a: a.reshape(-1, *before), torch.ones(())
    )


def _linear(source: int, before: Shape, after: Shape, weight: Tensor, bias: Tensor | None = None) -> Layer:
    weight, bias = weight.float(), None if bias is None else bias.float()
    return Affine((source,), after, functional.linear, lambda a: a @ weight, weight, bias, "linear", before[-1])


def _convolution(
    source: int, before: Shape, after: Shape, weight: Tensor, bias: Tensor | None = None, stride: Any = 1,
    padding: Any = 0, dilation: Any = 1, groups: int = 1,
) -> Layer | None:  # fmt: skip
    weight, rank = weight.float(), weight.ndim - 2
    stride, dilation = (torch.tensor(each).expand(rank) for each in (stride, dilation))
    reach = dilation * (torch.tensor(weight.shape[2:]) - 1)
    if len(before) != rank + 1 or (padding == "same" and (reach % 2).any()):
        return None
    padding = reach // 2 * (padding == "same") if isinstance(padding, str) else torch.tensor(padding).expand(rank)
    spare = torch.tensor(before[1:]) - ((torch.tensor(after[1:]) - 1) * stride - 2 * padding + reach + 1)
    stride, padding, dilation, spare = (each.tolist() for each in (stride, padding, dilation, spare))
    forward, backward = (getattr(functional, f"{name}{rank}d") for name in ("conv", "conv_transpose"))
    return Affine(
        (source,),
        after,
        lambda x, kernel: forward(x, kernel, None, stride, padding, dilation, groups),
        lambda a: backward(a, weight, None, stride, padding, spare, groups, dilation),
        weight,
        None if bias is None else bias.float().view(-1, *[1] * rank),
        "convolution",
        weight[0].numel(),
    )


def _pooling(source: int, before: Shape, after: Shape, pool: Callable[[Tensor], Tensor]) -> Layer:
    def transpose(a: Tensor) -> Tensor:
        return torch.func.vjp(pool, a.new_zeros(len(a), *before))[1](a)[0]

    terms = math.prod(before[1:] or before)
    return Affine((source,), after, lambda x, _: pool(x), transpose, torch.ones(()), None, "pooling", terms)


def _normalisation(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, Tensor]:
    """In training, the bounds use the statistics of the clean batch (Shi et al., 2021)."""
    if training:
        variance, mean = torch.var_mean(x.float(), [0, *range(2, x.ndim)], correction=0)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return scale.view(-1, *[1] * (x.ndim - 2)), shift.view(-1, *[1] * (x.ndim - 2))


@contextmanager
def tracing(model: nn.Module, *, training: bool = False) -> Iterator[Trace]:
    """Watches the call of `model` that is made inside. `training` allows dropout and batch statistics."""
    trace = Trace(training)
    with ExitStack() as stack:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                label = f"its layer {name} ({type(module).__name__})" if name else type(module).__name__
                stack.enter_context(
                    module.register_forward_pre_hook(lambda *_, label=label: trace.inside.append(label))
                )
                stack.enter_context(module.register_forward_hook(lambda *_: trace.inside.__delitem__(-1)))
        if isinstance(model, torch.jit.ScriptModule):
            raise NotProvable("it is a TorchScript module, whose steps cannot be followed")
        stack.enter_context(model.register_forward_pre_hook(lambda _, inputs: trace.begin(inputs[0]), prepend=True))
        stack.enter_context(model.register_forward_hook(lambda _, inputs, output: trace.end(output)))
        with torch.compiler.set_stance("force_eager"), trace:
            yield trace
