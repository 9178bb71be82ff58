"""Images as people keep them: class folders, mixed sizes, formats and colour modes, and stray files."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from sparring.core import console
from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import Examples, TensorExamples, checksum, digests_of
from sparring.files.names import folded
from sparring.files.reading import Note

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
MAX_PIXELS = 150_000_000
MAX_DECODED_PIXELS = 50_000_000  # For formats that, unlike JPEG, cannot be decoded at a fraction of their size.
LARGE_PIXELS = 12_000_000  # Larger images are decoded one at a time, which bounds the memory.
MEMORY_BYTES = 1 << 30  # Decoded images beyond this stream from disk.
CHUNK = 256
SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?=(set|data)?(?![a-z]))")
_one_at_a_time = threading.Lock()


class Sizing(tuple[int, ...]):
    """(channels, height, width), with the way in which a model's own preprocessing scales an image to that."""

    stretch, resample = False, Image.Resampling.BICUBIC

    @classmethod
    def of(cls, shape: Sequence[int], stretch: bool = False, resample: int = Image.Resampling.BICUBIC) -> "Sizing":
        sizing = cls(shape)
        sizing.stretch, sizing.resample = stretch, Image.Resampling(resample)
        return sizing


def _visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def _natural(path: Path) -> list[str | int]:
    """Sorts 2.png before 10.png."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path).casefold()))]


def subfolders(folder: Path) -> list[Path]:
    found = sorted((path for path in folder.iterdir() if path.is_dir() and _visible(path)), key=_natural)
    for link in (path for path in found if path.is_symlink()):
        require(
            not any(above.resolve().is_relative_to(link.resolve()) for above in link.absolute().parents),
            f"{link} is a link to a folder above it, which makes a loop. Remove the link.",
        )
    return found


def readable_name(name: str) -> str:
    """A file's name as text, with escapes for any bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def image_files(folder: Path, strays: list[Path]) -> list[Path]:
    """The images in a folder and below it. Other files are added to `strays`."""
    files = sorted((path for path in folder.iterdir() if not path.is_dir() and _visible(path)), key=_natural)
    strays += [path for path in files if path.suffix.lower() not in SUFFIXES]
    found = [path for path in files if path.suffix.lower() in SUFFIXES]
    return found + [path for below in subfolders(folder) for path in image_files(below, strays)]


def note_strays(strays: list[Path], note: Note) -> None:
    if strays:
        names = ", ".join(readable_name(path.name) for path in strays[:3])
        note(f"Left out {len(strays):,} file(s) that are not images in a known format, or in no class: {names}.")


def _shared_subfolders(folders: list[Path]) -> list[str]:
    """The names that several folders all have below them, if there are two or more."""
    below = [names for folder in folders if (names := {path.name for path in subfolders(folder)})]
    shared = sorted(set.intersection(*below)) if len(below) > 1 else []
    return shared if len(shared) > 1 else []


def split_folders(root: Path, note: Note) -> tuple[Path, Path | None]:
    """The folder to train on, and the one to test on if there is one."""
    found = {path.name.casefold(): path for path in subfolders(root)}
    if inner := _shared_subfolders(list(found.values())):  # Names such as seg_train and "Test set" count only then.
        roles = {match[0]: path for name, path in found.items() if (match := SPLIT_WORD.search(name))}
        if len(roles) > 1 and {"train", "training"} & {*roles}:
            found = roles | {name: path for name, path in found.items() if path not in roles.values()}
        elif not {"train", "training"} & {*found}:
            note(
                f"The classes are {', '.join(path.name for path in found.values())}, though they hold the same "
                f"folders ({', '.join(inner[:5])}). If those are the classes, name the folder above them with --data, "
                "and the test set's with --test-data."
            )
    train = found.get("train") or found.get("training")
    if train is None or not subfolders(train):  # Among vehicles, "train" is a class.
        return root, None
    test = next(
        (
            found[name]
            for name in ("test", "testing", "val", "valid", "validation")
            if name in found and subfolders(found[name])
        ),
        None,
    )
    if unused := [path.name for path in found.values() if path not in (train, test)]:
        note(f"Not used: {', '.join(unused)}. The validation split is cut from {train.name}.")
    return train, test


def class_files(folder: Path, note: Note, classes: Sequence[str] | None = None) -> tuple[list[Path], Tensor, list[str]]:
    """The images, their class numbers, and the class names: the subfolders', unless `classes` fixes them."""
    require(folder.is_dir(), f"There is no folder {folder}. Give one with a subfolder of images for each class.")
    strays = [path for path in folder.iterdir() if path.is_file() and _visible(path)]
    found = {readable_name(below.name): image_files(below, strays) for below in subfolders(folder)}
    if empty := [name for name, files in found.items() if not files]:
        note(f"Left out folder(s) with no images: {', '.join(empty)}.")
    found = {name: files for name, files in found.items() if files}
    require(
        len(found) >= (2 if classes is None else 1),
        f"{folder} needs a subfolder of images for each class, such as cats/ and dogs/; it has {len(found)}.",
    )
    note_strays(strays, note)
    names = list(found if classes is None else classes)
    numbers = {folded(name): number for number, name in enumerate(names)}
    require(len(numbers) == len(names), f"Two class folders in {folder} differ only in case or spacing. Merge them.")
    for name in found:
        require(folded(name) in numbers, f"{folder / name} is none of the training classes: {', '.join(names[:20])}.")
    labels = torch.tensor([numbers[folded(name)] for name, files in found.items() for _ in files])
    return [path for files in found.values() for path in files], labels, names


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = UsageError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Scale it down.")
    try:
        with closing(Image.open(path)) as image:  # Its own `with` fails in Pillow 11.0 if the image was closed early.
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError) as error:
        raise UsageError(f"{path} cannot be read as an image ({first_line(error)}). Replace or remove it.") from error


