"""LAS-AT's strategy network: one hidden layer on a summary of the clean input, so that it serves every modality.

Its weights are kept in a method's `memory`, which is saved with a run's checkpoints.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.domain import Domain

# The first value and the number of options of each head: the budget, the steps and the step size. Sizes are in
# eighths of ε, so at ε = 8/255 they are the paper's.
HEADS = ((3, 13), (3, 12), (1, 5))
MOST_STEPS = 14
HIDDEN = 64
SIDE = 8
WEIGHTS = ("hidden", "hidden_bias", "heads", "heads_bias")


def features_of(domain: Domain) -> Tensor:
    """An image pooled to 8 × 8, the mean of a text's embeddings, or a table's row; standardised."""
    inputs = domain.origin.detach().float()
    if inputs.ndim == 4:
        inputs = functional.adaptive_avg_pool2d(inputs, SIDE)
    elif inputs.ndim == 3:
        inputs = (inputs if domain.mask is None else inputs * domain.mask).sum(1)
    flat = inputs.reshape(len(inputs), -1)
    return flat / flat.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12)


def _log_chances(memory: dict[str, Tensor], features: Tensor) -> list[Tensor]:
    if "hidden" not in memory:  # The same in every process. It starts with every option equally likely.
        width = features.shape[1]
        options = sum(count for _, count in HEADS)
        hidden = torch.randn(HIDDEN, width, generator=torch.Generator().manual_seed(0)) / width**0.5
        first = hidden, torch.zeros(HIDDEN), torch.zeros(options, HIDDEN), torch.zeros(options)
        memory.update(zip(WEIGHTS, first, strict=True))
    memory.update({name: memory[name].to(features.device) for name in WEIGHTS})
    with torch.autocast(features.device.type, enabled=False):
        hidden = functional.linear(features, memory["hidden"], memory["hidden_bias"]).relu()
        logits = functional.linear(hidden, memory["heads"], memory["heads_bias"])
    return [head.log_softmax(1) for head in logits.split([count for _, count in HEADS], dim=1)]


def draw(memory: dict[str, Tensor], features: Tensor) -> list[Tensor]:
    """An option of each head for each example."""
    return [(head - torch.empty_like(head).exponential_().log()).argmax(1) for head in _log_chances(memory, features)]


def values_of(choices: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The budget as a multiple of ε, the number of steps, and the step size as a multiple of ε."""
    budget, steps, step_size = (chosen + first for chosen, (first, _) in zip(choices, HEADS, strict=True))
    return budget / 8, steps, step_size / 8


def reinforce(
    memory: dict[str, Tensor],
    features: Tensor,
    choices: list[Tensor],
    reward: Tensor,
    lr: float,
    averaged: Callable[[Tensor], Tensor],
) -> None:
    """One step up reward · mean log p(choices), with the gradient averaged over processes and clipped to norm 1."""
    weights = {name: memory[name].detach().requires_grad_() for name in WEIGHTS}
    heads = _log_chances(weights, features)
    log_chance = torch.stack([head.gather(1, chosen[:, None]) for head, chosen in zip(heads, choices, strict=True)])
    gradients = torch.autograd.grad(reward * log_chance.sum(0).mean(), list(weights.values()))
    flat = averaged(torch.cat([gradient.flatten() for gradient in gradients])).nan_to_num(0, 0, 0)
    step = lr * flat / flat.norm().clamp(min=1)
    for name, part in zip(WEIGHTS, step.split([gradient.numel() for gradient in gradients]), strict=True):
        memory[name] = memory[name] + part.view_as(memory[name])
