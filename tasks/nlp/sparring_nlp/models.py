"""Opening a checkpoint for training or for use, and freezing its lower layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sparring.errors import UsageError, first_line, require
from sparring.runs.storage import damaged
from sparring_nlp.embeddings import word_embeddings

FROZEN_SHARE = 5 / 12


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars, and its report that a new classification head is new."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _open(name: str | Path, **options: Any) -> tuple[Any, Any, dict[str, Any]]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    with quietly():
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
        )
        return model, AutoTokenizer.from_pretrained(name, trust_remote_code=False), report


def open_pretrained(name: str, classes: list[str]) -> tuple[Any, Any]:
    """A model with fp32 weights and a head for these classes, and its tokenizer."""
    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    labels = {"id2label": dict(enumerate(classes)), "label2id": {label: number for number, label in enumerate(classes)}}
    try:
        model, tokenizer, _ = _open(
            name, ignore_mismatched_sizes=True, problem_type="single_label_classification", **labels
        )
    except Exception as error:  # The hub, the tokenizers and the model classes each have their own.
        raise UsageError(
            f"The model {name!r} could not be loaded ({first_line(error)}). Check its name and the network, or give "
            "--model a folder that save_pretrained wrote."
        ) from error
    require(
        len(tokenizer) > len(tokenizer.all_special_ids), f"{name} has no tokenizer files. Save its tokenizer there too."
    )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    return model, tokenizer


def open_saved(folder: Path) -> tuple[Any, Any]:
    from safetensors import SafetensorError

    for name in ("config.json", "tokenizer_config.json"):
        require((folder / name).is_file(), f"{folder / name} is missing.")
    try:
        model, tokenizer, report = _open(folder, use_safetensors=True, local_files_only=True)
    except Exception as error:
        raise damaged(folder / "model.safetensors" if isinstance(error, SafetensorError) else folder, error) from error
    if report["missing_keys"]:
        raise damaged(folder / "model.safetensors", f"it lacks {min(report['missing_keys'])}")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise damaged(folder, "its tokenizer files are missing")
    return model, tokenizer


def lower_layers(model: Any, count: int | None) -> tuple[list[nn.Parameter], int]:
    """The weights to freeze, which are the embeddings' and the first layers', and how many layers that is."""
    depth = getattr(model.config, "num_hidden_layers", 0)
    stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == depth)
    layers = next(stacks, nn.ModuleList())  # ALBERT shares one layer, which therefore stays free.
    if count == 0:
        return [], 0
    count = int(len(layers) * FROZEN_SHARE) if count is None else count
    require(count <= len(layers), f"--freeze-layers {count} is more than the model's {len(layers)} layers.")
    embeddings = getattr(model.base_model, "embeddings", word_embeddings(model))
    return [*embeddings.parameters(), *layers[:count].parameters()], count
