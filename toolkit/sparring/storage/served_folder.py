"""A folder that `sparring export` fills. One receipt lists its files; all others there are the user's, and stay."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sparring.core.errors import require
from sparring.storage.ownership import RECEIPTS, check_replaceable, is_run, receipt_line, unchanged_files
from sparring.storage.run_files import MODEL_FOLDERS
from sparring.storage.writing import write_text, write_together

RECEIPT = f"{RECEIPTS}/export.txt"


def check_served_folder(folder: Path, names: Iterable[str]) -> None:
    """Refuse unless nothing would be lost by writing these files there."""
    for path in (folder, *folder.parents):
        require(path.is_dir() or not path.exists(), f"{path} is a file, and not a folder. Choose another --out.")
    place = folder.resolve()
    is_model_folder = place.name in MODEL_FOLDERS and is_run(place.parent)
    require(not is_run(place) and not is_model_folder, f"{folder} holds a run's own files. Choose another --out.")
    ours = unchanged_files(folder, RECEIPT)
    for name in names:
        check_replaceable(folder / name, name in ours, "a file of an earlier export")


def write_served_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """By their paths within it. The files of an earlier export that this one lacks are removed."""
    changed = {name: content for name, content in files.items() if not _holds(folder / name, content)}
    check_served_folder(folder, changed)
    earlier = unchanged_files(folder, RECEIPT)
    outdated = [folder / name for name in earlier if name not in files]
    lines = [receipt_line(name, content) for name, content in files.items()]
    # At first the receipt lists both exports, so that it fits the files wherever the process dies.
    write_text(folder / RECEIPT, "".join([*lines, *earlier.values()]))
    write_together({folder / name: content for name, content in changed.items()}, outdated)
    write_text(folder / RECEIPT, "".join(lines))
    # Python takes bytecode for fresh if its source has the same size and was written in the same second.
    for script in folder.glob("__pycache__/serve.*.pyc"):
        script.unlink()
    for inner in {path.parent for path in outdated} - {folder}:
        shutil.rmtree(inner / "__pycache__", ignore_errors=True)
        with suppress(OSError):
            inner.rmdir()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
