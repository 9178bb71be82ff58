"""Images as people keep them: a folder for each class, perhaps one for each split above those, and stray files."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparring.core.errors import require
from sparring.files.names import folded
from sparring.files.reading import Note

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?=(set|data)?(?![a-z]))")
TRAINING_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # The first that there is.


class SplitFolders(NamedTuple):
    train: Path
    test: Path | None


@dataclass(frozen=True)
class ClassFiles:
    """The images of a folder. Each label is a position in `classes`."""

    paths: list[Path]
    labels: Tensor
    classes: list[str]


@dataclass(frozen=True)
class Listing:
    """Where some images lie in the user's data: their `rows` from 0, and the `names` of their files, or empty ones."""

    rows: np.ndarray
    names: np.ndarray

    @classmethod
    def of_files(cls, paths: Sequence[Path], root: Path) -> Self:
        names = [readable_name(path.relative_to(root).as_posix()) for path in paths]
        return cls(np.arange(len(paths)), np.array(names, dtype=object))

    @classmethod
    def without_files(cls, count: int) -> Self:
        return cls(np.arange(count), np.full(count, "", dtype=object))

    def only(self, positions: Tensor) -> "Listing":
        return Listing(self.rows[positions.numpy()], self.names[positions.numpy()])


def _visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def _natural(path: Path) -> list[str | int]:
    """Sorts 2.png before 10.png."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def subfolders(folder: Path) -> list[Path]:
    found = sorted((path for path in folder.iterdir() if path.is_dir() and _visible(path)), key=_natural)
    for path in found:
        require(not _is_loop(path), f"{path} is a link to a folder above it, which makes a loop. Remove the link.")
    return found


def _is_loop(folder: Path) -> bool:
    if not folder.is_symlink():
        return False
    return any(above.resolve().is_relative_to(folder.resolve()) for above in folder.absolute().parents)


def readable_name(name: str) -> str:
    """A file's name as text, with escapes for any bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def image_files(folder: Path, strays: list[Path]) -> list[Path]:
    """The images in a folder and below it. Other files are added to `strays`."""
    files = sorted((path for path in folder.iterdir() if not path.is_dir() and _visible(path)), key=_natural)
    strays += [path for path in files if path.suffix.lower() not in SUFFIXES]
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    for below in subfolders(folder):
        images += image_files(below, strays)
    return images


def note_strays(strays: list[Path], note: Note) -> None:
    if strays:
        names = ", ".join(readable_name(path.name) for path in strays[:3])
        note(f"Left out {len(strays):,} file(s) that are not images in a known format, or in no class: {names}.")


def split_folders(root: Path, note: Note) -> SplitFolders:
    """The folder to train on, and the one to test on if there is one."""
    by_role = _by_role(subfolders(root), note)
    train = next((by_role[name] for name in TRAINING_NAMES if name in by_role), None)
    if train is None or not subfolders(train):  # Among vehicles, "train" is a class.
        return SplitFolders(root, None)
    test = next((by_role[name] for name in TEST_NAMES if name in by_role and subfolders(by_role[name])), None)
    unused = [path.name for path in by_role.values() if path not in (train, test)]
    if unused:
        note(f"Not used: {', '.join(unused)}. The validation split is cut from {train.name}.")
    return SplitFolders(train, test)


def _by_role(folders: list[Path], note: Note) -> dict[str, Path]:
    """By their names in lower case. Where they hold the same subfolders, seg_train counts as train, and so on."""
    by_name = {path.name.casefold(): path for path in folders}
    shared = _shared_subfolders(by_name.values())
    if not shared:
        return by_name
    by_word = {match[0]: path for name, path in by_name.items() if (match := SPLIT_WORD.search(name))}
    if len(by_word) > 1 and any(name in by_word for name in TRAINING_NAMES):
        return by_word | {name: path for name, path in by_name.items() if path not in by_word.values()}
    if not any(name in by_name for name in TRAINING_NAMES):
        note(
            f"The classes are {', '.join(path.name for path in by_name.values())}, though they hold the same "
            f"folders ({', '.join(shared[:5])}). If those are the classes, name the folder above them with --data, "
            "and the test set's with --test-data."
        )
    return by_name


def _shared_subfolders(folders: Iterable[Path]) -> list[str]:
    """The names that several folders all have below them, if there are two or more."""
    names_below = [{path.name for path in subfolders(folder)} for folder in folders]
    names_below = [names for names in names_below if names]
    if len(names_below) < 2:
        return []
    shared = sorted(set.intersection(*names_below))
    return shared if len(shared) > 1 else []


def class_files(folder: Path, note: Note, classes: Sequence[str] | None = None, *, fewest: int = 2) -> ClassFiles:
    """The images in each subfolder.

    Args:
        classes: those of a model, of which the folder may have only some. None takes the subfolders' names.
        fewest: how many subfolders must hold images, where they give the classes.
    """
    require(folder.is_dir(), f"There is no folder {folder}. Give one with a subfolder of images for each class.")
    strays = [path for path in folder.iterdir() if path.is_file() and _visible(path)]
    found = {readable_name(below.name): image_files(below, strays) for below in subfolders(folder)}
    empty = [name for name, files in found.items() if not files]
    if empty:
        note(f"Left out folder(s) with no images: {', '.join(empty)}.")
    found = {name: files for name, files in found.items() if files}
    require(
        len(found) >= (fewest if classes is None else 1),
        f"{folder} needs a subfolder of images for each class, such as cats/ and dogs/; it has {len(found)}.",
    )
    note_strays(strays, note)

    names = list(found if classes is None else classes)
    numbers = {folded(name): number for number, name in enumerate(names)}
    require(len(numbers) == len(names), f"Two class folders in {folder} differ only in case or spacing. Merge them.")
    paths: list[Path] = []
    labels: list[int] = []
    for name, files in found.items():
        require(folded(name) in numbers, f"{folder / name} is none of the training classes: {', '.join(names[:20])}.")
        paths += files
        labels += [numbers[folded(name)]] * len(files)
    return ClassFiles(paths, torch.tensor(labels), names)
