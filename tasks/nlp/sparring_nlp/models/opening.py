"""A user's filter, from whatever --model names. Some kinds run code, so the name must be one that the user typed."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np

from sparring.core.errors import UsageError, first_line, require
from sparring.core.imports import imported
from sparring.core.served import SERVED, ServedModel
from sparring.files.models import is_named_as_pickle, open_typed_by_user
from sparring.files.reading import Note
from sparring_nlp.data.texts import Example, Texts
from sparring_nlp.data.window import Window
from sparring_nlp.models.anatomy import window_of
from sparring_nlp.models.checkpoints import OpenedModel, open_trained
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.onnx_filters import onnx_classifier
from sparring_nlp.models.pipelines import SAMPLE, UsersModel, scoring_classifier


def open_filter(name: str, texts: Texts, attacked: object, max_length: int, note: Note) -> TextClassifier:
    """A transformers model, a saved pipeline, an ONNX file, an exported folder, or a module:function.

    Args:
        texts: the first of these show what its scores are, and how it decides.
        attacked: the label to measure, if the model is a multi-label one.
        max_length: for a model with a tokenizer, the tokens that it is given; or 0 for all that it takes.
    """
    path = Path(name)
    if path.suffix.lower() == ".onnx":
        require(
            not (path.parent / SERVED).is_file(),
            f"{path} is only a part of an exported model, without its threshold. Give its folder, {path.parent}.",
        )
        return onnx_classifier(path, texts, attacked, max_length, note)
    if (path / SERVED).is_file():
        model: UsersModel = _Exported(path, texts)
    elif is_code(name):
        model = own_filter(name)
    elif path.is_file() or is_named_as_pickle(path) or path.suffix.lower() == ".skops":
        model = open_typed_by_user(path)
    else:
        model = open_trained(name)
    if isinstance(model, OpenedModel):
        return TransformerClassifier(model.model, stated_window(model, max_length, note), attacked)
    return scoring_classifier(model, texts, attacked)


def stated_window(opened: OpenedModel, max_length: int, note: Note) -> Window:
    window = window_of(opened.model, opened.tokenizer, max_length)
    if max_length > window.length:
        note(f"The model takes at most {window.length} tokens, so that is its window, and not {max_length}.")
    return window


def is_code(name: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None and not Path(name).exists()


def own_filter(name: str) -> UsersModel:
    """What "module:name" names; or what that returns, if it needs no argument.

    A transformers model comes with its tokenizer, as a pair or as a transformers pipeline, and gives an `OpenedModel`.
    """
    model = imported(name, "model")
    if _is_builder(model):
        try:
            model = model()
        except Exception as error:  # It is the user's code.
            raise UsageError(f"{name}() fails ({first_line(error)}). It should return the model.") from error
    if type(model).__module__.startswith("transformers.pipelines"):
        return OpenedModel(model.model, model.tokenizer)
    if isinstance(model, tuple) and len(model) == 2 and hasattr(model[0], "config"):
        return OpenedModel(*model)
    require(
        not hasattr(getattr(model, "config", None), "id2label"),
        f"{name} gives a transformers model without its tokenizer. Give the pair (model, tokenizer).",
    )
    require(
        callable(model) or hasattr(model, "predict_proba") or hasattr(model, "decision_function"),
        f"{name} gives a {type(model).__name__}. Name a function from a list of strings to their scores, a fitted "
        "pipeline, or a function with no arguments that returns one of those.",
    )
    return model


def _is_builder(named: object) -> bool:
    if not (inspect.isfunction(named) or inspect.isclass(named)):
        return False
    parameters = inspect.signature(named).parameters.values()
    return all(each.default is not each.empty for each in parameters)


class _Exported(ServedModel):
    """The `Model` of an exported folder's own serve.py, which is what would be served."""

    def __init__(self, folder: Path, texts: Texts) -> None:
        sample = texts.first(SAMPLE)
        try:
            super().__init__(folder)
            self.model = runpy.run_path(str(folder.resolve() / "serve.py"))["Model"]()
            answers = [self.classes.index(name) for name in self.predict(sample)]
        except Exception as error:  # It may have been changed, or be another task's.
            raise UsageError(f"{folder / 'serve.py'} does not classify these texts ({first_line(error)}).") from error
        self.classes_ = self.classes
        self.decision_ = self.decision.checked_against(self.predict_proba(sample), answers)

    def predict_proba(self, raw: list[Example]) -> np.ndarray:
        return self.model.predict_proba(raw)

    def predict(self, raw: list[Example]) -> list[str]:
        return self.model.predict(raw)
