"""Each epoch's figures, handed to accelerate's trackers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.core.settings import Settings
from sparring.runtime.processes import Processes
from sparring.storage.folder import stored


def check_trackers(settings: Settings) -> None:
    if not settings.trackers:
        return
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in settings.trackers:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise unknown("tracker", name, LOGGER_TYPE_TO_CLASS)
        require(name in installed, f"The tracker {name} is not installed: pip install {name}")


@contextmanager
def tracking(settings: Settings, processes: Processes) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that takes an epoch's line of history."""
    if not settings.trackers:
        yield lambda line: None
        return
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    in_use = bool(PartialState._shared_state)
    accelerator = Accelerator(
        cpu=processes.device.type == "cpu", log_with=list(settings.trackers), project_dir=Path(settings.folder, "logs")
    )
    try:
        accelerator.init_trackers("sparring", config={name: str(value) for name, value in stored(settings).items()})
    except Exception as error:  # Each tracker has its own exceptions.
        raise UsageError(f"A tracker could not start: {first_line(error)}.") from error

    def track(line: dict[str, Any]) -> None:
        accelerator.log({name: value for name, value in line.items() if isinstance(value, float)}, step=line["epoch"])

    try:
        yield track
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
        if not in_use:  # The state is global, and would pin the user's own Accelerator to this run's device.
            AcceleratorState._reset_state(reset_partial_state=True)
