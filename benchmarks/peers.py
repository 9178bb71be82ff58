"""Adversarial training as torchattacks and ART have their users write it."""

import copy

import torch
from torch import nn

from sparring_vision.networks import ConvNorm, ConvNormSiLU, NormReLU

EPS = 8 / 255


def ordinary(model):
    """The same network and weights in plain torch layers, as a user of those libraries would have it."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, ConvNorm):
                activation = nn.SiLU() if isinstance(child, ConvNormSiLU) else nn.ReLU(inplace=True)
                setattr(parent, name, nn.Sequential(child.conv, child.norm, activation))
            elif isinstance(child, NormReLU):
                norm = nn.BatchNorm2d(child.num_features).to(child.weight.device)
                norm.load_state_dict(child.state_dict())
                setattr(parent, name, nn.Sequential(norm, nn.ReLU(inplace=True)))
    return model


class Tuned(nn.Module):
    """What a user can do through a peer's interface: wrap the model in channels-last and autocast."""

    def __init__(self, model, bf16):
        super().__init__()
        self.model, self.bf16 = model.to(memory_format=torch.channels_last), bf16

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            return self.model(x.contiguous(memory_format=torch.channels_last)).float()


def torchattacks_pgd(model):
    import torchattacks

    return torchattacks.PGD(model, eps=EPS, alpha=EPS / 4, steps=10)


def art_classifier(model, shape, classes, optimizer=None, bounds=None):
    from art.estimators.classification import PyTorchClassifier

    device = "gpu" if next(model.parameters()).is_cuda else "cpu"
    return PyTorchClassifier(
        model, nn.CrossEntropyLoss(), shape, classes, optimizer=optimizer, clip_values=bounds, device_type=device
    )


def art_pgd(model, batch_size):
    from art.attacks.evasion import ProjectedGradientDescent

    classifier = art_classifier(model, (3, 32, 32), 10, bounds=(0, 1))
    settings = {"eps": EPS, "eps_step": EPS / 4, "max_iter": 10, "num_random_init": 1, "verbose": False}
    attack = ProjectedGradientDescent(classifier, batch_size=batch_size, **settings)
    return lambda x, y: torch.from_numpy(attack.generate(x.cpu().numpy(), y.cpu().numpy())).to(x.device)


def training_step(model, attack, optimizer, x, y):
    adversarial = attack(x, y)
    loss = nn.functional.cross_entropy(model.train()(adversarial), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
