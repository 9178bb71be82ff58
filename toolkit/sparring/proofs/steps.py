"""The torch calls that the tracer understands, and the layer that each stands for.

A call is known by the function itself, and not by its name. Its *reader* has the function's own signature, less the
arguments that are not understood, such as `out` or `alpha`. So a call with any of those does not fit, and is refused.
A reader is given a `Value` in place of each tensor that depends on the input.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from sparring.proofs.layers import Affine, Layer, ReLU, Shape, Sum, reshaping
from sparring.proofs.maxima import Maximum, adaptive_windows, sliding_windows

Constant = Tensor | float
Sizes = int | Sequence[int]


class NotUnderstood(Exception):
    """Its text, which may be empty, goes on from the call's name: "on two inputs that vary"."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that depends on the input.

    Attributes:
        layer: the number of the layer that gives it, or that gives the logits from which it came.
        meaning: after a softmax or its like, only copies and changes of shape may follow.
    """

    tensor: Tensor
    layer: int
    meaning: Literal["plain", "probabilities", "log-probabilities"] = "plain"

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[1:])


@dataclass(frozen=True)
class Call:
    """What a reader knows beside the arguments.

    Attributes:
        result: what torch gave.
        training: whether the layers are for a training step, and so need only be near the truth.
    """

    function: Callable[..., Any]
    result: Tensor
    training: bool

    @property
    def shape(self) -> Shape:
        return tuple(self.result.shape[1:])

    def constant(self, value: Constant | Value) -> Tensor:
        """In float32. Outside training it is a copy, as the module may go on to change its own in place."""
        understood(not isinstance(value, Value), "with a weight or a second operand that depends on the input")
        understood(isinstance(value, Tensor | int | float), f"with a {type(value).__name__}")
        if not isinstance(value, Tensor):
            return torch.tensor(value, dtype=torch.float32, device=self.result.device)
        understood(value.layout == torch.strided, "with a sparse tensor")
        return value.to(self.result.device, torch.float32, copy=not self.training)


Reader = Callable[..., Layer | Value]
"""Gives a new layer; or a value, where the call computes nothing that needs one."""


def understood(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise NotUnderstood(otherwise)


def _plain(value: Value | Constant) -> Value:
    """The argument that a layer reads."""
    if not isinstance(value, Value):
        raise NotUnderstood("with a weight that depends on the input")
    understood(value.meaning == "plain", "after a softmax or a sigmoid")
    return value


def _axis(value: Value, dim: int) -> int:
    return dim % value.tensor.ndim


# Copies, and changes of shape.


def _copy(call: Call, input: Value, *args: object, **kwargs: object) -> Value:
    """The other arguments say only where the result is, or which dtype it has, and the tracer checks that."""
    return input


def _reshape(call: Call, input: Value, *args: object, **kwargs: object) -> Layer | Value:
    """Whatever the other arguments are, the elements keep their order, so the result's shape says all."""
    understood(call.result.dtype == input.tensor.dtype, "to read its bits as another dtype")
    return input if input.shape == call.shape else reshaping(input.layer, input.shape, call.shape)


def _permute(call: Call, input: Value, *args: object, **kwargs: object) -> Layer:
    """The other arguments name the axes. Where each goes is read from the strides of an empty tensor."""
    source = _plain(input)
    blank = torch.empty([2] * source.tensor.ndim, device="meta")
    order = [blank.stride().index(stride) for stride in call.function(blank, *args, **kwargs).stride()]
    understood(order[0] == 0, "across the examples of a batch")
    back = [order.index(axis) for axis in range(len(order))]
    return Affine(
        sources=(source.layer,),
        shape=call.shape,
        apply=lambda x, _: x.permute(order),
        transpose=lambda coefficients: coefficients.permute(back),
        weight=torch.ones(()),
    )


