"""Copies a module into layers by watching one forward pass, so that it does not matter how the module is written.

The pass is followed from δ itself to the logits. So hooks, `__call__`, wrappers and the adapter's own steps are read as
any layer is. Every call on a tensor that depends on δ must be understood in full: see `steps`. A call on other tensors
only makes a constant, as a parametrised weight is.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sparring.core.errors import UsageError
from sparring.proofs import steps
from sparring.proofs.layers import INPUT, Layer, ReluNetwork, needed_for
from sparring.proofs.maxima import Maximum, append_maximum
from sparring.proofs.steps import Call, NotUnderstood, Value, understood

FULL_PRECISION = (torch.float32, torch.float64)
PLAIN_TENSORS = (Tensor, nn.Parameter)  # A subclass may change what any call does.
_TRACING = ContextVar("tracing", default=False)


class NotProvable(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Nothing can be proved about this network: {cause}. Proofs cover linear layers, convolutions, ReLU, "
            "BatchNorm, average and max pooling and residual sums, in float32 or float64. Use only those, or go "
            "without a proof."
        )


def require_full_precision(model: nn.Module) -> None:
    """Ask this of a model as it is served, before it is converted. A proof for a float32 copy would not hold for it."""
    if hasattr(model, "_original_forward"):
        raise NotProvable("Accelerate runs it under autocast (see unwrap_model and its keep_fp32_wrapper)")
    for name, weight in (*model.named_parameters(), *model.named_buffers()):
        if weight.is_floating_point() and weight.dtype not in FULL_PRECISION:
            raise NotProvable(f"its weight {name} is in {weight.dtype}")


def traced(
    model: nn.Module, origin: Tensor, forward: Callable[[Tensor], Tensor], *, training: bool = False
) -> ReluNetwork:
    """The layers that lead from the input to the logits. Raises `NotProvable`, which names the step.

    Args:
        model: gives the names of its layers, for that message.
        origin: a batch of inputs.
        forward: gives the logits at origin + δ.
        training: allows dropout, batch statistics and autocast. The layers' weights lead back to the module's.
    """
    delta = torch.zeros_like(origin, dtype=torch.float32)
    trace = _Trace(model, origin, delta, training)
    before = _TRACING.set(True)
    try:
        with torch.compiler.set_stance("force_eager"), trace, nullcontext() if training else _Guard(trace):
            logits = forward(delta)
    finally:
        _TRACING.reset(before)
    return trace.network_of(logits)


def is_tracing() -> bool:
    """For a module that answers outside torch, and has a torch copy of itself to show."""
    return _TRACING.get()


@dataclass(eq=False)
class _Memory:
    """What a tensor and its views may share. Whether they do can depend on the layout, so nothing relies on it.

    Attributes:
        writes: the steps that have changed it in place while it had several views.
    """

    views: int = 0
    writes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Followed:
    """A tensor that depends on the input. Its `value` holds as of so many of its memory's writes."""

    value: Value
    memory: _Memory
    writes_known: int

    @property
    def overwritten_by(self) -> str | None:
        """The step, if any, that has since changed another view in place."""
        later = self.memory.writes[self.writes_known :]
        return later[0] if later else None


