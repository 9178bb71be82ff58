"""Proofs for a published ResNet at ε = 2/255, on the first CIFAR-10 test images"""

import time

import torch

import sparring
from published import cifar10, published
from sparring.proofs.crown import relaxed
from sparring.proofs.regions import Region
from sparring.proofs.tracing import traced
from timing import options

EPS = 2 / 255
flags = options(__doc__, images=100, network="cifar10_resnet2b")
x, y = (part.to(flags.device) for part in cifar10("test", flags.images))
model = published(flags.network).to(flags.device)
with torch.no_grad():
    network = traced(model, x, lambda delta: model(x + delta))
    right = model(x).argmax(1) == y

plain = proved = unbroken = 0
times = []
for image, label in zip(x[right, None], y[right, None], strict=True):
    with torch.no_grad():
        region = Region(origin=image, down=image.clamp(max=EPS), up=(1 - image).clamp(max=EPS))
        plain += int((relaxed(network, region, 0).minimum(network.top, network.leads(label)) > 0).all())
    start = time.perf_counter()
    result = sparring.evaluate(model, image, label, eps=EPS, bounds=(0, 1), certify=True)
    times.append(time.perf_counter() - start)
    proved, unbroken = proved + int(result.certified.sum()), unbroken + int(result.robust.sum())

print(
    "| Right | Left by `auto` | Proved by plain CROWN | Proved | Mean s an image | Longest s |\n" + "| --- " * 6 + "|"
)
print(f"| {int(right.sum())} | {unbroken} | {plain} | {proved} | {sum(times) / len(x):.1f} | {max(times):.1f} |")
