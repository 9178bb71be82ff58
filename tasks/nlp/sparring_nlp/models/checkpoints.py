"""Opening a checkpoint for training or for use, and saving one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn

from sparring.core.errors import UsageError, first_line, require
from sparring.evaluation.multi_label import refuse_multi_label
from sparring.files.classes import are_numbers
from sparring.files.names import folded
from sparring.files.reading import Note
from sparring.storage.tensors import load_state, save_state
from sparring.storage.writing import damaged
from sparring_nlp.models.anatomy import embedding_table, pad_id_of

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

NOT_TRAINED = (
    "Training needs one class for each example, and would ship another kind of model. Start from a single-label "
    "checkpoint; or measure this one with sparring audit nlp --edits 1 --attacked-class LABEL."
)


class OpenedModel(NamedTuple):
    """`has_trained_head` says whether its answers mean anything yet."""

    model: "PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"
    has_trained_head: bool = True


class _Loaded(NamedTuple):
    """With the names of the weights that the checkpoint lacks, has in another shape, or has to no use."""

    model: "PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"
    missing: set[str]
    misshapen: set[str]
    unused: set[str]


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars, and its report that a new classification head is new."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _load(name: str | Path, **options: object) -> _Loaded:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    with quietly():
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    misshapen = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
    return _Loaded(model, tokenizer, set(report["missing_keys"]), misshapen, set(report["unexpected_keys"]))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    try:
        yield
    except Exception as error:  # The hub, the tokenizers and the model classes each have their own.
        raise UsageError(
            f"The model {name!r} could not be loaded ({first_line(error)}). Check its name and the network, or give "
            "--model a folder that save_pretrained wrote."
        ) from error


def open_pretrained(
    name: str, classes: list[str], note: Note = lambda text: None, *, as_given: bool = False
) -> OpenedModel:
    """For training: a model with fp32 weights and a head for these classes.

    A checkpoint that has these classes keeps its own order and spelling of them, unless they must be `as_given`.
    """
    from transformers import AutoConfig

    with _loading(name):
        config = AutoConfig.from_pretrained(name)
    if not as_given:
        refuse_multi_label(config, name, NOT_TRAINED)
    own = [str(label) for _, label in sorted(config.id2label.items())]
    names = own if are_same_classes(own, classes) and not as_given else classes
    with _loading(name):
        loaded = _load(
            name,
            ignore_mismatched_sizes=True,
            problem_type="single_label_classification",
            id2label=dict(enumerate(names)),
            label2id={label: number for number, label in enumerate(names)},
        )
    _require_tokenizer(name, loaded.tokenizer)
    new = loaded.missing | loaded.misshapen
    _require_encoder(name, loaded.model, new, loaded.unused)
    keeps_head = _settle_head(loaded.model, own, names, new, note)
    _settle_padding(loaded.model, loaded.tokenizer, keeps_head)
    return OpenedModel(loaded.model, loaded.tokenizer, keeps_head)


def open_trained(name: str) -> OpenedModel:
    """A classifier as it was published. Nothing about it is changed."""
    with _loading(name):
        loaded = _load(name)
    require(
        not loaded.missing,
        f"{name} is not a trained classifier: it lacks {min(loaded.missing, default='')!r}. Give a fine-tuned "
        "model, or train one with sparring train nlp.",
    )
    _require_tokenizer(name, loaded.tokenizer)
    return OpenedModel(loaded.model, loaded.tokenizer)


def open_saved(folder: Path) -> OpenedModel:
    """A run's model."""
    for name in ("config.json", "tokenizer_config.json"):
        require((folder / name).is_file(), f"{folder / name} is missing.")
    _check_weights(folder / "model.safetensors")
    try:
        loaded = _load(folder, use_safetensors=True, local_files_only=True)
    except Exception as error:
        raise damaged(folder, error) from error
    if loaded.missing:
        raise damaged(folder / "model.safetensors", f"it lacks {min(loaded.missing)}")
    if not _has_vocabulary(loaded.tokenizer):
        raise damaged(folder, "its tokenizer files are missing")
    return OpenedModel(loaded.model, loaded.tokenizer)