class _Trace(TorchFunctionMode):
    """Sees each call that Python makes to torch.

    A refusal is kept until the pass has ended, as the module might catch an exception and go on.
    """

    def __init__(self, model: nn.Module, origin: Tensor, delta: Tensor, training: bool) -> None:
        super().__init__()
        self.model = model
        self.origin = origin
        self.delta = delta
        self.training = training
        self.layers = [Layer(sources=(), shape=tuple(origin.shape[1:]))]
        self.followed: dict[int, _Followed] = {}  # By `id`. Holding each tensor keeps its id from being used again.
        self.addresses = {_address(delta)}  # Of δ and all those tensors.
        self.is_reading = False  # Within a call that is being followed.
        self.refusal: str | None = None

    def network_of(self, logits: Tensor) -> ReluNetwork:
        if self.refusal is not None:
            raise NotProvable(self.refusal)
        output = self.followed.get(id(logits))
        if output is None:
            raise NotProvable("its output cannot be followed back to its input")
        if output.overwritten_by is not None:
            raise NotProvable(f"{output.overwritten_by} in place, and so may change its output through a view")
        if output.value.meaning == "probabilities":
            raise NotProvable("its probabilities are taken for logits")
        return ReluNetwork(needed_for(self.layers, output.value.layer))

    def refuse(self, cause: str) -> None:
        self.refusal = self.refusal or cause

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        depends_on_input = any(id(each) in self.followed or each is self.delta for each in tensors)
        if self.refusal is not None or not depends_on_input:
            return func(*args, **kwargs)
        self.is_reading = True
        try:
            result = func(*args, **kwargs)
            if func not in steps.DESCRIBING or "out" in kwargs:
                self._read(func, args, kwargs, tensors, result)
        except NotUnderstood as detail:
            self.refuse(f"{self.step(func)} {detail}".strip())
        finally:
            self.is_reading = False
        return result

    def _read(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor], result: Any
    ) -> None:
        understood(isinstance(result, Tensor))
        for tensor in tensors:
            understood(type(tensor) in PLAIN_TENSORS, f"on a {type(tensor).__name__}")
            is_known = id(tensor) in self.followed or tensor is self.delta
            understood(is_known or _address(tensor) not in self.addresses, "on a view that cannot be followed")
        if any(tensor is self.delta for tensor in tensors):
            self._read_input(func, args, kwargs, result)
            return

        sources = [self.followed[id(tensor)] for tensor in tensors if id(tensor) in self.followed]
        if func in steps.MAY_GIVE_A_VIEW and id(tensors[0]) not in self.followed:
            return  # As in `mean.to(x)`, which reads only the dtype and the device of x.
        for source in sources:
            if source.overwritten_by is not None:
                self.refuse(f"{source.overwritten_by} in place, on a tensor of which a view is used later")
                return

        understood(result.ndim > 0 and len(result) == len(self.origin))
        value_args, value_kwargs = tree_map_only(Tensor, self._value_of, (args, kwargs))
        found = steps.read(Call(func, result, self.training), value_args, value_kwargs)
        self._check_precision(result)
        if isinstance(found, Maximum):
            append_maximum(self.layers, found)
            value = Value(result, len(self.layers) - 1)
        elif isinstance(found, Layer):
            self.layers.append(found)
            meaning = sources[0].value.meaning  # Only a change of shape is a layer that may follow a softmax.
            value = Value(result, len(self.layers) - 1, meaning)
        else:
            value = replace(found, tensor=result)

        if not any(result is tensor for tensor in tensors):
            self._follow(value, view_of=sources[0] if func in steps.MAY_GIVE_A_VIEW else None)
        elif isinstance(found, Layer):
            self._overwrite(value, func)

    def _read_input(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """The one thing that may be done with δ is to add it to the origin."""
        others = [each for each in args if each is not self.delta]
        is_sum = func in (Tensor.add, torch.add) and len(args) == 2 and len(others) == 1 and not kwargs
        understood(is_sum and isinstance(others[0], Tensor) and id(others[0]) not in self.followed, "on δ alone")
        understood(self.training or torch.equal(others[0], self.origin), "to add δ to another input than the origin")
        self._check_precision(result)
        self._follow(Value(result, INPUT))

    def _check_precision(self, result: Tensor) -> None:
        if self.training and result.is_floating_point():
            return
        under_autocast = torch.is_autocast_enabled(result.device.type)
        understood(result.dtype in FULL_PRECISION, f"{'under autocast, ' * under_autocast}to give {result.dtype}")

    def _value_of(self, tensor: Tensor) -> Tensor | Value:
        return self.followed[id(tensor)].value if id(tensor) in self.followed else tensor

    def _follow(self, value: Value, view_of: _Followed | None = None) -> None:
        memory = _Memory() if view_of is None else view_of.memory
        memory.views += 1
        self.followed[id(value.tensor)] = _Followed(value, memory, len(memory.writes))
        self.addresses.add(_address(value.tensor))

    def _overwrite(self, value: Value, func: Callable[..., Any]) -> None:
        """After a step in place. The tensor has a new value, and none of its other views may be used again."""
        understood(id(value.tensor) in self.followed, "to change a constant in place")
        memory = self.followed[id(value.tensor)].memory
        if memory.views > 1:
            memory.writes.append(self.step(func))
        self.followed[id(value.tensor)] = _Followed(value, memory, len(memory.writes))

    def step(self, func: Callable[..., Any]) -> str:
        """Names a call, and the innermost module that is running: "its layer head (GELU) uses gelu"."""
        name = getattr(func, "__name__", str(func))
        if name in ("__get__", "__set__"):  # An attribute, such as `data`.
            name = func.__self__.__name__  # type: ignore[attr-defined]
        paths = {id(module): path for path, module in self.model.named_modules()}
        frame = inspect.currentframe()
        while frame is not None and id(frame.f_locals.get("self")) not in paths:
            frame = frame.f_back
        if frame is None:
            return f"the code around it uses {name.strip('_')}"
        module = frame.f_locals["self"]
        kind = type(module).__name__
        place = f"its layer {paths[id(module)]} ({kind})" if paths[id(module)] else kind
        return f"{place} uses {name.strip('_')}"


class _Guard(TorchDispatchMode):
    """Sees every operator that torch runs, also those that no call from Python shows, and would pass for constants."""

    def __init__(self, trace: _Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        trace = self.trace
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if not trace.is_reading and trace.refusal is None:
                tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
                if torch.Tag.nondeterministic_seeded in func.tags:
                    trace.refuse(f"{trace.step(func.overloadpacket)}, which is random")
                elif any(_address(tensor) in trace.addresses for tensor in tensors):
                    step = trace.step(func.overloadpacket)
                    trace.refuse(f"{step} where it cannot be followed, as in TorchScript or an extension")
            return func(*args, **kwargs)


def _address(tensor: Tensor) -> int:
    """Tensors that share memory have the same one."""
    has_plain_memory = type(tensor) in PLAIN_TENSORS and tensor.layout == torch.strided
    return tensor.untyped_storage().data_ptr() if has_plain_memory else id(tensor)