def check_images(paths: Sequence[Path], note: Note, *, lenient: bool = False) -> None:
    """From the files' headers, refuse what would be slow to decode. Note 16-bit images that will come out dark."""
    deep = []
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for path in paths:
            with _opened(path) as image:
                if (
                    image.width * image.height > MAX_DECODED_PIXELS
                    and image.format not in ("JPEG", "MPO")
                    and not lenient
                ):
                    raise UsageError(
                        f"{path} has {image.width * image.height:,} pixels; the limit is {MAX_DECODED_PIXELS:,}, or "
                        f"{MAX_PIXELS:,} for JPEG. Scale it down."
                    )
                raw = str([tile[3] for tile in getattr(image, "tile", None) or ()])
                if image.mode.startswith("I") or ";16" in raw:
                    deep.append(path)
    if deep and (peak := int(read_images(deep[:: max(1, len(deep) // 32)], (3, 64, 64)).max())) <= 64:
        note(
            f"{len(deep):,} image(s), such as {readable_name(deep[0].name)}, have 16 bits and use few of them, as "
            f"12-bit data does: they peak near {peak}/255. That makes ε large for them. Stretch them to the full range."
        )


def common_size(paths: Sequence[Path]) -> tuple[int, int] | None:
    """The (height, width) that all the images have, if there is one."""
    sizes = set()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for path in paths:
            with _opened(path) as image:
                turned = image.getexif().get(0x0112, 1) > 4 if image.format != "PNG" else False
                sizes.add(image.size if turned else image.size[::-1])
            if len(sizes) > 1:
                return None
    return sizes.pop()


def read_image(path: Path, shape: Sequence[int]) -> np.ndarray:
    """uint8 pixels of that (channels, height, width): upright, on white if transparent, scaled to cover, centred."""
    with _opened(path) as opened:
        opened.draft(None, (2 * max(shape[1:]),) * 2)  # A JPEG can be decoded at a fraction of its size.
        with _one_at_a_time if opened.width * opened.height > LARGE_PIXELS else nullcontext():
            pixels = _pixels(opened, shape if isinstance(shape, Sizing) else Sizing(shape))
            opened.close()
        return pixels


def _pixels(image: Image.Image, sizing: Sizing) -> np.ndarray:
    channels, height, width = sizing
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Converting 16 bits would clip them, not scale them.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        values = np.asarray(image)
        image = Image.fromarray((values * (255 if values.max() <= 1 else 1)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = (Image.Image.resize if sizing.stretch else ImageOps.fit)(image, (width, height), sizing.resample)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def read_images(paths: Sequence[Path], shape: Sequence[int]) -> Tensor:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ThreadPoolExecutor(8) as pool,
    ):
        return torch.from_numpy(np.stack(list(pool.map(lambda path: read_image(path, shape), paths))))


class StreamedImages(Examples):
    def __init__(self, paths: Sequence[Path], labels: Tensor, shape: Sequence[int], chunks: Iterator[Tensor]) -> None:
        self.paths, self.labels, self.shape, self.parts = paths, labels, shape, list[np.ndarray]()

        def seen() -> Iterator[Tensor]:
            for chunk in chunks:
                self.parts.append(digests_of({"x": chunk / 255}))
                yield chunk
            yield labels

        self.crc32 = checksum(seen())

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        return {"x": read_images([self.paths[row] for row in rows.tolist()], self.shape) / 255}

    def fingerprint(self) -> str:
        return self.crc32

    def digests(self) -> np.ndarray:
        return np.concatenate(self.parts)


def folder_examples(paths: Sequence[Path], labels: Tensor, shape: Sequence[int]) -> Examples:
    """Every file is decoded once now, even if it will stream, so that a damaged one stops the run before it starts."""

    def chunks() -> Iterator[Tensor]:
        with console.progress("Reading images", len(paths), quiet=len(paths) < 1000) as advance:
            for start in range(0, len(paths), CHUNK):
                yield (chunk := read_images(paths[start : start + CHUNK], shape))
                advance(len(chunk))

    if len(paths) * int(np.prod(shape)) <= MEMORY_BYTES:
        return TensorExamples({"x": torch.cat(list(chunks()))}, labels)
    return StreamedImages(paths, labels, shape, chunks())
