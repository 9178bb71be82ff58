"""An audit's folder while the audit works: what it may replace there, and what it may go on from.

Until its figures are written, an audit keeps its config.json with its saved batches. So the audit that it is to replace
stays whole.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.core import console
from sparring.core.errors import UsageError, require
from sparring.core.settings import Settings
from sparring.runs.locking import LOCK, check_inputs_survive, check_same_settings, is_free, locked
from sparring.runtime.processes import Processes
from sparring.storage.evidence_files import EXAMPLES, UNFINISHED, check_evidence, check_replayable, clear_unfinished
from sparring.storage.folder import Run, command_of, stored
from sparring.storage.ownership import check_page, is_run
from sparring.storage.writing import write_json


class CannotResume(UsageError):
    """The saved work is of another model, other data or another threat."""


@dataclass(frozen=True)
class AuditFolder:
    """`arguments` are the audit's beside its settings."""

    settings: Settings
    arguments: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.settings.folder

    @property
    def _latest(self) -> Run | None:
        """The audit that was stopped here, or else the one that was finished."""
        return next((Run(folder) for folder in (self.path / UNFINISHED, self.path) if is_run(folder)), None)

    def check(self) -> None:
        """The same audit may be repeated in place. Another needs --overwrite, and a training run is never replaced."""
        settings = self.settings
        for replayed in settings.replay:
            check_replayable(Path(replayed))
        if is_free(self.path):
            return
        latest = self._latest
        is_audit = latest is not None and latest.is_audit and (not Run(self.path).started or Run(self.path).is_audit)
        if latest is None or not is_audit:
            raise UsageError(f"{self.path} holds other files than an audit's. Choose a new --out.")
        has_same_arguments = latest.config["audit"] == self.arguments
        if settings.resume:
            check_same_settings(latest, settings)
            if not has_same_arguments:
                raise self.changed("--classes or --reference")
        is_same = has_same_arguments and stored(latest.settings) == stored(settings)
        require(
            settings.resume or settings.overwrite or is_same,
            f"{self.path} holds another audit. Replace it with --overwrite, or choose another --out.",
        )
        check_page(self.path / "report.html")
        check_evidence(self.path)
        check_inputs_survive(settings)

    def is_finished(self, config: dict[str, Any]) -> bool:
        """Whether there is nothing to resume. It refuses if the audit there was of something else."""
        latest = self._latest
        if not self.settings.resume or latest is None:
            return False
        if change := _change(latest.config, config):
            raise self.changed(change)
        return latest.folder == self.path and latest.has_figures and (self.path / EXAMPLES).is_file()

    def changed(self, what: str) -> CannotResume:
        return CannotResume(
            f"The audit in {self.path} cannot be resumed, as {what} has changed since it began. Restore that, or "
            "start again with --overwrite in place of --resume."
        )

    @contextmanager
    def at_work(self, config: dict[str, Any], processes: Processes) -> Iterator[None]:
        """Holds the folder. If the work stops, it says how to go on; or if nothing was done, it leaves nothing."""
        is_new = not self.path.exists()
        with ExitStack() as stack:
            processes.from_main(lambda: self._begin(config, stack))
            try:
                yield
            except BaseException as error:
                if not processes.is_main:
                    raise
                if self._has_work:
                    self._say_how_to_go_on(config, error)
                else:
                    clear_unfinished(self.path)
                    stack.close()
                    self._remove_if(is_new)
                raise

    def _begin(self, config: dict[str, Any], stack: ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(locked(self.path))
        self.check()
        begun = self.path / UNFINISHED
        if self.settings.overwrite or not is_run(begun) or _change(Run(begun).config, config):
            clear_unfinished(self.path)
        write_json(begun / "config.json", config)

    @property
    def _has_work(self) -> bool:
        return any(self.path.glob(f"{UNFINISHED}/*/*.safetensors"))

    def _say_how_to_go_on(self, config: dict[str, Any], error: BaseException) -> None:
        advice = f"The work so far is kept; to continue:\n  {command_of(config, self.settings)} --resume"
        if isinstance(error, KeyboardInterrupt):
            console.say(f"Stopped. {advice}")
        elif not isinstance(error, CannotResume):
            error.add_note(advice)

    def _remove_if(self, is_new: bool) -> None:
        if is_new:
            (self.path / LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                self.path.rmdir()


def _change(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """What is not as it was, beside the settings. Files may move, so this goes by their content."""
    if before["resolved"]["model"] != now["resolved"]["model"]:
        return "the model"
    if before["data"] != now["data"] or before["classes"] != now["classes"]:
        return "the data"
    if before["resolved"].get("attacker", now["resolved"]["attacker"]) != now["resolved"]["attacker"]:
        return "the threat model"
    return None
