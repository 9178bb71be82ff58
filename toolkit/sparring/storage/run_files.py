"""The files that a run writes in its folder, which are all that --overwrite removes."""

import shutil
from contextlib import suppress
from pathlib import Path

from sparring.core.errors import UsageError
from sparring.core.registry import settings_class, task_names
from sparring.core.settings import Settings
from sparring.storage.evidence_files import EVASION_FOLDER, clear_unfinished, evidence_files, evidence_folders
from sparring.storage.ownership import is_page
from sparring.storage.writing import read_json

VERDICTS = "verdicts.safetensors"
MODEL_FOLDERS = ("model", "last")
MODEL_FILES = ("model.safetensors", "model.json", "decision.json")
# These go first and config.json last: a folder that is cleared halfway must look neither finished nor resumable.
PROGRESS_FILES = ("metrics.json", "checkpoint/state.safetensors", VERDICTS)
OTHER_FILES = ("seen.safetensors", "history.jsonl", "exhibits.json")
LOG_FILES = ("logs/sparring/**/events.out.tfevents.*", "logs/sparring/*/hparams.yml")


def run_files(folder: Path) -> list[Path]:
    """What a run has written there, in the order of removal. Nothing behind a link to another folder counts."""
    patterns = [*PROGRESS_FILES, *_task_patterns(folder), *OTHER_FILES, *LOG_FILES]
    if is_page(folder / "report.html"):
        patterns.append("report.html")
    found = [path for name in patterns for ending in ("", ".partial") for path in sorted(folder.glob(name + ending))]
    found += [path for each in evidence_folders(folder) for path in evidence_files(each)]
    found += [*folder.glob("config.json"), *folder.glob("config.json.partial")]
    return [path for path in found if not path.is_dir() and path.parent.resolve().is_relative_to(folder.resolve())]


def run_folders(folder: Path) -> list[Path]:
    """The folders inside it that hold a run's state."""
    patterns = [*PROGRESS_FILES, *_task_patterns(folder)]
    return sorted({folder / pattern.partition("/")[0] for pattern in patterns if "/" in pattern})


def clear_run(folder: Path) -> None:
    """Remove what a run wrote, and the folders that this leaves empty."""
    clear_unfinished(folder)
    with suppress(OSError):
        (folder / EVASION_FOLDER).rmdir()
    for inner in run_folders(folder):
        shutil.rmtree(inner.with_name(f"{inner.name}.partial"), ignore_errors=True)
    for path in run_files(folder):
        path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def _task_patterns(folder: Path) -> list[str]:
    patterns = []
    for kind in _possible_tasks(folder):
        patterns += [f"{inner}/{name}" for inner in MODEL_FOLDERS for name in (*MODEL_FILES, *kind.model_files())]
        patterns += kind.run_files
    return list(dict.fromkeys(patterns))


def _possible_tasks(folder: Path) -> list[type[Settings]]:
    """The run's own; or every one, if its config.json is damaged."""
    try:
        return [settings_class(read_json(folder / "config.json", "task")["task"])]
    except UsageError:
        return [settings_class(name) for name in task_names()]
