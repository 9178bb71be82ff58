"""The ONNX operators that can be read, and the function for each."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from sparring.onnx_graphs import arithmetic, layers, shapes
from sparring.onnx_graphs.arithmetic import along_axis, binary, from_axis_on, reduction, unary, variadic

Operator = Callable[..., Tensor | tuple[Tensor, ...]]

OPERATORS: dict[str, Operator] = {
    "Abs": unary(torch.abs),
    "Add": binary(torch.add),
    "And": binary(torch.logical_and),
    "Attention": layers.attention,
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_norm,
    "Cast": arithmetic.cast,
    "CastLike": arithmetic.cast_like,
    "Ceil": unary(torch.ceil),
    "Clip": arithmetic.clip,
    "Concat": shapes.concatenate,
    "ConstantOfShape": shapes.constant_of_shape,
    "Conv": layers.convolution,
    "Cos": unary(torch.cos),
    "Div": arithmetic.divide,
    "Dropout": layers.dropout,
    "Einsum": layers.einsum,
    "Elu": arithmetic.elu,
    "Equal": binary(torch.eq),
    "Erf": unary(torch.erf),
    "Exp": unary(torch.exp),
    "Expand": shapes.expand,
    "Flatten": shapes.flatten,
    "Floor": unary(torch.floor),
    "Gather": shapes.gather,
    "Gelu": arithmetic.gelu,
    "Gemm": layers.general_product,
    "GlobalAveragePool": layers.global_average_pool,
    "GlobalMaxPool": layers.global_max_pool,
    "Greater": binary(torch.gt),
    "GreaterOrEqual": binary(torch.ge),
    "GroupNormalization": layers.group_norm,
    "HardSigmoid": arithmetic.hard_sigmoid,
    "HardSwish": unary(functional.hardswish),
    "Identity": unary(lambda x: x),
    "InstanceNormalization": layers.instance_norm,
    "IsNaN": unary(torch.isnan),
    "LRN": layers.response_norm,
    "LayerNormalization": layers.layer_norm,
    "LeakyRelu": arithmetic.leaky_relu,
    "Less": binary(torch.lt),
    "LessOrEqual": binary(torch.le),
    "Log": unary(torch.log),
    "LogSoftmax": along_axis(torch.log_softmax),
    "MatMul": binary(torch.matmul),
    "Max": variadic(torch.maximum),
    "MaxPool": layers.max_pool,
    "Min": variadic(torch.minimum),
    "Mish": unary(functional.mish),
    "Mod": arithmetic.modulo,
    "Mul": binary(torch.mul),
    "Neg": unary(torch.neg),
    "Not": unary(torch.logical_not),
    "Or": binary(torch.logical_or),
    "PRelu": arithmetic.parametric_relu,
    "Pad": shapes.pad,
    "Pow": arithmetic.power,
    "Range": shapes.range_of,
    "Reciprocal": unary(torch.reciprocal),
    "ReduceL2": reduction(torch.linalg.vector_norm),
    "ReduceMax": reduction(torch.amax),
    "ReduceMean": reduction(torch.mean),
    "ReduceMin": reduction(torch.amin),
    "ReduceSum": reduction(torch.sum),
    "Relu": unary(torch.relu),
    "Reshape": shapes.reshape,
    "Resize": layers.resize,
    "Round": unary(torch.round),
    "Selu": arithmetic.selu,
    "Shape": shapes.shape_of,
    "Sigmoid": unary(torch.sigmoid),
    "Sin": unary(torch.sin),
    "Size": shapes.size_of,
    "Slice": shapes.slice_of,
    "Softmax": along_axis(torch.softmax),
    "Softplus": unary(functional.softplus),
    "Split": shapes.split,
    "Sqrt": unary(torch.sqrt),
    "Squeeze": shapes.squeeze,
    "Sub": binary(torch.sub),
    "Sum": variadic(torch.add),
    "Swish": arithmetic.swish,
    "Tanh": unary(torch.tanh),
    "Tile": shapes.tile,
    "Transpose": shapes.transpose,
    "Unsqueeze": shapes.unsqueeze,
    "Where": arithmetic.where,
}
_BEFORE_13: dict[str, Operator] = {
    "LogSoftmax": from_axis_on(torch.log_softmax),
    "Softmax": from_axis_on(torch.softmax),
}


def operator_for(name: str, version: int) -> Operator:
    """`version` is that of the file's set of operators."""
    return _BEFORE_13[name] if version < 13 and name in _BEFORE_13 else OPERATORS[name]
