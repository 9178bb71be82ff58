"""One weight update: gradients summed over processes, clipped, and applied unless something is not finite."""

from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.settings import Settings
from sparring.runtime.processes import Processes
from sparring.training.muon import Muon, hidden_matrices

MOMENTUM = 0.9


class Updater:
    """Never reads a value back from the device: the optimisers themselves skip a bad step.

    Processes exchange gradients once, after the backward pass. Overlapping the two, as DistributedDataParallel does,
    saves little when an attack's passes take most of a step, and would tie frozen layers, FreeLB and AWP to its hooks.

    Attributes:
        muon: trains the hidden matrices under `--optimizer muon`, and otherwise nothing.
        optimizer: one of torch's fused optimisers, for all other weights.
    """

    def __init__(self, model: nn.Module, settings: Settings, processes: Processes, *, bf16: bool = False) -> None:
        self.weights = list(model.parameters())
        self.clip_norm = settings.clip_norm
        self.processes = processes
        norms = [module for module in model.modules() if getattr(module, "running_mean", None) is not None]
        self.statistics = [getattr(module, name) for module in norms for name in ("running_mean", "running_var")]
        self.sizes = [len(statistic) for statistic in self.statistics]
        self.muon = Muon(hidden_matrices(model) if settings.optimizer == "muon" else [], bf16=bf16)
        self.others = [weight for weight in self.weights if weight not in self.muon.momentum]
        self.optimizer = _fused_optimizer(self.others, settings)
        self.reset()

    def reset(self) -> None:
        """Forget all momentum."""
        self.optimizer.state.clear()
        if isinstance(self.optimizer, torch.optim.SGD):  # Skipping SGD's first step would leave these uninitialised.
            for weight in self.others:
                self.optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        for momentum in self.muon.momentum.values():
            momentum.zero_()

    def begin(self) -> None:
        for weight in self.weights:
            weight.grad = None
        self.before = torch.cat(self.statistics) if self.statistics else None

    def finish(self, lr: float, tally: Tensor) -> Tensor:
        """Apply the gradients, and return whether they were sound. `tally` starts with the loss and is summed too."""
        if self.processes.count > 1:
            for weight in self.weights:
                if weight.requires_grad and weight.grad is None:  # All must exchange the same tensors.
                    weight.grad = torch.zeros_like(weight)
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        self.processes.add_up([*gradients, tally])
        self.processes.add_up(self.statistics, mean=True)
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        sound = (norm + tally[0]).isfinite()
        if self.before is not None:
            kept = torch.where(sound, torch.cat(self.statistics), self.before)
            torch._foreach_copy_(self.statistics, list(kept.split(self.sizes)))
        divisor = (norm / self.clip_norm).clamp(min=1) if self.clip_norm else None
        self.muon.step(lr, sound, divisor)
        vars(self.optimizer).update(found_inf=(~sound).float(), grad_scale=divisor)  # As torch's GradScaler sets them.
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        return sound

    def state_dict(self) -> list[dict[str, Tensor]]:
        """Each weight's state, in the model's order."""
        states = {weight: {"momentum_buffer": momentum} for weight, momentum in self.muon.momentum.items()}
        states.update(self.optimizer.state)
        return [dict(states.get(weight, {})) for weight in self.weights]

    def load_state_dict(self, state: list[dict[str, Tensor]]) -> None:
        self.optimizer.state.clear()
        for weight, saved in zip(self.weights, state, strict=True):
            if weight in self.muon.momentum:
                self.muon.momentum[weight].copy_(saved["momentum_buffer"])
                continue
            for name, value in saved.items():
                # Fused kernels walk a weight and its state in memory order, so both need the same layout.
                like = torch.empty((), device=weight.device) if name == "step" else torch.empty_like(weight)
                self.optimizer.state[weight][name] = like.copy_(value)


def _fused_optimizer(weights: list[nn.Parameter], settings: Settings) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    match settings.optimizer:
        case "adam":
            return torch.optim.Adam(weights, **common)
        case "adamw":
            return torch.optim.AdamW(weights, **common)
    return torch.optim.SGD(weights, momentum=MOMENTUM, nesterov=settings.optimizer == "muon", **common)
