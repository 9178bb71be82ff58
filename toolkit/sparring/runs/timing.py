"""How long an epoch will take, from a few steps of a model that is then thrown away."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from sparring.core.settings import Settings
from sparring.methods.base import Method
from sparring.methods.basic import Standard
from sparring.runs.task import open_task
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method
from sparring.training.selection import Selection

POSITIONS = 12  # A step's cost changes over a run, with the warm-up and with a ramp of the attack's steps.
STEPS_AT_EACH = {"cpu": 1, "cuda": 4}
SAVING = 2.0  # A checkpoint takes about as long as the validation before it.


def seconds_per_epoch(
    settings: Settings, method: Method | None, model: nn.Module | None, processes: Processes
) -> float:
    """The mean over the run, with validation and checkpoints, and without compiling."""
    device = processes.device

    def timed(work: Callable[[], object], times: int = 1) -> float:
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for _ in range(times):
            work()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / times

    with seeded(device, "timing"):
        task = open_task(replace(settings, lr=1e-12), model=copy.deepcopy(model))
        loop = Loop(
            task.adapter.to(device).train(),
            task.train,
            task.settings,
            method=planned_method(task.settings, method),
            adversary=planned_adversary(task.settings),
            processes=processes,
            augmenter=task.augmenter(None),  # type: ignore[arg-type]
        )

        def step() -> None:
            rows = torch.randperm(len(task.train))[: loop.sizes[0]]
            loop._train_on(rows, Standard() if loop.epoch < settings.clean_epochs else loop.method)

        def steps_at(share: float) -> float:
            loop.step = int(share * loop.total_steps)
            loop.epoch = loop.step // len(loop.sizes)
            return timed(step, STEPS_AT_EACH[device.type])

        steps_at(0.999), steps_at(0.0)  # These compile, and record the graphs.
        training = statistics.mean(steps_at((position + 0.5) / POSITIONS) for position in range(POSITIONS))
        selection, figures = Selection(loop, task.validation, task.subject), {"epoch": settings.epochs, "warmup": False}
        validation = min(timed(lambda: selection.review(figures)) for _ in range(2))
    return training * len(loop.sizes) + SAVING * validation / settings.validate_every
