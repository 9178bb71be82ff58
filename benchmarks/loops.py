"""Sparring's own training loop for a task, without validation, checkpoints or the final attack."""

from sparring.runs.parts.kinds import RunOpening
from sparring.runs.task import start_job
from sparring.runtime.processes import Processes
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method


def job_for(settings):
    return start_job(RunOpening(settings))


def loop_for(job, device, augmenter=None, settings=None):
    settings = settings or job.trial.settings
    return Loop(
        job.trainer.adapter.to(device),
        job.splits.train,
        settings,
        method=planned_method(settings),
        adversary=planned_adversary(settings),
        processes=Processes(device),
        augmenter=augmenter,
    )
