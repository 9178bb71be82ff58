"""Opening a checkpoint for training or for use, and freezing its lower layers."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sparring.core.errors import UsageError, first_line, require
from sparring.files.names import folded
from sparring.files.reading import Note
from sparring.storage.tensors import load_state, save_state
from sparring.storage.writing import damaged
from sparring_nlp.embeddings.adapter import word_embeddings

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


def open_pretrained(
    name: str, classes: list[str], note: Note = lambda text: None, *, as_given: bool = False
) -> tuple[Any, Any]:
    """A model with fp32 weights and a head for these classes, and its tokenizer.

    A checkpoint that has these classes keeps its own order and spelling of them, unless they must be `as_given`.
    """
    from transformers import AutoConfig

    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    try:
        own = [str(label) for _, label in sorted(AutoConfig.from_pretrained(name).id2label.items())]
        same = sorted(map(folded, own)) == sorted(map(folded, classes))
        names = own if same and not as_given else classes
        labels = {"id2label": dict(enumerate(names)), "label2id": {label: number for number, label in enumerate(names)}}
        model, tokenizer, report = _open(
            name, ignore_mismatched_sizes=True, problem_type="single_label_classification", **labels
        )
    except Exception as error:  # The hub, the tokenizers and the model classes each have their own.
        raise _not_loaded(name, error) from error
    _require_tokenizer(name, tokenizer)
    new = {*report["missing_keys"], *(key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])}
    _require_encoder(name, model, new, report["unexpected_keys"])
    _settle_head(model, own, names, trained=not (new & {*_last_layer(model)[1]}), same=same, note=note)
    _settle_padding(model, tokenizer)
    return model, tokenizer


def open_trained(name: str) -> tuple[Any, Any]:
    """A classifier as it was published, and its tokenizer."""
    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    try:
        model, tokenizer, report = _open(name)
    except Exception as error:
        raise _not_loaded(name, error) from error
    require(
        not report["missing_keys"],
        f"{name} is not a trained classifier: it lacks {min(report['missing_keys'], default='')!r}. Give a fine-tuned "
        "model, or train one with sparring train nlp.",
    )
    require(model.config.num_labels > 1, f"{name} has one output, as for regression. Give a classifier.")
    _require_tokenizer(name, tokenizer)
    _settle_padding(model, tokenizer)
    return model, tokenizer


def classes_of(model: Any) -> list[str]:
    return [model.config.id2label[number] for number in range(model.config.num_labels)]


def _not_loaded(name: str, error: Exception) -> UsageError:
    return UsageError(
        f"The model {name!r} could not be loaded ({first_line(error)}). Check its name and the network, or give "
        "--model a folder that save_pretrained wrote."
    )


def _require_tokenizer(name: str, tokenizer: Any) -> None:
    require(
        len(tokenizer) > len(tokenizer.all_special_ids), f"{name} has no tokenizer files. Save its tokenizer there too."
    )


def _settle_padding(model: Any, tokenizer: Any) -> None:
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    # A decoder finds its last token by the config's pad id, so anyone who pads with this tokenizer needs the two equal.
    if getattr(model.config, "pad_token_id", None) is None or word_embeddings(model).padding_idx is None:
        model.config.pad_token_id = tokenizer.pad_token_id


def _require_encoder(name: str, model: Any, new: set[str], unused: Collection[str]) -> None:
    """Only the head may be new, and the pooler, which checkpoints trained on masked words do not have."""
    lacking = sorted(key for key in new if key.startswith(model.base_model_prefix + ".") and "pooler" not in key)
    if lacking:
        found = (
            f" It has {min(unused)!r} instead: save the model without its torch.compile or DataParallel wrapper."
            if unused
            else ""
        )
        raise UsageError(
            f"{name} lacks {len(lacking)} of the encoder's weights, such as {lacking[0]!r}, so training would start "
            f"from a random network.{found}"
        )


def _last_layer(model: Any) -> tuple[nn.Linear, list[str]]:
    """The layer that gives the logits, and the names of its weights."""
    name, layer = [(name, module) for name, module in model.named_modules() if isinstance(module, nn.Linear)][-1]
    return layer, [f"{name}.{key}" for key, _ in layer.named_parameters()]


def _settle_head(model: Any, own: list[str], names: list[str], *, trained: bool, same: bool, note: Note) -> None:
    """Keep a trained head only where its classes can be told to be the data's."""

    def unnamed(labels: list[str]) -> bool:
        return all(re.fullmatch(rf"(?i)(label_)?{number}", label) for number, label in enumerate(labels))

    model.kept_head = trained and (same or unnamed(own) or unnamed(names))
    if not trained:
        note("The classification head is new: the checkpoint has none for these classes.")
    elif same:
        note(f"The checkpoint's trained head is kept, with its classes matched by name: {', '.join(names[:10])}.")
    elif unnamed(own) or unnamed(names):
        pairs = ", ".join(f"{old} as {name}" for old, name in list(zip(own, names, strict=False))[:10])
        note(
            f"The checkpoint's head is kept, with its classes matched by position: {pairs}. If that is wrong, give the "
            "classes the same names in the data and in the checkpoint's config.json."
        )
    else:
        _last_layer(model)[0].reset_parameters()
        note(f"The classification head is new: the checkpoint's is for other classes ({', '.join(own[:10])}).")


def save_pretrained(model: Any, tokenizer: Any, folder: Path) -> None:
    """As transformers saves them, with a checksum in the weights' metadata."""
    with quietly():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    save_state(folder / "model.safetensors", load_state(folder / "model.safetensors"))


def _check_weights(path: Path) -> None:
    """By their checksum. Weights without one are still checked for the zeros that an interrupted copy leaves."""
    matrices = {name: weight for name, weight in load_state(path).items() if weight.ndim > 1}
    if matrices and not matrices[max(matrices)].flatten()[-8:].any():
        raise damaged(path, "it ends in zeros")


def open_saved(folder: Path) -> tuple[Any, Any]:
    for name in ("config.json", "tokenizer_config.json"):
        require((folder / name).is_file(), f"{folder / name} is missing.")
    _check_weights(folder / "model.safetensors")
    try:
        model, tokenizer, report = _open(folder, use_safetensors=True, local_files_only=True)
    except Exception as error:
        raise damaged(folder, error) from error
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
