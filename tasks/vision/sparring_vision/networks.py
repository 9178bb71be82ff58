"""The built-in architectures. Each maps normalised images of any size to logits.

In eval mode BatchNorm is a fixed scale and shift, and these networks fold it into the convolution before it. Attacks
run in eval mode and make most of the passes, so this speeds up training.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparring_vision import small_maps, winograd

FAST_WIDTH = 64


def _scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)


class ConvNorm(nn.Module):
    """A convolution, BatchNorm and the activation that a subclass names."""

    activation: Callable[[Tensor], Tensor]

    def __init__(self, inputs: int, outputs: int, stride: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm.training:
            return self.activation(self.norm(self.conv(x)))
        weight, shift = self.folded()
        return self.activation(functional.conv2d(x, weight, shift, self.conv.stride, 1))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of one convolution that does the work of both layers."""
        scale, shift = _scale_and_shift(self.norm)
        return self.conv.weight * scale[:, None, None, None], shift


class ConvNormReLU(ConvNorm):
    activation = staticmethod(torch.relu_)


class NormReLU(nn.BatchNorm2d):
    activation: Callable[[Tensor], Tensor] = staticmethod(torch.relu_)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.activation(super().forward(x))
        scale, shift = (part.to(x.dtype)[:, None, None] for part in _scale_and_shift(self))
        return self.activation(torch.addcmul(shift, x, scale))


class PoolTo(nn.Module):
    """Average pooling to a side. A CPU's adaptive kernel is five times slower in bf16, so it is the last resort."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if height % self.side or width % self.side:
            return functional.adaptive_avg_pool2d(x, self.side)
        return functional.avg_pool2d(x, (height // self.side, width // self.side))


class PreActBlock(nn.Module):
    """The pre-activation residual block of He et al. (2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = NormReLU(inputs)
        self.first = ConvNormReLU(inputs, outputs, stride)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if (inputs, 1) != (outputs, stride) else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.second(self.first(activated)).add_(x if self.shortcut is None else self.shortcut(activated))


def _residual(channels: int, classes: int, stem: int, widths: list[int], blocks: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Conv2d(channels, stem, 3, 1, 1, bias=False)]
    for stage, width in enumerate(widths):
        for block in range(blocks):
            layers.append(PreActBlock(stem, width, 2 if stage > 0 and block == 0 else 1))
            stem = width
    return nn.Sequential(*layers, NormReLU(stem), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(stem, classes))


def preact_resnet18(channels: int, classes: int, *, smooth: bool = False) -> nn.Sequential:
    """`smooth` takes SiLU for ReLU, which suits adversarial training (Xie et al., 2020; Gowal et al., 2020)."""
    network = _residual(channels, classes, 64, [64, 128, 256, 512], 2)
    for module in network.modules():
        if smooth and isinstance(module, ConvNormReLU | NormReLU):
            module.activation = functional.silu
    return network


def wide_resnet(channels: int, classes: int, depth: int, width: int) -> nn.Sequential:
    """WRN-depth-width (Zagoruyko and Komodakis, 2016)."""
    return _residual(channels, classes, 16, [16 * width, 32 * width, 64 * width], (depth - 4) // 6)


def small_cnn(channels: int, classes: int, side: int) -> nn.Sequential:
    """Four convolutions and about 150,000 parameters: made to be trained adversarially on two CPU cores."""
    pooled = min(4, (side + 3) // 4)
    return nn.Sequential(
        ConvNormReLU(channels, 32, 1),
        ConvNormReLU(32, 64, 2),
        ConvNormReLU(64, 64, 2),
        ConvNormReLU(64, 128, 1),
        PoolTo(pooled),
        nn.Flatten(),
        nn.Linear(128 * pooled**2, classes),
    )


class ConvNormSiLU(ConvNorm):
    activation = staticmethod(functional.silu)

    def __init__(self, inputs: int, outputs: int, stride: int, kernel: int = 3) -> None:
        super().__init__(inputs, outputs, stride, kernel)
        self.norm.momentum = 0.2  # The attack runs on these statistics, and Muon moves the weights fast.

    def forward(self, x: Tensor) -> Tensor:
        if self.norm.training and small_maps.suits(x, self.conv):
            return self.activation(self.norm(small_maps.convolve(x.bfloat16(), self.conv.weight, self.conv.stride[0])))
        if self.conv.stride != (1, 1) or not winograd.suits(x):
            return super().forward(x)
        if self.norm.training:
            return self.activation(self.norm(winograd.convolve(x, self.conv.weight)))
        weight, shift = self.folded()
        return self.activation(winograd.convolve(x, weight) + shift[:, None, None])


class ResidualPair(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvNormSiLU(channels, channels, 1)
        self.second = ConvNormSiLU(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x))


def fast_resnet(channels: int, classes: int, width: int) -> nn.Sequential:
    """A network for short adversarial training. Its first layer halves the image, where most of the work would be."""
    return nn.Sequential(
        ConvNormSiLU(channels, width, 2, kernel=4),
        ConvNormSiLU(width, width, 1),
        ConvNormSiLU(width, 2 * width, 2),
        ResidualPair(2 * width),
        ConvNormSiLU(2 * width, 4 * width, 2),
        ResidualPair(4 * width),
        PoolTo(1),  # Its gradient stays channels-last. Adaptive pooling's does not, which slows the layers before it.
        nn.Flatten(),
        nn.Linear(4 * width, classes),
    )