def save_pretrained(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", folder: Path) -> None:
    """As transformers saves them, with a checksum in the weights' metadata."""
    with quietly():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    save_state(folder / "model.safetensors", load_state(folder / "model.safetensors"))


def are_same_classes(first: list[str], second: list[str]) -> bool:
    return sorted(map(folded, first)) == sorted(map(folded, second))


def _has_vocabulary(tokenizer: "PreTrainedTokenizerBase") -> bool:
    return len(tokenizer) > len(tokenizer.all_special_ids)


def _require_tokenizer(name: str, tokenizer: "PreTrainedTokenizerBase") -> None:
    require(_has_vocabulary(tokenizer), f"{name} has no tokenizer files. Save its tokenizer there too.")


def _require_encoder(name: str, model: "PreTrainedModel", new: set[str], unused: Collection[str]) -> None:
    """Only the head may be new, and the pooler, which checkpoints trained on masked words do not have."""
    lacking = sorted(key for key in new if key.startswith(model.base_model_prefix + ".") and "pooler" not in key)
    if not lacking:
        return
    message = (
        f"{name} lacks {len(lacking)} of the encoder's weights, such as {lacking[0]!r}, so training would start from "
        "a random network."
    )
    if unused:
        message += f" It has {min(unused)!r} instead: save the model without its torch.compile or DataParallel wrapper."
    raise UsageError(message)


def _settle_head(model: "PreTrainedModel", own: list[str], names: list[str], new: set[str], note: Note) -> bool:
    """Keep a trained head only where its classes can be told to be the data's. Returns whether it is kept."""
    path, layer = [(path, module) for path, module in model.named_modules() if isinstance(module, nn.Linear)][-1]
    if any(f"{path}.{key}" in new for key, _ in layer.named_parameters()):
        note("The classification head is new: the checkpoint has none for these classes.")
        return False
    if are_same_classes(own, names):
        note(f"The checkpoint's trained head is kept, with its classes matched by name: {', '.join(names[:10])}.")
        return True
    if are_numbers(own) or are_numbers(names):
        pairs = ", ".join(f"{old} as {name}" for old, name in zip(own[:10], names, strict=False))
        note(
            f"The checkpoint's head is kept, with its classes matched by position: {pairs}. If that is wrong, give the "
            "classes the same names in the data and in the checkpoint's config.json."
        )
        return True
    layer.reset_parameters()
    note(f"The classification head is new: the checkpoint's is for other classes ({', '.join(own[:10])}).")
    return False


def _settle_padding(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", keeps_head: bool) -> None:
    """Give the tokenizer and the config one pad token, so that the model can be served in batches.

    A decoder classifies at its last token that is not padding. So a trained one must neither gain nor lose, as its
    pad token, the one that ends every text.
    """
    ending = tokenizer("a")["input_ids"][-1:] if keeps_head else []
    own = pad_id_of(model)
    if own in ending:
        tokenizer.pad_token_id = own
        return
    special = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, tokenizer.bos_token_id)
    chosen = next((each for each in special if each is not None and each not in ending), None)
    if chosen is None:
        return
    if chosen != tokenizer.pad_token_id:
        tokenizer.pad_token_id = chosen
    if own is None or getattr(embedding_table(model), "padding_idx", None) is None:
        model.config.pad_token_id = chosen


def _check_weights(path: Path) -> None:
    """By their checksum. Weights without one are still checked for the zeros that an interrupted copy leaves."""
    matrices = {name: weight for name, weight in load_state(path).items() if weight.ndim > 1}
    if matrices and not matrices[max(matrices)].flatten()[-8:].any():
        raise damaged(path, "it ends in zeros")
