"""A state dict, as users save it: alone or in a training checkpoint, with torch.save or as safetensors."""

import pickle
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from sparring.core.errors import UsageError, first_line, require
from sparring.storage.tensors import load_state

WRAPPERS = ("module.", "_orig_mod.", "module.")  # DataParallel and torch.compile, nested either way.
SAVE_AGAIN = "Save the weights alone, with torch.save(model.state_dict(), FILE)."


@dataclass(frozen=True)
class StateDict:
    path: Path
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "StateDict":
        """Nothing in the file is run."""
        require(path.is_file(), f"There is no file {path}. --weights takes a state dict, such as model.safetensors.")
        tensors = _weights_in(load_state(path) if _is_safetensors(path) else _unpickled(path), path)
        for prefix in WRAPPERS:
            if all(name.startswith(prefix) for name in tensors):
                consume_prefix_in_state_dict_if_present(tensors, prefix)
        return cls(path, tensors)

    def load_into(self, network: nn.Module) -> None:
        """Every weight must have its place, and every place its weight."""
        try:
            network.load_state_dict(self._named_for(network))
        except RuntimeError as error:
            detail = first_line(RuntimeError(str(error).partition("\n")[2]))
            raise UsageError(f"The weights in {self.path} do not fit --model: {detail}.") from error

    def _named_for(self, network: nn.Module) -> dict[str, Tensor]:
        """Lightning saves a network under the name of its attribute, such as "model." before each weight."""
        wanted = network.state_dict().keys()
        inner = {name.partition(".")[2]: tensor for name, tensor in self.tensors.items()}
        has_one_prefix = len({name.partition(".")[0] for name in self.tensors}) == 1
        return inner if has_one_prefix and inner.keys() == wanted else self.tensors


def _is_safetensors(path: Path) -> bool:
    """The format begins with the length of its header in eight bytes, and the header is JSON."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _unpickled(path: Path) -> object:
    try:
        with torch.serialization.safe_globals([Namespace]):  # Training scripts save their flags beside the weights.
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} is no state dict, or holds objects beside it that could run code, as a whole model does. "
            f"{SAVE_AGAIN}"
        ) from error
    except Exception as error:  # A damaged file can raise anything.
        raise UsageError(f"{path} cannot be read as a state dict ({first_line(error)}). {SAVE_AGAIN}") from error


def _weights_in(content: object, path: Path) -> dict[str, Tensor]:
    if not isinstance(content, Mapping):
        raise UsageError(f"{path} holds a {type(content).__name__}, and no state dict. {SAVE_AGAIN}")
    if _is_state_dict(content):
        return dict(content)
    found = [name for name, entry in content.items() if _is_state_dict(entry)]
    require(found, f"{path} holds no state dict. {SAVE_AGAIN}")
    require(
        len(found) == 1,
        f"{path} holds several state dicts ({', '.join(map(str, found))}), and does not say which is served. "
        f"{SAVE_AGAIN}",
    )
    return dict(content[found[0]])


def _is_state_dict(entry: object) -> bool:
    return isinstance(entry, Mapping) and bool(entry) and all(isinstance(part, Tensor) for part in entry.values())
