"""One PGD-10 training step of PreActResNet-18"""

import copy
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

import peers
from published import cifar10
from sparring import PGD, AdversarialLoss
from sparring.runtime.precision import has_fast_bf16
from sparring_vision import build_model
from timing import contest, options, peak_megabytes, report_rate

flags = options(__doc__, batch_size=0, repeats=3, compile=False)
device, gpu = flags.device, flags.device.type == "cuda"
x, y = (part.to(device) for part in cifar10("test", flags.batch_size or (128 if gpu else 32)))
torch.manual_seed(0)
initial, bf16 = build_model("preact-resnet18", classes=10).to(device), has_fast_bf16(device)
print(f"Batches of {len(x)}.\n")


def sgd(model, **more):
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, **more)


def ours(steps=10, **more):
    model = copy.deepcopy(initial).to(memory_format=torch.channels_last)
    attack = PGD(peers.EPS, steps=steps, step_size=peers.EPS / 4, start="uniform")
    criterion, optimizer = (
        AdversarialLoss(model, method="at", attack=attack, bounds=(0, 1), **more),
        sgd(model, fused=True),
    )

    def step():
        optimizer.zero_grad()
        criterion(x, y).backward()
        optimizer.step()

    return step


def theirs(make_attack, tuned):
    model = peers.Tuned(peers.ordinary(initial), bf16) if tuned else peers.ordinary(initial)
    return partial(peers.training_step, model, make_attack(model), sgd(model, fused=tuned or None), x, y)


ours()()  # The libraries underneath allocate their own workspaces once, at the first use.
contenders = {"Sparring": ours()} | ({"Sparring, compile=True": ours(compile=True)} if flags.compile else {})
for name, make in {"torchattacks": peers.torchattacks_pgd, "ART": partial(peers.art_pgd, batch_size=len(x))}.items():
    contenders |= {name: theirs(make, tuned=False), f"{name}, tuned": theirs(make, tuned=True)}
times = contest(contenders, device, repeats=flags.repeats, calls=10 if gpu else 1, warmup=3 if gpu else 1)
with FlopCounterMode(display=False) as counter, torch.no_grad():
    initial.eval()(x)
# Ten attack passes and one training pass come to 23 forward passes' worth of products.
report_rate(23 * counter.get_total_flops(), times["Sparring"], device, bf16)
print("Peak MB with 5 and 20 attack steps:", *(f"{peak_megabytes(ours(steps), device):.0f}" for steps in (5, 20)))

# Equal work: on the same weights, each attack must raise the loss as far.
model = peers.ordinary(initial).eval()
criterion = AdversarialLoss(
    copy.deepcopy(initial).eval(), method="at", attack=PGD(peers.EPS, start="uniform"), bounds=(0, 1)
)
losses = {"clean": torch.nn.functional.cross_entropy(model(x), y), "Sparring": criterion(x, y)}
losses["torchattacks"] = torch.nn.functional.cross_entropy(model(peers.torchattacks_pgd(model)(x, y)), y)
print("Loss:", ", ".join(f"{name} {loss.item():.4f}" for name, loss in losses.items()))
