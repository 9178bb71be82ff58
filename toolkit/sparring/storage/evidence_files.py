"""The files that hold an evaluation's evidence, and the folders in which they are made and kept.

A receipt lists them, so that a file of the user's with one of these names is never replaced.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.core.errors import UsageError, require
from sparring.core.spreadsheets import as_it_was
from sparring.storage.ownership import receipt_line, unchanged_files
from sparring.storage.writing import damaged, write_text

if TYPE_CHECKING:
    import pandas as pd

EXAMPLES = "examples.csv"
EVASION_TABLE = "evasions.parquet"
EVASION_FOLDER = "evasions"
ORIGINALS = "originals.parquet"
RECEIPT = "evidence.sha256"
EARLIER = "earlier"  # Has a folder for each evaluation of a run that another question has followed.
UNFINISHED = ".unfinished"  # Has the work of an attack, until its figures are written.


def has_evasions(folder: Path) -> bool:
    return (folder / ORIGINALS).is_file()


def check_replayable(folder: Path) -> None:
    require(folder.is_dir(), f"There is no folder {folder} to replay. Name that of an audit or a run.")
    require(
        has_evasions(folder),
        f"{folder} holds no evasions to replay: it has no {ORIGINALS}. An unfinished or older audit or run has none, "
        "nor has an attack on the model's encoding of its inputs. Make it again, or copy all of the folder.",
    )


def read_examples(folder: Path) -> "pd.DataFrame":
    """Names stay text, though they be NA or 007, and lose the apostrophe that guards a spreadsheet."""
    import pandas as pd

    try:
        return pd.read_csv(folder / EXAMPLES, converters=dict.fromkeys(("file", "label", "prediction"), as_it_was))
    except ValueError as error:
        raise damaged(folder / EXAMPLES, error) from error


def evidence_folders(folder: Path) -> list[Path]:
    """A run's own folder, and those of its earlier evaluations."""
    return [folder, *sorted(receipt.parent for receipt in folder.glob(f"{EARLIER}/*/{RECEIPT}"))]


def evidence_files(folder: Path) -> list[Path]:
    """Those that are as Sparring left them, and last their receipt."""
    files = [folder / name for name in unchanged_files(folder, RECEIPT)]
    return [*files, folder / RECEIPT] if (folder / RECEIPT).is_file() else []


def check_evidence(folder: Path) -> None:
    """Refuse unless nothing would be lost by writing new evidence there."""
    for each in evidence_folders(folder):
        if strangers := sorted({*_present(each)} - {*evidence_files(each)}):
            raise UsageError(
                f"{strangers[0]} is not as Sparring left it, and new evidence would take its place. Move it away."
            )
    for inner in (folder / EVASION_FOLDER, folder / EARLIER):
        is_usable = not inner.is_symlink() and not inner.is_file()
        require(is_usable, f"{inner} is not a plain folder, and evidence would be written there. Move it away.")


def seal_evidence(folder: Path) -> None:
    """Write the receipt of the files that have just been made there."""
    names = [path.relative_to(folder).as_posix() for path in _present(folder)]
    write_text(folder / RECEIPT, "".join(receipt_line(name, (folder / name).read_bytes()) for name in names))


def remove_evidence(folder: Path) -> None:
    for path in evidence_files(folder):
        path.unlink()
    _remove_empty_folders(folder)


def move_evidence(source: Path, target: Path) -> None:
    """In place of the target's. Wherever the process dies, each file lies beside a receipt that lists it."""
    remove_evidence(target)
    if not (files := evidence_files(source)):
        return
    *contents, receipt = files
    write_text(target / RECEIPT, receipt.read_text(encoding="utf-8"))
    if (source / EVASION_FOLDER).is_dir():
        (target / EVASION_FOLDER).mkdir(exist_ok=True)
    for path in contents:
        moved = target / path.relative_to(source)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.replace(moved)
    receipt.unlink()
    _remove_empty_folders(source)


def clear_unfinished(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _present(folder: Path) -> list[Path]:
    """The files that have a name of the evidence. The table of examples is last, so it is the last to arrive."""
    arrays = sorted(path for path in folder.glob(f"{EVASION_FOLDER}/**/*.npy") if path.stem.isdecimal())
    return [*arrays, *(folder / name for name in (EVASION_TABLE, ORIGINALS, EXAMPLES) if (folder / name).exists())]


def _remove_empty_folders(folder: Path) -> None:
    inner = [*folder.glob(f"{EVASION_FOLDER}/*/"), folder / EVASION_FOLDER]
    for each in [*inner, folder, folder.parent] if folder.parent.name == EARLIER else inner:
        with suppress(OSError):
            each.rmdir()
