"""Two small CIFAR-10 networks of Wang et al. (Beta-CROWN, 2021), trained at ε = 2/255, and the CIFAR-10 images."""

import torch
from safetensors.torch import load_file
from torch import nn

from sparring.files.sources import local_copy
from sparring_vision import VisionSettings
from sparring_vision.data import open_data


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.shortcut = nn.Sequential(*([nn.Conv2d(inputs, outputs, 1, stride)] if stride > 1 else []))

    def forward(self, x):
        return (self.conv2(self.conv1(x).relu()) + self.shortcut(x)).relu()


class ResNet(nn.Module):
    def __init__(self, stem, widths):
        super().__init__()
        self.conv1 = nn.Conv2d(3, stem, 3, 2, 1)
        stages = [nn.Sequential(Block(a, b, 2), Block(b, b, 1)) for a, b in zip([stem, *widths], widths, strict=False)]
        self.layer1, self.layer2 = (*stages, nn.Identity())[:2]
        self.linear1, self.linear2 = nn.Linear(widths[-1] * (16 >> len(widths)) ** 2, 100), nn.Linear(100, 10)
        self.register_buffer("mean", torch.tensor([0.4914, 0.4822, 0.4465])[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor([0.2471, 0.2435, 0.2616])[:, None, None], persistent=False)

    def forward(self, x):
        features = self.layer2(self.layer1(self.conv1((x - self.mean) / self.std).relu()))
        return self.linear2(self.linear1(features.flatten(1)).relu())


NETWORKS = {"cifar10_resnet2b": (8, [16]), "cifar10_resnet4b": (16, [32, 32])}


def needed(folder, name):
    path = local_copy(folder, name)
    if path is None:
        raise SystemExit(f"This needs {folder}/{name} under SPARRING_DATA; see docs/data.md.")
    return path


def published(name):
    model = ResNet(*NETWORKS[name])
    model.load_state_dict(load_file(needed("checkpoints", f"{name}.safetensors")))
    return model.eval()


def cifar10(split, count):
    """The first images of a split, as floats in the default layout, and their labels."""
    source, rows = getattr(open_data(VisionSettings(data="cifar10"), print), split), torch.arange(count)
    batch = source.read(rows).batch(rows)
    return batch.inputs["x"].contiguous(), batch.labels