def _pad(call: Call, input: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Layer:
    source = _plain(input)
    understood(len(pad) < 2 * source.tensor.ndim, "across the examples of a batch")
    understood(not value, "with another value than 0")
    margins = list(pad)
    return replace(_average(call, source, lambda x: functional.pad(x, margins, mode)), terms=1)


def _dropout(call: Call, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    understood(call.training or not training or p == 0, "in training mode, which is random")
    return input


def _bare_dropout(call: Call, input: Value, p: float, train: bool) -> Value:
    return _dropout(call, input, p, train)


# Layers with weights.


def _linear(call: Call, input: Value, weight: Tensor, bias: Tensor | None = None) -> Layer:
    source = _plain(input)
    matrix = call.constant(weight)
    understood(source.shape, "across the examples of a batch")
    understood(matrix.ndim == 2, "with a vector for its weight")
    return Affine(
        sources=(source.layer,),
        shape=call.shape,
        apply=functional.linear,
        transpose=lambda coefficients: coefficients @ matrix,
        weight=matrix,
        bias=None if bias is None else _shared(call, bias).expand(1, *call.shape)[0],
        kind="linear",
        terms=source.shape[-1],
    )


def _product(call: Call, input: Value, other: Tensor) -> Layer:
    matrix = call.constant(other)
    understood(matrix.ndim == 2, "with a second operand that is no matrix")
    return _linear(call, input, matrix.T)


def _convolution(
    call: Call,
    input: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Layer:
    source = _plain(input)
    kernel = call.constant(weight)
    rank = kernel.ndim - 2
    understood(len(source.shape) == rank + 1, "across the examples of a batch")

    def per_side(sizes: Sizes) -> Tensor:
        return torch.tensor(sizes).expand(rank)

    reach = per_side(dilation) * (per_side(kernel.shape[2:]) - 1)
    if padding == "same":
        understood(not (reach % 2).any(), "with more padding on one side than on the other")
        margin = reach // 2
    else:
        margin = per_side(0 if isinstance(padding, str) else padding)
    # With a stride, the last rows and columns may be left unread. The transpose must give them back, as zeros.
    read = (per_side(call.shape[1:]) - 1) * per_side(stride) + reach + 1 - 2 * margin
    unread = (per_side(source.shape[1:]) - read).tolist()

    strides = per_side(stride).tolist()
    margins = margin.tolist()
    dilations = per_side(dilation).tolist()
    forward = functional.conv1d if rank == 1 else functional.conv2d
    backward = functional.conv_transpose1d if rank == 1 else functional.conv_transpose2d
    return Affine(
        sources=(source.layer,),
        shape=call.shape,
        apply=lambda x, filters: forward(x, filters, None, strides, margins, dilations, groups),
        transpose=lambda outputs: backward(outputs, kernel, None, strides, margins, unread, groups, dilations),
        weight=kernel,
        bias=None if bias is None else call.constant(bias).view(-1, *[1] * rank),
        kind="convolution",
        terms=kernel[0].numel(),
    )


def _batch_norm(
    call: Call,
    input: Value,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Layer:
    source = _plain(input)
    if training:
        understood(call.training, "with the statistics of each batch")
        # The bounds of a training step use the statistics of the clean batch (Shi et al., 2021).
        all_but_channels = [0, *range(2, source.tensor.ndim)]
        variance, mean = torch.var_mean(source.tensor.float(), all_but_channels, correction=0)
    else:
        variance = call.constant(running_var)
        mean = call.constant(running_mean)
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * call.constant(weight)
    shift = (0 if bias is None else call.constant(bias)) - mean * scale
    per_channel = (-1, *[1] * (len(source.shape) - 1))
    return _scaled(call, source, scale.view(per_channel), shift.view(per_channel))


# Averages.


def _average(call: Call, source: Value, pool: Callable[[Tensor], Tensor]) -> Affine:
    before = source.shape

    def transpose(coefficients: Tensor) -> Tensor:
        _, pull_back = torch.func.vjp(pool, coefficients.new_zeros(len(coefficients), *before))[:2]
        return pull_back(coefficients)[0]

    one_channel = math.prod(before[1:] or before)
    return Affine(
        sources=(source.layer,),
        shape=call.shape,
        apply=lambda x, _: pool(x),
        transpose=transpose,
        weight=torch.ones(()),
        kind="pooling",
        terms=max(one_channel, math.prod(before) // math.prod(call.shape)),
    )


def _pool(call: Call, input: Value, *args: object, **kwargs: object) -> Layer:
    """The other arguments shape the windows, and the layer passes them on to the same function."""
    source = _plain(input)
    understood("out" not in kwargs, "with the argument out")
    understood(source.tensor.ndim > (2 if call.function.__name__.endswith("2d") else 1), "across the examples")

    def pool(x: Tensor) -> Tensor:
        return call.function(x, *args, **kwargs)

    understood(call.training or pool(torch.ones_like(source.tensor[:1])).min() >= 0, "with a negative divisor")
    return _average(call, source, pool)


def _mean(
    call: Call,
    input: Value,
    dim: Sizes | None = None,
    keepdim: bool = False,
    *,
    axis: Sizes | None = None,
    keepdims: bool = False,
) -> Layer:
    """torch takes NumPy's names for the two arguments too."""
    source = _plain(input)
    named = axis if dim is None else dim
    axes = [_axis(source, each) for each in ([named] if isinstance(named, int) else named or ())]
    understood(axes and 0 not in axes, "across the examples of a batch")
    return _average(call, source, lambda x: x.mean(axes, keepdim or keepdims))


# Maxima.


def _pooled_axes(call: Call, source: Value) -> range:
    """Counted within one example."""
    rank = 2 if "2d" in call.function.__name__ else 1
    understood(len(source.shape) >= rank, "across the examples of a batch")
    return range(len(source.shape) - rank, len(source.shape))


def _max_pool(
    call: Call,
    input: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Layer:
    """`ceil_mode` only changes the number of windows, which the result's shape gives."""
    source = _plain(input)
    axes = _pooled_axes(call, source)

    def along(axis: int, sizes: Sizes) -> int:
        return int(torch.tensor(sizes).expand(len(axes))[axes.index(axis)])

    windows = {
        axis: sliding_windows(
            length=source.shape[axis],
            count=call.shape[axis],
            size=along(axis, kernel_size),
            stride=along(axis, stride or kernel_size),
            padding=along(axis, padding),
            dilation=along(axis, dilation),
        )
        for axis in axes
    }
    return _maximum(call, source, windows)


def _adaptive_max_pool(call: Call, input: Value, output_size: object, return_indices: bool = False) -> Layer:
    source = _plain(input)
    windows = {axis: adaptive_windows(source.shape[axis], call.shape[axis]) for axis in _pooled_axes(call, source)}
    return _maximum(call, source, windows)


def _largest(call: Call, input: Value, dim: Sizes = (), keepdim: bool = False) -> Layer:
    source = _plain(input)
    axes = [_axis(source, each) - 1 for each in ([dim] if isinstance(dim, int) else dim)]
    understood(axes and min(axes) >= 0, "across the examples of a batch")
    return _maximum(call, source, {axis: adaptive_windows(source.shape[axis], 1) for axis in axes})


def _maximum(call: Call, source: Value, windows: dict[int, list[list[int]]]) -> Layer:
    understood(all(window for each in windows.values() for window in each), "with a window that is all padding")
    return Maximum(sources=(source.layer,), shape=call.shape, windows=windows, device=call.result.device)


# Arithmetic, element by element.


def _shared(call: Call, value: Constant | Value) -> Tensor:
    """A constant that broadcasts to the result, and is the same for every example."""
    constant = call.constant(value)
    understood(constant.ndim < call.result.ndim or len(constant) == 1, "with another constant for each example")
    return constant


def _scaled(call: Call, input: Value | Constant, scale: Constant | Value, shift: Constant | Value) -> Layer:
    source = _plain(input)
    understood(source.tensor.shape == call.result.shape, "to broadcast its input to a larger shape")
    factor = _shared(call, scale)
    return Affine(
        sources=(source.layer,),
        shape=call.shape,
        apply=torch.mul,
        transpose=factor.mul,
        weight=factor,
        bias=_shared(call, shift),
    )


def _relu(call: Call, input: Value, inplace: bool = False) -> Layer:
    return ReLU(sources=(_plain(input).layer,), shape=call.shape)


def _add(call: Call, input: Value | Constant, other: Value | Constant) -> Layer:
    if not isinstance(input, Value):
        return _scaled(call, other, 1, input)
    if not isinstance(other, Value):
        return _scaled(call, input, 1, other)
    understood(input.tensor.shape == other.tensor.shape, "on two layers of different shapes")
    return Sum(sources=(_plain(input).layer, _plain(other).layer), shape=call.shape)


def _subtract(call: Call, input: Value | Constant, other: Value | Constant) -> Layer:
    if isinstance(input, Value):
        return _scaled(call, input, 1, -call.constant(other))
    return _scaled(call, other, -1, input)


def _subtract_from(call: Call, input: Value | Constant, other: Value | Constant) -> Layer:
    return _subtract(call, other, input)


def _multiply(call: Call, input: Value | Constant, other: Value | Constant) -> Layer:
    if isinstance(input, Value):
        return _scaled(call, input, other, 0)
    return _scaled(call, other, input, 0)


def _divide(call: Call, input: Value | Constant, other: Value | Constant) -> Layer:
    return _scaled(call, input, 1 / call.constant(other), 0)


def _negate(call: Call, input: Value) -> Layer:
    return _scaled(call, input, -1, 0)


def _add_product(call: Call, input: Tensor, tensor1: Value | Tensor, tensor2: Value | Tensor) -> Layer:
    if isinstance(tensor1, Value):
        return _scaled(call, tensor1, tensor2, input)
    return _scaled(call, tensor2, tensor1, input)


# The last steps, from the logits on.


def _softmax(
    meaning: Literal["probabilities", "log-probabilities"],
    call: Call,
    input: Value,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    _stacklevel: int = 3,
) -> Value:
    source = _plain(input)
    if dim is None:  # As torch chooses.
        dim = 0 if source.tensor.ndim in (1, 3) else 1
    axis = _axis(source, dim)
    over_all_classes = axis > 0 and source.tensor.shape[axis] == math.prod(source.shape) > 1
    understood(over_all_classes, "along another dimension than the classes")
    return replace(source, meaning=meaning)


def _sigmoid(call: Call, input: Value) -> Value:
    source = _plain(input)
    understood(math.prod(source.shape) == 1, "on several outputs, which can all round to 1")
    return replace(source, meaning="probabilities")


def _two_logits(call: Call, tensors: Sequence[Value | Tensor], dim: int = 0) -> Layer:
    """A single logit z stands for the two logits (0, z)."""
    understood(len(tensors) == 2 and dim in (1, -1) and call.shape == (2,))
    zeros, single = tensors
    understood(isinstance(single, Value) and single.shape == (1,))
    understood(call.training or not call.constant(zeros).any())
    return _linear(call, _plain(single), torch.tensor([[0.0], [1.0]]))


def _functions(*names: str) -> list[Callable[..., Any]]:
    """Every function and method of these names. The names given here mean the same in all three places."""
    return [getattr(home, name) for name in names for home in (torch, Tensor, functional) if hasattr(home, name)]


COPIES = _functions("clone", "contiguous", "detach", "to", "type_as", "float", "double", "cpu", "cuda")
RESHAPES = _functions("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze")
PERMUTATIONS = _functions("permute", "transpose")
DROPOUTS = [getattr(functional, name) for name in ("dropout", "dropout1d", "dropout2d", "dropout3d")]
_READS: list[tuple[Reader, list[Callable[..., Any]]]] = [
    (_copy, COPIES),
    (_reshape, RESHAPES),
    (_permute, PERMUTATIONS),
    (_pad, [functional.pad]),
    (_dropout, DROPOUTS),
    (_bare_dropout, [torch.dropout]),
    (_linear, [functional.linear]),
    (_product, _functions("matmul", "__matmul__")),
    (_convolution, [functional.conv1d, functional.conv2d]),
    (_batch_norm, [functional.batch_norm]),
    (_pool, _functions("avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d")),
    (_mean, _functions("mean")),
    (_max_pool, _functions("max_pool1d", "max_pool2d")),
    (_adaptive_max_pool, [functional.adaptive_max_pool1d, functional.adaptive_max_pool2d]),
    (_largest, _functions("amax")),
    (_relu, _functions("relu", "relu_")),
    (_add, _functions("add", "add_")),
    (_subtract, _functions("sub", "sub_")),
    (_subtract_from, _functions("rsub", "__rsub__")),
    (_multiply, _functions("mul", "mul_")),
    (_divide, _functions("div", "div_")),
    (_negate, _functions("neg", "neg_")),
    (_add_product, _functions("addcmul")),
    (partial(_softmax, "probabilities"), _functions("softmax")),
    (partial(_softmax, "log-probabilities"), _functions("log_softmax")),
    (_sigmoid, _functions("sigmoid")),
    (_two_logits, [torch.cat]),
]
_READERS = {function: reader for reader, functions in _READS for function in functions}
_SIGNATURES = {reader: inspect.signature(reader) for reader, _ in _READS}

MAY_GIVE_A_VIEW = {*COPIES, *RESHAPES, *PERMUTATIONS, *DROPOUTS, torch.dropout} - {*_functions("clone")}
"""Whether one does can depend on the layout, the dtype and the device of its input."""
_ATTRIBUTES = ("shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "is_mps", "requires_grad")
DESCRIBING = {
    *_functions("size", "dim", "ndimension", "__len__", "numel", "is_floating_point", "is_contiguous", "stride"),
    *_functions("zeros_like", "ones_like"),
    *(getattr(Tensor, name).__get__ for name in _ATTRIBUTES),
}
"""Calls that read no element of a tensor."""


def read(call: Call, args: Sequence[object], kwargs: dict[str, object]) -> Layer | Value:
    """What a call computes from the values among its arguments. Raises `NotUnderstood`."""
    reader = _READERS.get(call.function)
    if reader is None:
        raise NotUnderstood()
    try:
        _SIGNATURES[reader].bind(call, *args, **kwargs)
    except TypeError:
        unknown = [name for name in kwargs if name not in _SIGNATURES[reader].parameters]
        raise NotUnderstood(f"with the argument {unknown[0]}" if unknown else "with further arguments") from None
    return reader(call, *args, **kwargs)
