"""Proofs against published verdicts: VNN-COMP 2021's questions on MNIST, and the SDP-FO paper's CIFAR-10 network"""

import time

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import nn
from torchvision.transforms import Normalize

import sparring
from published import needed
from sparring.evaluation.certificates import SECONDS
from timing import options

flags = options(__doc__, seconds=SECONDS, networks="mnist Convnet cifar", known_only=False)


def verdict_on(model, image, label, eps):
    result = sparring.evaluate(
        model.to(flags.device), image[None].to(flags.device), torch.tensor([label], device=flags.device),
        eps=eps, bounds=(0, 1), certify=True, certify_seconds=flags.seconds, progress=False,
    )  # fmt: skip
    return "proved" if result.certified.item() else "open" if result.robust.item() else "broken"


def counts(verdicts):
    return f"{(verdicts == 'proved').sum()} | {(verdicts == 'broken').sum()}"


def competition():
    questions = pd.read_csv(needed("vnncomp", "instances.csv"))
    images = torch.from_numpy(np.load(needed("vnncomp", "images.npy")))
    questions = questions[questions.network.str.startswith(tuple(flags.networks.split()))]
    if flags.known_only:
        questions = questions[questions.known != "open"]
    print("| Network | Questions | Proved | Broken | α,β-CROWN proved | Broken | Against a known verdict | Seconds |")
    print("| --- " * 8 + "|")
    for name, asked in questions.groupby("network", sort=False):
        model = sparring.load_onnx(needed("vnncomp", name))
        shape = (784, 1) if name.startswith("mnist-net") else (1, 28, 28)
        start = time.perf_counter()
        found = pd.Series(
            {row: verdict_on(model, images[row].view(shape), each.label, each.eps) for row, each in asked.iterrows()}
        )
        contradicted = (found != asked.known) & (found != "open") & (asked.known != "open")
        cells = [name, len(asked), counts(found), counts(asked.alpha_beta_crown), contradicted.sum()]
        print("|", " | ".join(map(str, cells)), f"| {time.perf_counter() - start:.0f} |", flush=True)


def convolutional(name):
    layers = nn.Sequential(
        nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(),
        nn.Flatten(), nn.Linear(2048, 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip
    layers.load_state_dict(load_file(needed("checkpoints", f"{name}.safetensors")))
    normalise = Normalize(torch.tensor([125.3, 123.0, 113.9]) / 255, torch.tensor([63.0, 62.1, 66.7]) / 255)
    stored = np.load(needed("checkpoints", "cifar_cnn_a_images.npz"))
    x = torch.from_numpy(stored["images"]).permute(0, 3, 1, 2).contiguous().to(flags.device) / 255
    y = torch.from_numpy(stored["labels"]).to(flags.device)
    model = nn.Sequential(normalise, layers).to(flags.device)
    start = time.perf_counter()
    result = sparring.evaluate(
        model, x, y, eps=2 / 255, bounds=(0, 1), certify=True, certify_seconds=flags.seconds, progress=False
    )
    figures = f"{result.robust_accuracy:.1%} | {result.certified_accuracy:.1%}"
    print(f"| {name} | {figures} | {time.perf_counter() - start:.0f} |", flush=True)


competition()
if "cifar" in flags.networks:
    print("\n| Network | Left by `auto` | Proved | Seconds |\n" + "| --- " * 4 + "|")
    convolutional("cifar_cnn_a_adv")
