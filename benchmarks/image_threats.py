"""A patch, rotations and shifts, and L1, beside ART and Foolbox, on the first CIFAR-10 test images"""

import itertools

import foolbox
import numpy as np
import torch
from art.attacks.evasion import AutoProjectedGradientDescent, ProjectedGradientDescentPyTorch
from art.estimators.classification import PyTorchClassifier

import sparring
from published import cifar10, published
from timing import options, seconds

flags = options(__doc__, images=100, patch=2, rotate=30, shift=3, eps=2.0, threats="patch poses l1")
model = published("cifar10_resnet2b").to(flags.device)
x, y = (part.to(flags.device) for part in cifar10("test", flags.images))
with torch.no_grad():
    right = model(x).argmax(1) == y
x, y = x[right], y[right]  # So that no peer spends time on an image that is wrong already.
in_foolbox = foolbox.PyTorchModel(model, bounds=(0, 1), device=flags.device)
device_type = "gpu" if flags.device.type == "cuda" else "cpu"
in_art = PyTorchClassifier(
    model, torch.nn.CrossEntropyLoss(), (3, 32, 32), 10, clip_values=(0, 1), device_type=device_type
)


@torch.no_grad()
def fools(images, labels):
    return model(torch.as_tensor(images).to(x)).argmax(1) != labels


def ours(**threat):
    return lambda: fools(sparring.evaluate(model, x, y, bounds=(0, 1), **threat).adversarial, y)


def art_patch():
    """ART's patch attacks make one patch for all images. Its masked PGD is stronger: 20 steps in each of 64 squares."""
    attack = ProjectedGradientDescentPyTorch(in_art, eps=1.0, eps_step=0.25, max_iter=20, batch_size=256, verbose=False)
    broken = torch.zeros_like(y, dtype=torch.bool)
    corners = np.linspace(2, 30 - flags.patch, 8).round().astype(int)
    for top, left in itertools.product(corners, corners):
        mask = np.zeros((3, 32, 32), np.float32)
        mask[:, top : top + flags.patch, left : left + flags.patch] = 1
        rows = (~broken).nonzero()[:, 0]
        if len(rows):
            broken[rows] = fools(attack.generate(x[rows].cpu().numpy(), y[rows].cpu().numpy(), mask=mask), y[rows])
    return broken


def foolbox_poses():
    """On the grid of Engstrom et al.: 31 angles, and five shifts along each axis."""
    attack = foolbox.attacks.SpatialAttack(flags.shift, flags.rotate, num_translations=5, num_rotations=31)
    with torch.no_grad():
        return fools(attack(in_foolbox, x, y)[1], y)


def within_l1(images):
    images = torch.as_tensor(images).to(x)
    return fools(images, y) & ((images - x).flatten(1).abs().sum(1) <= flags.eps * 1.001)


def foolbox_l1(attack):
    return lambda: within_l1(attack(in_foolbox, x, y, epsilons=flags.eps)[1])


def art_l1():
    attack = AutoProjectedGradientDescent(
        in_art, 1, flags.eps, flags.eps, nb_random_init=1, batch_size=256, verbose=False
    )
    return within_l1(attack.generate(x.cpu().numpy(), y.cpu().numpy()))


CONTESTS = {
    "patch": (
        f"A patch of {flags.patch} × {flags.patch}",
        {"Sparring": ours(patch=flags.patch), "ART, masked PGD in 64 squares": art_patch},
    ),
    "poses": (
        f"{flags.rotate}° and {flags.shift} pixels",
        {"Sparring": ours(rotate=flags.rotate, shift=flags.shift), "Foolbox, `SpatialAttack`": foolbox_poses},
    ),
    "l1": (
        f"L1, ε = {flags.eps:g}",
        {
            "Sparring": ours(eps=flags.eps, norm="l1"),
            "Foolbox, FMN, 1,000 steps": foolbox_l1(foolbox.attacks.L1FMNAttack(steps=1000)),
            "Foolbox, FMN, 100 steps": foolbox_l1(foolbox.attacks.L1FMNAttack()),
            "Foolbox, sparse descent, 100 steps": foolbox_l1(foolbox.attacks.SparseL1DescentAttack(steps=100)),
            "ART, APGD, 100 steps": art_l1,
        },
    ),
}


def report(threat, name, attack):
    broken = []
    time = seconds(lambda: broken.append(attack()), flags.device)
    print(f"| {threat} | {name} | {int(broken[0].sum())} | {time:.1f} |", flush=True)


sparring.evaluate(model, x[:8], y[:8], eps=0.01, bounds=(0, 1), attack="pgd")  # The warm-up.
print(f"| Threat | Attack | Broken, of {len(x)} that are right | Seconds |\n| --- | --- | --- | --- |")
for key in flags.threats.split():
    threat, attacks = CONTESTS[key]
    for name, attack in attacks.items():
        report(threat, name, attack)
