"""What config.json records of the data, the model and the libraries behind a run or an audit."""

import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from sparring.core.examples import Examples, checksum

LIBRARIES = (
    "sparring", "torch", "torchvision", "transformers", "accelerate", "scikit-learn", "timm", "xgboost", "xgboost-cpu",
    "lightgbm",
)  # fmt: skip
BYTES_AT_ONCE = 1 << 24


def sizes_and_checksums(splits: Mapping[str, Examples]) -> dict[str, dict[str, Any]]:
    return {name: {"examples": len(split), "crc32": split.fingerprint()} for name, split in splits.items()}


def checksum_of_files(path: Path) -> str:
    """Of a file's content, or of that of the files in a folder. Empty if there is nothing at `path`."""
    if not path.exists():
        return ""
    files = sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
    return checksum(piece for file in files for piece in _pieces_of(file))


def _pieces_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(BYTES_AT_ONCE):
            yield piece


def versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}
