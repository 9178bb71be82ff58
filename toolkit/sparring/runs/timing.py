"""How long an epoch will take, from a few steps of a model that is then thrown away."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from sparring.core.errors import UsageError
from sparring.core.settings import Settings
from sparring.methods.base import Method
from sparring.methods.basic import Standard
from sparring.runs.epochs import EpochTrainer
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.task import start_job
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.training.checkpointer import Checkpointer
from sparring.training.plan import planned_method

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
        job = start_job(RunOpening(replace(settings, lr=1e-12), network=copy.deepcopy(model)))
        trainer = job.trainer
        if not isinstance(trainer, EpochTrainer):
            raise UsageError("--minutes sets the number of epochs, and this model has none. Drop it.")
        trainer.adapter.to(device).train()
        loop = trainer.loop(job, planned_method(job.trial.settings, method), Checkpointer(settings.folder, processes))

        def step() -> None:
            rows = torch.randperm(len(job.splits.train))[: loop.sizes[0]]
            loop._train_on(rows, Standard() if loop.epoch < settings.clean_epochs else loop.method)

        def steps_at(share: float) -> float:
            loop.step = int(share * loop.total_steps)
            loop.epoch = loop.step // len(loop.sizes)
            return timed(step, STEPS_AT_EACH[device.type])

        for share in (0.999, 0.0):  # These compile, and record the graphs.
            steps_at(share)
        training = statistics.mean(steps_at((position + 0.5) / POSITIONS) for position in range(POSITIONS))
        selection = trainer.selection(job, loop)
        figures = {"epoch": settings.epochs, "warmup": False}
        validation = min(timed(lambda: selection.review(figures)) for _ in range(2))
    return training * len(loop.sizes) + SAVING * validation / settings.validate_every
