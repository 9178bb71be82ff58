"""Nested state in one safetensors file. Tensors are named by their path; all else is JSON in the file's metadata."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import checksum
from sparring.storage.migrations import upgrade_state
from sparring.storage.writing import FORMAT_VERSION, check_version, damaged, write_bytes

MARK = "$tensor"


def save_state(path: Path, state: dict[str, Any], *, repeatable: bool = False) -> None:
    """A flat dict of tensors keeps its own names, so any safetensors reader takes a saved model.

    Args:
        repeatable: equal states give equal bytes, at the cost of a copy in memory.
    """
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            return {MARK: name}
        if isinstance(value, dict):
            return {key: outline(part, f"{name}/{key}" if name else key) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [outline(part, f"{name}/{number}") for number, part in enumerate(value)]
        return value

    text = json.dumps(outline(state, ""))
    metadata = {"format": "pt", "format_version": str(FORMAT_VERSION), "state": text, "crc32": _crc(text, tensors)}
    content = safetensors.torch.save(tensors, metadata)
    write_bytes(path, _with_sorted_header(content) if repeatable else content)


def _with_sorted_header(content: bytes) -> bytes:
    """safetensors writes its metadata in a random order."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + content[end:]


def load_state(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"{path} is missing.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        version = int(metadata.get("format_version", FORMAT_VERSION))
    except (safetensors.SafetensorError, ValueError) as error:
        raise damaged(path, error) from error
    check_version(path, version)
    if "state" not in metadata:  # Plain weights, as another program writes them.
        return tensors
    if metadata.get("crc32") != _crc(metadata["state"], tensors):
        raise damaged(path, "its checksum does not match")
    state = json.loads(metadata["state"], object_hook=lambda part: tensors[part[MARK]] if MARK in part else part)
    if version < FORMAT_VERSION:
        upgrade_state(path, state)
    return state


def load_weights(model: nn.Module, path: Path) -> None:
    try:
        model.load_state_dict(load_state(path))
    except RuntimeError as error:
        detail = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise UsageError(f"The weights in {path} do not fit this model: {detail}.") from error


def _crc(text: str, tensors: dict[str, Tensor]) -> str:
    return checksum([text.encode(), *(tensors[name] for name in sorted(tensors))])
