"""Taking a run folder for writing: never over someone's work, never beside a live run, never with other settings."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from sparring.errors import UsageError, require
from sparring.runs.folder import Run, stored
from sparring.settings import Settings, flag_of

LOCK = ".lock"
# In the order of removal: a folder that is cleared halfway must look neither finished nor resumable.
CONTENTS = (
    "metrics.json", "checkpoint", "model", "last", "affinity", "policies", "logs",
    "history.jsonl", "exhibits.json", "report.html", "config.json",
)  # fmt: skip


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock and drops it when the process dies, so none is ever stale."""
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"Another process is at work in {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def check_folder(settings: Settings) -> None:
    """Refuse a folder that this run must not write to. Nothing is changed."""
    run = Run(settings.folder)
    blocker = next((path for path in (run.folder, *run.folder.parents) if path.is_file()), None)
    require(blocker is None, f"{blocker} is a file, so {run.folder} cannot be a run folder. Choose another --out.")
    if not run.folder.exists() or all(path.name in (LOCK, "config.json.partial") for path in run.folder.iterdir()):
        return
    require(_is_ours(run), f"{run.folder} holds files that are not a run's. Choose an empty or new --out.")
    require(
        settings.resume or settings.overwrite,
        f"{run.folder} already holds a run. Continue it with --resume, replace it with --overwrite, or choose "
        "another --out.",
    )
    if settings.resume:
        _check_same_settings(run, settings)


def _is_ours(run: Run) -> bool:
    try:
        return run.started and "format_version" in json.loads((run.folder / "config.json").read_bytes())
    except ValueError:
        return (run.folder / "checkpoint").is_dir()


def _check_same_settings(run: Run, settings: Settings) -> None:
    require(run.config["task"] == settings.task_name, f"{run.folder} holds a {run.config['task']} run.")
    before, now = stored(run.settings), stored(settings)

    def differs(name: str) -> bool:
        if name in settings.paths and before[name] and now[name] and Path(before[name]).is_absolute():
            return Path(before[name]).name != Path(now[name]).name  # Files may move; their content is checked apart.
        return before[name] != now[name]

    changes = [f"{flag_of(name)} was {before[name]}, and is now {now[name]}" for name in now if differs(name)]
    require(
        not changes,
        f"The run in {run.folder} cannot be resumed with other settings: {'; '.join(changes)}. Restore them, or "
        "choose another --out.",
    )


def check_same_work(run: Run, config: dict[str, Any]) -> None:
    """Refuse to resume on other data, or with a method of other parameters."""
    before = run.config
    for name, split in config["data"].items():
        was = before["data"].get(name, {})
        sizes = f" from {was.get('examples')} to {split['examples']} examples"
        require(
            was == split,
            f"The {name} data has changed{sizes if was.get('examples') != split['examples'] else ''} since the run in "
            f"{run.folder} began. Restore it, or choose another --out.",
        )
    for part in ("method", "threat"):
        was, now = before["resolved"][part], config["resolved"][part]
        if part == "method":  # A later release may give a method more parameters.
            now = {name: now.get(name) for name in was}
        require(was == now, f"The run in {run.folder} had the {part} {was}, and now has {now}. Choose another --out.")


def clear(folder: Path) -> None:
    """Remove what a run wrote, and nothing else."""
    for name in CONTENTS:
        for path in (folder / name, folder / f"{name}.partial"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
