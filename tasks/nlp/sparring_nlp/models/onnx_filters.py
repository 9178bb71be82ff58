"""An ONNX file as a classifier of strings. It takes them itself, or has its tokenizer beside it."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import expit

from sparring.core.errors import UsageError, first_line, require
from sparring.evaluation.multi_label import OneLabel, is_multi_label
from sparring.files.reading import Note
from sparring.runtime.onnx import OnnxModel
from sparring_nlp.data.texts import Example, Texts, columns_of
from sparring_nlp.data.window import Window
from sparring_nlp.models.anatomy import NO_LIMIT
from sparring_nlp.models.checkpoints import quietly
from sparring_nlp.models.classifiers import NAME_ONE_LABEL, TOKENS_AT_ONCE, TextClassifier
from sparring_nlp.models.pipelines import SAMPLE, are_probabilities, scoring_classifier

Feeds = dict[str, np.ndarray]
Output = Callable[[Feeds], np.ndarray]
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class _Strings:
    """Runs a file that has an input of strings for each column of text."""

    window = None

    def __init__(self, file: OnnxModel, columns: int) -> None:
        self.inputs = file.inputs
        require(
            len(self.inputs) == columns,
            f"{file.path} takes {len(self.inputs)} string(s) for an example, and the data has {columns}. Give --text.",
        )

    def run(self, output: Output, examples: list[Example]) -> np.ndarray:
        feeds = {}
        for each, column in zip(self.inputs, columns_of(examples), strict=True):
            feeds[each.name] = np.array(column, object).reshape(-1, *[1] * (len(each.shape) - 1))
        return output(feeds)


class _Tokens:
    """Runs a file on its tokenizer's ids. Each pass takes texts of one length, unless the file has a fixed one."""

    def __init__(self, file: OnnxModel, folder: Path, config: dict[str, Any], max_length: int) -> None:
        tokenizer = _tokenizer_in(folder)
        size = file.inputs[0].shape[-1] if file.inputs[0].shape else None
        self.fixed_length = size if isinstance(size, int) and size > 0 else None
        backend = getattr(tokenizer, "backend_tokenizer", None)
        truncation = getattr(backend, "truncation", None) or {}
        own = tokenizer.model_max_length if tokenizer.model_max_length < NO_LIMIT else truncation.get("max_length")
        limits = [each for each in (max_length, self.fixed_length, own or _positions(config)) if each]
        require(limits, f"Neither {file.path} nor its tokenizer says how many tokens it reads. Give --max-length.")
        self.window = Window(tokenizer, min(limits))

    def run(self, output: Output, examples: list[Example]) -> np.ndarray:
        tokens = self.window.tokenizer(
            *columns_of(examples),
            truncation=True,
            max_length=self.window.length,
            return_attention_mask=True,
            return_token_type_ids=True,
        )
        lengths = [len(ids) for ids in tokens["input_ids"]]
        order = sorted(range(len(examples)), key=lengths.__getitem__)
        parts = []
        for length, alike in itertools.groupby(order, lengths.__getitem__):
            while rows := list(itertools.islice(alike, max(1, TOKENS_AT_ONCE["cpu"] // max(1, length)))):
                parts.append(
                    output({name: self._padded(name, [tokens[name][row] for row in rows]) for name in TOKEN_INPUTS})
                )
        return np.concatenate(parts)[np.argsort(order)]

    def _padded(self, name: str, rows: list[list[int]]) -> np.ndarray:
        """Even a text without tokens needs one."""
        tokenizer = self.window.tokenizer
        lacking = (self.fixed_length or max(1, len(rows[0]))) - len(rows[0])
        sides = (lacking, 0) if tokenizer.padding_side == "left" else (0, lacking)
        padding = (tokenizer.pad_token_id or 0) if name == "input_ids" else 0
        return np.pad(np.array(rows, np.int64), ((0, 0), sides), constant_values=padding)


def onnx_classifier(path: Path, texts: Texts, attacked: object, max_length: int, note: Note) -> TextClassifier:
    """It decides as its metadata or its output of labels says, and otherwise by the likeliest class."""
    require(path.is_file(), f"There is no model file {path}. Check the path.")
    file = OnnxModel(path)
    config: dict[str, Any] = {}
    runner: _Strings | _Tokens
    if all(each.type == "tensor(string)" for each in file.inputs):
        runner = _Strings(file, len(texts.columns))
    else:
        folder = _tokenizer_folder(file)
        config = _config_in(folder)
        runner = _Tokens(file, folder, config, max_length)
        note(f"{path.name} gets up to {runner.window.length} tokens from the tokenizer in {folder}.")
    labels = config.get("id2label", {})
    classes = file.classes or [str(labels[number]) for number in sorted(labels, key=int)]
    if is_multi_label(SimpleNamespace(**config)):
        classifier = _of_one_label(file, runner, OneLabel.named(attacked, classes, str(path), NAME_ONE_LABEL), texts)
    else:
        classifier = scoring_classifier(_as_estimator(file, runner, classes, texts), texts, attacked)
    classifier.window = runner.window
    return classifier


def _as_estimator(file: OnnxModel, runner: _Strings | _Tokens, classes: list[str], texts: Texts) -> object:
    def scores(examples: list[Example]) -> np.ndarray:
        return runner.run(file, examples)

    if file.label_output is None:
        if len(classes) > 1:
            vars(scores).update(classes_=classes, decision_=file.decision(classes))
        return scores
    method = "predict_proba" if are_probabilities(scores(texts.first(SAMPLE))) else "decision_function"

    def predict(examples: list[Example]) -> np.ndarray:
        return np.array(classes)[runner.run(file.predicted, examples)]

    return SimpleNamespace(classes_=classes, predict=predict, **{method: scores})


def _of_one_label(file: OnnxModel, runner: _Strings | _Tokens, label: OneLabel, texts: Texts) -> TextClassifier:
    sample = runner.run(file, texts.first(SAMPLE))
    has_sigmoids = bool(((sample >= 0) & (sample <= 1)).all())

    def chances(examples: list[Example]) -> np.ndarray:
        own = runner.run(file, examples)[:, label.output].astype(float)
        return own if has_sigmoids else expit(own)

    classifier = scoring_classifier(chances, texts)
    classifier.label = label
    classifier.decision = classifier.decision.named(label.classes)
    return classifier


def _tokenizer_folder(file: OnnxModel) -> Path:
    """Beside the file; or one level up from a folder named onnx, as the Hub lays a model out."""
    path = file.path
    names = [each.name for each in file.inputs]
    require(
        "input_ids" in names and {*names} <= {*TOKEN_INPUTS},
        f"{path} takes {', '.join(names)}. A text model takes strings, or a tokenizer's {', '.join(TOKEN_INPUTS)}. "
        "For any other, give --model a module:function that prepares the texts and runs it.",
    )
    folders = [path.parent, *([path.resolve().parent.parent] if path.resolve().parent.name == "onnx" else [])]
    found = [folder for folder in folders if any((folder / name).is_file() for name in TOKENIZER_FILES)]
    require(found, f"{path} takes token ids, so save its tokenizer beside it: tokenizer.save_pretrained(FOLDER).")
    return found[0]


def _tokenizer_in(folder: Path) -> Any:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    try:
        with quietly():
            if (folder / "tokenizer_config.json").is_file():
                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    except Exception as error:  # The tokenizers each have their own.
        raise UsageError(f"The tokenizer in {folder} cannot be opened ({first_line(error)}). Save it again.") from error


def _config_in(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is not a model's configuration ({first_line(error)}). Save it again.") from error


def _positions(config: dict[str, Any]) -> int | None:
    """RoBERTa and its kin count positions from after the padding's."""
    positions = config.get("max_position_embeddings")
    is_roberta = "roberta" in config.get("model_type", "")
    return positions - config.get("pad_token_id", 1) - 1 if positions and is_roberta else positions
