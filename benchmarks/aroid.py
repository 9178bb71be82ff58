"""AROID's operations, and what learning a policy adds to training"""

import random

import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from published import cifar10
from sparring import PGD, AdversarialLoss
from sparring_vision import Aroid, PolicyNetwork, UniformPolicy, build_model
from sparring_vision.augment.space import MAGNITUDES
from timing import contest, options

flags = options(__doc__, batch_size=0, repeats=3)
device, gpu = flags.device, flags.device.type == "cuda"
images, labels = (part.to(device) for part in cifar10("test", 1024))
STILL = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
OPERATIONS = {
    "identity": lambda image, m: image,
    "autocontrast": lambda image, m: functional.autocontrast(image),
    "equalize": lambda image, m: functional.equalize(image),
    "posterize": functional.posterize,
    "solarize": lambda image, m: functional.solarize(image, m / 256 * (1 if image.is_floating_point() else 255)),
    "rotate": functional.rotate,
    "shear x": lambda image, m: functional.affine(image, **STILL | {"shear": [57.3 * m, 0.0]}),
    "shear y": lambda image, m: functional.affine(image, **STILL | {"shear": [0.0, 57.3 * m]}),
    "translate x": lambda image, m: functional.affine(image, **STILL | {"translate": [m, 0]}),
    "translate y": lambda image, m: functional.affine(image, **STILL | {"translate": [0, m]}),
    "color": functional.adjust_saturation,
    "contrast": functional.adjust_contrast,
    "brightness": functional.adjust_brightness,
    "sharpness": functional.adjust_sharpness,
}
ERASERS = [v2.Identity(), *(v2.RandomErasing(1.0, (0.05 * k, 0.05 * k)) for k in range(1, 11))]


def one_image(image):
    image = functional.horizontal_flip(image) if random.random() < 0.5 else image
    strength = random.randint(0, 15)
    columns = random.randint(0, strength)
    rows = strength - columns
    image = functional.crop(image, random.randint(0, rows), random.randint(0, columns), 32 - rows, 32 - columns)
    top, left = random.randint(0, rows), random.randint(0, columns)
    image = functional.pad(image, [left, top, columns - left, rows - top])
    kind = random.choice(list(OPERATIONS))
    return random.choice(ERASERS)(OPERATIONS[kind](image, random.choice(MAGNITUDES[kind])))


for batch in images, (images * 255).round().byte():
    print(f"The operations, on 1,024 images of {batch.dtype}:\n")
    contenders = {
        "Sparring": lambda batch=batch: UniformPolicy()(batch),
        "torchvision, per image": lambda batch=batch: torch.stack([one_image(image) for image in batch]),
    }
    contest(contenders, device, repeats=3 if gpu else 25, warmup=2)

x, y = (part[: flags.batch_size or (128 if gpu else 16)] for part in (images, labels))


def ten_steps(learning):
    model, affinity = (
        build_model("preact-resnet18", classes=10).to(device, memory_format=torch.channels_last) for _ in range(2)
    )
    criterion = AdversarialLoss(model, method="at", attack=PGD(8 / 255), bounds=(0, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    aroid = Aroid(model, policy=PolicyNetwork(), affinity_model=affinity, eps=8 / 255)

    def work():
        for step in range(10):
            if learning and step % 5 == 0:
                aroid.update(x, y)
            optimizer.zero_grad()
            criterion(aroid(x) if learning else x, y).backward()
            optimizer.step()

    return work


if flags.repeats:
    print(f"Ten steps of PreActResNet-18 at K = 5 and T = 8, in batches of {len(x)}:\n")
    contest({"PGD-10": ten_steps(False), "with AROID": ten_steps(True)}, device, repeats=flags.repeats, warmup=int(gpu))
