"""The least perturbation beside Foolbox's FMN at its defaults, on CIFAR-10 images that the network gets right"""

import eagerpy
import foolbox
import numpy as np
import torch

import sparring
from published import cifar10, published
from timing import options, seconds

flags = options(__doc__, images=500, network="cifar10_resnet2b")
model = published(flags.network).to(flags.device)
x, y = (part.to(flags.device) for part in cifar10("test", flags.images))
right = model(x).argmax(1) == y
x = x[right]
y = y[right]


class ProjectingL2FMN(foolbox.attacks.L2FMNAttack):
    """Foolbox 3.3.4 divides δ's length by itself, and so never projects."""

    def project(self, x, x0, epsilon):
        lengths = eagerpy.maximum((x - x0).flatten(1).norms.l2(axis=-1), 1e-12)
        return x0 + (x - x0) * eagerpy.minimum(1, epsilon / lengths).reshape((-1, 1, 1, 1))


def timed(work):
    results = []
    time = seconds(lambda: results.append(work()), flags.device)
    return results[0], time


def ours(norm, eps, attack):
    """`evaluate` attacks at ε first, and that is in its time."""
    result, time = timed(
        lambda: sparring.evaluate(model, x, y, eps=eps, norm=norm, bounds=(0, 1), attack=attack, cheapest=True)
    )
    return result.evidence.cheapest.fillna(np.inf).to_numpy(), time


def theirs(norm, attack):
    found, time = timed(lambda: attack.run(foolbox.PyTorchModel(model, (0, 1), device=flags.device), x, y))
    with torch.no_grad():
        lengths = (found - x).flatten(1).norm(float(norm[1:]), dim=1)
        return lengths.masked_fill(model(found).argmax(1) == y, torch.inf).cpu().numpy(), time


def compare(norm, eps, peers):
    rows = {f"Sparring, `attack={name!r}`": ours(norm, eps, name) for name in ("fgsm", "auto")}
    rows |= {name: theirs(norm, attack) for name, attack in peers.items()}
    first_time = next(iter(rows.values()))[1]
    for name, (distances, time) in rows.items():
        cells = [norm, name, f"{np.median(distances):.5f}", int((distances <= eps).sum()), f"{time:.1f}"]
        print("|", " | ".join(map(str, cells)), f"| {time / first_time:.1f}× |", flush=True)


sparring.evaluate(model, x[:8], y[:8], eps=0.01, bounds=(0, 1), attack="fgsm", cheapest=True)  # The warm-up.
print(f"{len(x)} images. ε is 8/255 under L∞, and 0.5 under L2.\n")
print("| Norm | Attack | Median distance | Within ε | Seconds | Against the first |\n" + "| --- " * 6 + "|")
compare("linf", 8 / 255, {"FMN": foolbox.attacks.LInfFMNAttack()})
compare("l2", 0.5, {"FMN": foolbox.attacks.L2FMNAttack(), "FMN, with its projection mended": ProjectingL2FMN()})
