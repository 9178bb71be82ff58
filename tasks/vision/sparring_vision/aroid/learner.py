"""AROID's policy update (Algorithm 2), for any training loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sparring.adversary import PGD, Domain
from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.methods.losses import cross_entropy
from sparring.runtime.models import device_of, eval_mode
from sparring.runtime.precision import autocast, wants_bf16
from sparring.training.objective import attack_pass
from sparring_vision.aroid.policy import diversity, reinforce
from sparring_vision.augment import space
from sparring_vision.augment.operations import to_float


def augment(policy: nn.Module, images: Tensor, bf16: bool) -> Tensor:
    """In eval mode, so that an image's policy does not depend on the rest of its batch."""
    space.check_images(images)
    with eval_mode(policy), torch.no_grad(), autocast(images.device, bf16):
        logits = policy(to_float(images))
    return space.apply(images, {head: space.draw(each) for head, each in logits.items()})


class Aroid:
    """Learns an augmentation for each image: hard for the model under attack, yet still recognisable.

        aroid = Aroid(model, policy=PolicyNetwork(), affinity_model=clean_model, eps=8 / 255)
        aroid.update(images, labels)        # every K steps, on an unaugmented batch
        criterion(aroid(images), labels)    # every step

    Args:
        model: the target model, from [0, 1] images to logits. An update changes nothing in it.
        policy: a `PolicyNetwork`; it is moved to the model's device.
        affinity_model: a model trained on clean, unaugmented images. It may be None if `affinity_weight` is 0.
        eps: the training budget. Vulnerability takes two steps of eps / 4.
        trajectories: T, the augmentations drawn for each image in an update.
        vulnerability_weight: 1 in the paper. Each of the three weights switches its objective off at 0.
        affinity_weight: λ. It is an attribute, so it may follow a schedule.
        diversity_weight: β.
        limits: Diversity's (l, u), as multiples of the uniform probability.
        clamp_affinity: count a negative Affinity as 0, as the authors' code does.
        average: with several processes, replaces each of a list of tensors by its mean over them.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        policy: nn.Module,
        affinity_model: nn.Module | None,
        eps: float,
        norm: Norm = "linf",
        trajectories: int = 8,
        vulnerability_weight: float = 1.0,
        affinity_weight: float = 0.3,
        diversity_weight: float = 0.8,
        limits: tuple[float, float] = (0.9, 4.0),
        clamp_affinity: bool = False,
        lr: float = 0.001,
        precision: str = "auto",
        average: Callable[[list[Tensor]], None] | None = None,
    ) -> None:
        check_budget(eps, norm, (0, 1))
        require(trajectories >= 2, "trajectories must be 2 or more: one alone equals its own baseline.")
        require(affinity_model is not None or not affinity_weight, "Give an affinity_model, or set affinity_weight=0.")
        device = device_of(model)
        self.policy = policy.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = torch.optim.SGD(policy.parameters(), lr=lr, momentum=0.9)
        self.adversary = PGD(eps, steps=2, step_size=eps / 4, norm=norm, start="zero")
        self.trajectories = trajectories
        self.limits = limits
        self.clamp_affinity = clamp_affinity
        self.average = average
        self.vulnerability_weight = vulnerability_weight
        self.affinity_weight = affinity_weight
        self.diversity_weight = diversity_weight
        self.bf16 = wants_bf16(precision, model, device)
        self._adapters = nn.ModuleList(
            TensorAdapter(each.to(device), (0, 1)) for each in (model, affinity_model) if each is not None
        )
        self._passes = [attack_pass(adapter, bf16=self.bf16) for adapter in self._adapters]  # type: ignore[arg-type]
        self._inspected = False

    def __call__(self, images: Tensor) -> Tensor:
        """Each image augmented by a draw from its own policy, in the same dtype."""
        return augment(self.policy, images, self.bf16)

    def update(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """One step of the policy on unaugmented images. Returns `vulnerability`, `affinity` and `diversity`."""
        space.check_images(images)
        images = to_float(images)
        with torch.enable_grad():
            with autocast(images.device, self.bf16):
                logits = self.policy.train()(images)
            options = {
                head: space.draw(each.detach().expand(self.trajectories, -1, -1)) for head, each in logits.items()
            }
            augmented = space.apply(
                images.repeat(self.trajectories, 1, 1, 1), {head: each.flatten() for head, each in options.items()}
            )
            vulnerability, affinity = self.hardness(images, augmented.unflatten(0, (self.trajectories, -1)), labels)
            rewards = (self.vulnerability_weight * vulnerability - self.affinity_weight * affinity).nan_to_num(0, 0, 0)
            spread = diversity(logits, self.limits)
            self.optimizer.zero_grad()
            (self.diversity_weight * spread - reinforce(logits, options, rewards)).backward()
        figures = torch.stack([vulnerability.mean(), affinity.mean(), spread.detach()]).nan_to_num(0, 0, 0)
        if self.average is not None:
            gradients = [weight.grad for weight in self.policy.parameters() if weight.grad is not None]
            self.average([*gradients, *(b for b in self.policy.buffers() if b.is_floating_point()), figures])
        nn.utils.clip_grad_norm_(self.policy.parameters(), 1.0)
        self.optimizer.step()
        return dict(zip(("vulnerability", "affinity", "diversity"), figures, strict=True))

    def hardness(self, images: Tensor, augmented: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Vulnerability (Eq. 2) and Affinity (Eq. 5) of `augmented`, [trajectories, images, ...]; 0 if switched off."""
        if not self._inspected:
            for adapter in self._adapters:
                adapter.inspect(images)  # type: ignore[operator]
            self._inspected = True
        vulnerability = affinity = images.new_zeros(augmented.shape[:2])
        with eval_mode(self._adapters), torch.no_grad():
            if self.vulnerability_weight:
                vulnerability = torch.stack([self._vulnerability(Batch({"x": each}, labels)) for each in augmented])
            if self.affinity_weight:
                still = torch.zeros_like(images)
                losses = [self._passes[1](Batch({"x": each}, labels), still) for each in (images, *augmented)]
                original, *changed = (cross_entropy(logits, labels) for logits in losses)
                affinity = torch.stack(changed) - original
        return vulnerability, affinity.clamp(min=0) if self.clamp_affinity else affinity

    def _vulnerability(self, batch: Batch) -> Tensor:
        losses = []

        def loss(delta: Tensor) -> Tensor:
            losses.append(cross_entropy(self._passes[0](batch, delta), batch.labels))
            return losses[-1]

        domain: Domain = self._adapters[0].domain(batch)  # type: ignore[operator]
        # The attack starts at δ = 0, so its first pass has already given the unperturbed loss.
        return loss(self.adversary(loss, domain)) - losses[0].detach()

    def state_dict(self) -> dict[str, Any]:
        momentum = [self.optimizer.state.get(weight, {}).get("momentum_buffer") for weight in self.policy.parameters()]
        return {"policy": self.policy.state_dict(), "momentum": momentum}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.optimizer.state.clear()
        for weight, momentum in zip(self.policy.parameters(), state["momentum"], strict=True):
            if momentum is not None:
                self.optimizer.state[weight]["momentum_buffer"] = torch.empty_like(weight).copy_(momentum)
