"""The attack `auto` against standard AutoAttack, on the first CIFAR-10 test images"""

from pathlib import Path

import torch
from pyautoattack import AutoAttack

import sparring
from published import NETWORKS, cifar10, published
from timing import options, seconds

flags = options(__doc__, images=500, networks=" ".join(NETWORKS))  # Names from published.py, or run folders.
x, y = (part.to(flags.device) for part in cifar10("test", flags.images))


def compare(name):
    model, eps = (
        (published(name), 2 / 255) if name in NETWORKS else (sparring.load(name), sparring.Run(name).metrics["eps"])
    )
    model, found = model.to(flags.device), {}
    reference = AutoAttack(model, eps=eps, seed=0, device=flags.device)
    sparring.evaluate(model, x[:8], y[:8], eps=eps, bounds=(0, 1), attack="pgd")  # The warm-up.

    def ours():
        found["ours"] = sparring.evaluate(model, x, y, eps=eps, bounds=(0, 1))

    def theirs():
        found["theirs"] = reference.run_standard_evaluation(x, y)[0]

    times = seconds(ours, flags.device), seconds(theirs, flags.device)
    with torch.no_grad():
        unbroken = int((model(found["theirs"]).argmax(1) == y).sum())
    cells = [Path(name).name, f"{eps * 255:g}/255", round(found["ours"].clean_accuracy * len(x))]
    cells += [
        int(found["ours"].robust.sum()),
        unbroken,
        *(f"{time:.1f}" for time in times),
        f"{times[1] / times[0]:.0f}×",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


print("| Network | ε | Right when clean | Left by `auto` | Left by AutoAttack | `auto`, s | AutoAttack, s | Ratio |")
print("| --- " * 8 + "|")
for name in flags.networks.split():
    compare(name)
