"""Time to equal robust accuracy on CIFAR-10 with the small CNN"""

import torch

import peers
from loops import loop_for
from sparring import evaluate
from sparring_vision import VisionSettings, build_model
from sparring_vision.augment.baselines import fixed_augmenter
from timing import options, seconds

flags = options(__doc__, epochs=3, fast_epochs="3 4", batch_size=128, images=1000, train_size=15_000)
device = flags.device
common = {"data": "cifar10", "model": "small-cnn", "train_size": flags.train_size}
task = VisionSettings.task_class()(settings := VisionSettings(**common))
augmenter, test = fixed_augmenter(settings, 10), task.tests["test"].batch(torch.arange(flags.images)).to(device)
task.train.hold_on(device)


def judged(name, model, elapsed):
    result = evaluate(
        model, test.inputs["x"], test.labels, eps=peers.EPS, bounds=(0, 1), batch_size=2000, progress=False
    )
    print(f"| {name} | {elapsed:.1f} | {result.clean_accuracy:.1%} | {result.robust_accuracy:.1%} |", flush=True)


def peer():
    """It gets Sparring's data on the device, its batched augmentation, and a one-cycle schedule."""
    torch.manual_seed(0)
    model = peers.ordinary(build_model("small-cnn", classes=10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    batches = [rows for _ in range(flags.epochs) for rows in torch.randperm(len(task.train)).split(128)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.1, len(batches), anneal_strategy="linear", cycle_momentum=False
    )
    attack = peers.torchattacks_pgd(model)

    def train():
        for rows in batches:
            batch = augmenter(task.train.batch(rows).to(device))
            peers.training_step(model, attack, optimizer, batch.inputs["x"].contiguous(), batch.labels)
            schedule.step()

    judged(f"torchattacks, PGD-10, {flags.epochs} epochs", model, seconds(train, device))


def fast(epochs):
    torch.manual_seed(0)
    task.settings = VisionSettings.preset("fast", **common, epochs=epochs, batch_size=flags.batch_size)
    task.adapter.model.load_state_dict(build_model("small-cnn", classes=10).state_dict())
    loop = loop_for(task, device, augmenter)
    elapsed = seconds(lambda: (list(loop.epochs()), loop.candidate()), device)
    judged(f"Sparring, fast preset, {epochs} epochs, batches of {flags.batch_size}", loop.average.model.model, elapsed)


print("| | Training, s | Clean | Robust under `auto` |\n| --- | --- | --- | --- |")
if flags.epochs:
    peer()
for epochs in map(int, flags.fast_epochs.split()):
    fast(epochs)
