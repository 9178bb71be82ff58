"""Time to 70 clean and 38 robust on CIFAR-10, with fast-resnet"""

import itertools
import time

import torch

import peers
from loops import job_for, loop_for
from sparring import evaluate
from sparring.runtime.memory import own_process
from sparring_vision import VisionSettings, build_model
from sparring_vision.augment.baselines import fixed_augmenter
from timing import options, seconds

CLEAN, ROBUST = 0.70, 0.38

flags = options(__doc__, epochs="3 4 5 6", peer_minutes=10.0, images=1000, train_size=50_000)
device = flags.device
common = {"data": "cifar10", "train_size": flags.train_size}
settings = VisionSettings.preset("fast", **common)
job = job_for(settings)
train = job.splits.train
augmenter = fixed_augmenter(settings, 10)
test = job.trial.tests.first.batch(torch.arange(flags.images)).to(device)
train.hold_on(device)
own_process()  # As the command does. The peer gains by the allocator's settings too.


def judged(name, model, elapsed):
    """Whether the model has reached the goal."""
    result = evaluate(model, test.inputs["x"], test.labels, eps=peers.EPS, bounds=(0, 1), progress=False)
    reached = result.clean_accuracy >= CLEAN and result.robust_accuracy >= ROBUST
    figures = f"{result.clean_accuracy:.1%} | {result.robust_accuracy:.1%}"
    print(f"| {name} | {elapsed:.0f} | {figures} | {'yes' if reached else 'no'} |", flush=True)
    return reached


def peer():
    """It gets Sparring's network, data and augmentation, and a one-cycle schedule that ends just at its limit."""
    torch.manual_seed(0)
    model = peers.ordinary(build_model("fast-resnet", classes=10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    attack = peers.torchattacks_pgd(model)
    batches = (rows for _ in itertools.count() for rows in torch.randperm(len(train)).split(128))
    limit = 60 * flags.peer_minutes
    start = time.perf_counter()
    seen = 0
    while (share := (time.perf_counter() - start) / limit) < 1:
        optimizer.param_groups[0]["lr"] = 0.1 * min(share / 0.3, (1 - share) / 0.7)
        batch = augmenter(train.batch(next(batches)).to(device))
        peers.training_step(model, attack, optimizer, batch.inputs["x"].contiguous(), batch.labels)
        seen += len(batch)
    judged(f"torchattacks, PGD-10, stopped after {seen / len(train):.1f} epochs", model, limit)


def fast(epochs):
    torch.manual_seed(0)
    model = job.trainer.adapter.model
    model.load_state_dict(build_model("fast-resnet", classes=10).state_dict())
    loop = loop_for(job, device, augmenter, VisionSettings.preset("fast", **common, epochs=epochs))
    elapsed = seconds(lambda: list(loop.epochs()), device)
    return judged(f"`--preset fast --epochs {epochs}`", model, elapsed)


print("| | Training, s | Clean | Robust under `auto` | Reached |\n| --- | --- | --- | --- | --- |")
for epochs in map(int, flags.epochs.split()):
    if fast(epochs):
        break
if flags.peer_minutes:
    peer()
