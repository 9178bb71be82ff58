"""Taking a run folder for writing: never over someone's work, never beside a live run, never with other settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from sparring.core.errors import UsageError, require
from sparring.core.settings import Settings, flag_of
from sparring.storage.evidence_files import UNFINISHED, check_evidence
from sparring.storage.folder import Run, stored
from sparring.storage.ownership import check_page, is_run
from sparring.storage.run_files import run_files, run_folders

LOCK = ".lock"
LEFT_BEHIND = (LOCK, UNFINISHED, "config.json.partial", "exhibits.json.partial", "metrics.json.partial")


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
    if is_free(run.folder):
        return
    require(is_run(run.folder), f"{run.folder} holds files that are not a run's. Choose an empty or new --out.")
    require(not (settings.resume and run.is_audit), f"{run.folder} holds an audit, not a run. Choose another --out.")
    require(
        settings.resume or settings.overwrite,
        f"{run.folder} already holds a run. Continue it with --resume, replace it with --overwrite, or choose "
        "another --out.",
    )
    check_page(run.folder / "report.html")
    if not (settings.resume and run.has_figures):
        check_evidence(run.folder)
    if settings.resume:
        check_same_settings(run, settings)
    else:
        check_inputs_survive(settings)
        if links := [inner for inner in run_folders(run.folder) if inner.is_symlink()]:
            raise UsageError(f"{links[0]} is a link, and --overwrite would write through it. Remove the link first.")


def is_free(folder: Path) -> bool:
    """Whether it is absent, or holds only what a process leaves that died before it began."""
    blocker = next((path for path in (folder, *folder.parents) if path.is_file()), None)
    require(blocker is None, f"{blocker} is a file, so {folder} cannot be a folder. Choose another --out.")
    if not folder.exists():
        return True
    return all(path.name in LEFT_BEHIND for path in folder.iterdir()) and not is_run(folder / UNFINISHED)


def check_inputs_survive(settings: Settings) -> None:
    for replayed in settings.replay:
        require(
            not Path(replayed).resolve().is_relative_to(settings.folder.resolve()),
            f"The evasions in {replayed}, which --replay names, would be replaced. Choose another --out.",
        )
    doomed = [path.resolve() for path in run_files(settings.folder)]
    for name in {*settings.stored_paths, "model"}:
        if (value := getattr(settings, name)) and not settings.is_name(name) and Path(value).exists():
            given = Path(value).resolve()
            require(
                not (
                    given.is_relative_to(settings.folder.resolve())
                    and any(path.is_relative_to(given) for path in doomed)
                ),
                f"--overwrite would delete {value}, which {flag_of(name)} names. Choose another --out.",
            )


def check_same_settings(run: Run, settings: Settings) -> None:
    require(run.config["task"] == settings.task_name, f"{settings.folder} holds a {run.config['task']} run.")
    begun_with = "harden" if run.settings.hardens else "train"
    require(run.settings.hardens == settings.hardens, f"{run.folder} holds a run of sparring {begun_with}.")
    before, now = stored(run.settings), stored(settings)
    pinned = run.config.get("pinned", {})  # An audit has none.

    def differs(name: str) -> bool:
        if name in settings.stored_paths and before[name] and now[name] and Path(before[name]).is_absolute():
            return Path(before[name]).name != Path(now[name]).name  # Files may move; their content is checked apart.
        if name in pinned and now[name] == getattr(type(settings), name):
            return False  # The default has changed, and the run keeps its own.
        return before[name] != now[name]

    changes = [f"{flag_of(name)} was {before[name]}, and is now {now[name]}" for name in now if differs(name)]
    require(
        not changes,
        f"The {'audit' if run.is_audit else 'run'} in {settings.folder} cannot be resumed with other settings: "
        f"{'; '.join(changes)}. Restore them, or choose another --out.",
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
    if "harden" in config:
        require(
            before["resolved"]["model"] == config["resolved"]["model"],
            f"The model has changed since the run in {run.folder} began. Restore it, or choose another --out.",
        )
        require(
            before["harden"]["classes"] == config["harden"]["classes"],
            f"The run in {run.folder} began with other --classes. Restore them, or choose another --out.",
        )
    for part in ("method", "threat"):
        was, now = before["resolved"][part], config["resolved"][part]
        if part == "method":  # A later release may give a method more parameters.
            now = {name: now.get(name) for name in was}
        require(was == now, f"The run in {run.folder} had the {part} {was}, and now has {now}. Choose another --out.")
