"""What config.json records of the data, the model and the libraries behind a run or an audit."""

import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from sparring.core.examples import Examples

LIBRARIES = (
    "sparring", "torch", "torchvision", "transformers", "accelerate", "scikit-learn", "timm", "xgboost", "xgboost-cpu",
    "lightgbm",
)  # fmt: skip


def sizes_and_checksums(splits: Mapping[str, Examples]) -> dict[str, dict[str, Any]]:
    return {name: {"examples": len(split), "crc32": split.fingerprint()} for name, split in splits.items()}


def versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}
