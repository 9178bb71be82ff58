"""Training a model that was loaded in half precision."""

import torch
from torch import Tensor, nn

from sparring.adversary.calling import HALF
from sparring.core.errors import require


def train_in_fp32(model: nn.Module) -> None:
    """Half precision loses small updates. Beside a frozen bf16 base, as with LoRA, trainable layers are converted."""
    halved = [
        module
        for module in model.modules()
        if any(weight.requires_grad and weight.dtype in HALF for weight in module.parameters(recurse=False))
    ]
    frozen = {weight.dtype for weight in model.parameters() if not weight.requires_grad}
    require(
        not halved or torch.bfloat16 in frozen,
        "The weights are in half precision: load the model with dtype=torch.float32. Only a frozen base may be bf16.",
    )
    for module in halved:
        for weight in module.parameters(recurse=False):
            weight.data = weight.data.float()
        module.register_forward_pre_hook(_inputs_to_fp32)
        module.register_forward_hook(_output_to_bf16)


def _inputs_to_fp32(module: nn.Module, inputs: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(part.float() if isinstance(part, Tensor) and part.dtype in HALF else part for part in inputs)


def _output_to_bf16(module: nn.Module, inputs: object, output: object) -> object:
    return output.bfloat16() if isinstance(output, Tensor) else output
