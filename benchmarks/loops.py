"""Sparring's own training loop for a task, without validation, checkpoints or the final attack."""

from sparring.runtime.processes import Processes
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method


def loop_for(task, device, augmenter=None):
    settings = task.settings
    method, adversary = planned_method(settings), planned_adversary(settings)
    adapter = task.adapter.to(device)
    return Loop(
        adapter,
        task.train,
        settings,
        method=method,
        adversary=adversary,
        processes=Processes(device),
        augmenter=augmenter,
    )
