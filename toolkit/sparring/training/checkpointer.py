"""Drives a training loop so that it survives: checkpoints, signals and progress."""

import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.core import console
from sparring.runtime.processes import Processes
from sparring.storage.tensors import load_state, save_state
from sparring.storage.writing import damaged
from sparring.training.loop import Loop

STEPS_BETWEEN_VOTES = 4  # Processes must agree on when to save, and asking costs an exchange.


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class Checkpointer:
    def __init__(self, folder: Path, processes: Processes) -> None:
        self.folder = folder
        self.processes = processes
        self.signal = 0

    def epochs(
        self, loop: Loop, name: str, title: str, extra: Any = None, restored: Callable[[], None] = lambda: None
    ) -> Generator[dict[str, Any], None, None]:
        """The loop's remaining epochs, from `checkpoint/NAME.safetensors` if there is one.

        An epoch's checkpoint is written when the caller asks for the next, so it holds what the caller did to `extra`.
        """
        path = self.folder / "checkpoint" / f"{name}.safetensors"
        parts = {"loop": loop} | ({"extra": extra} if extra else {})
        if state := self.processes.from_main(lambda: load_state(path) if path.exists() else None):
            try:
                for key, part in parts.items():
                    part.load_state_dict(state[key])
            except (KeyError, RuntimeError, ValueError) as error:
                raise damaged(path, "it does not fit this run") from error
            del state
            restored()
            console.say(f"{title}: resuming at step {loop.step:,} of {loop.total_steps:,}.")
        saved = time.monotonic()

        def checkpoint(due: bool) -> None:
            nonlocal saved
            votes = self.processes.gather((self.signal, due))
            stop = max(number for number, _ in votes)
            # While steps are being skipped the weights may be beyond repair, and must not replace good ones.
            if (stop or votes[0][1]) and loop.bad_steps == 0:
                self.processes.from_main(
                    lambda: save_state(path, {key: part.state_dict() for key, part in parts.items()})
                )
                saved = time.monotonic()
            if stop:
                raise Interrupted(stop)

        with self._deferring_signals(), console.progress(title, loop.total_steps, done=loop.step) as advance:

            def after_step() -> None:
                advance(1)
                if self.processes.count == 1 or loop.step % STEPS_BETWEEN_VOTES == 0:
                    checkpoint(time.monotonic() - saved >= 60 * loop.settings.checkpoint_minutes)

            for figures in loop.epochs(after_step):
                yield figures
                checkpoint(loop.settings.validates(loop.epoch))

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the end of the step. A second Ctrl-C does not."""

        def remember(number: int, frame: object) -> None:
            # A launcher passes on the Ctrl-C that its processes have already had, so only a lone process counts two.
            if self.signal == number == signal.SIGINT and self.processes.count == 1:
                raise KeyboardInterrupt
            self.signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, remember) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
