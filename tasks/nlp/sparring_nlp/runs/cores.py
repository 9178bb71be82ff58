"""The kinds of model that a hardened run can hold behind its guard, each with its files."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import torch
from sklearn.base import BaseEstimator

from sparring.core.decision import Decision
from sparring.core.errors import UsageError
from sparring.core.optional import optional
from sparring.runs.parts.serving import Draft, Serving
from sparring.training.selection import weights_of
from sparring_nlp.data.texts import Texts
from sparring_nlp.guard.classifier import SAMPLE, Guarded, classifier_of
from sparring_nlp.models.anatomy import window_of
from sparring_nlp.models.checkpoints import open_saved, quietly, save_pretrained
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.opening import open_filter
from sparring_nlp.models.pipelines import UsersModel
from sparring_nlp.runs.pipeline_files import PIPELINE, dumped, open_pipeline, own_code_in
from sparring_nlp.runs.serving import pipeline_serving, transformer_serving

ONNX_FILE = "behind-guard.onnx"  # Not model.onnx, which may be an export that the user keeps in the run.


@dataclass(frozen=True)
class Reopening:
    """What a saved core is opened with.

    Attributes:
        label: of a multi-label model, the one that is guarded.
        max_length: the tokens that it reads, or 0.
        given: the user's own model, or its name, if they gave it again.
    """

    folder: Path
    label: str | None
    max_length: int
    given: UsersModel

    def opened(self, model: UsersModel) -> TextClassifier:
        if not isinstance(model, str):
            return classifier_of(model, None, self.label)
        return open_filter(model, Texts.unlabelled([SAMPLE]), self.label, self.max_length, lambda note: None)


class Core(ABC):
    """By itself, a model that cannot learn. `form` is its name in a run."""

    form: ClassVar[str]

    def __init__(self, classifier: TextClassifier) -> None:
        self.classifier = classifier

    @classmethod
    @abstractmethod
    def reopened(cls, saved: Reopening) -> Self:
        """The inverse of `save`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all of it that is not code."""

    @property
    def own_code(self) -> str | None:
        """What it has that a run cannot hold, by name."""
        return None

    @property
    def users_model(self) -> UsersModel:
        """As its owner would call it."""
        return getattr(self.classifier, "model", self.classifier)

    def learned(self) -> object:
        return None

    def use(self, learned: object) -> None:  # noqa: B027
        """The inverse of `learned`."""

    def to(self, device: torch.device) -> None:  # noqa: B027
        """Move it, if it can run there."""

    @abstractmethod
    def serving(self, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
        """Or refuse."""


class PipelineCore(Core):
    form = "pipeline"

    @classmethod
    def reopened(cls, saved: Reopening) -> Self:
        original = None if saved.given is None else saved.opened(saved.given)
        return cls(saved.opened(open_pipeline(saved.folder, getattr(original, "model", None))))

    def save(self, folder: Path) -> None:
        (folder / PIPELINE).write_bytes(dumped(self.users_model))

    @property
    def own_code(self) -> str | None:
        return next(iter(own_code_in(self.users_model)), None)

    def learned(self) -> object:
        return self.users_model

    def use(self, learned: object) -> None:
        if learned is not self.users_model:
            self.classifier = classifier_of(learned, None, None)

    def serving(self, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
        return pipeline_serving(self.users_model, guarded, decision, draft)


class TransformerCore(Core):
    form = "transformer"
    classifier: TransformerClassifier

    @classmethod
    def reopened(cls, saved: Reopening) -> Self:
        opened = open_saved(saved.folder)
        window = window_of(opened.model, opened.tokenizer, saved.max_length)
        opened.tokenizer.model_max_length = window.length
        return cls(TransformerClassifier(opened.model, window, saved.label))

    def save(self, folder: Path) -> None:
        save_pretrained(self.classifier.model, self.classifier.window.tokenizer, folder)

    def learned(self) -> object:
        return weights_of(self.classifier.model)

    def use(self, learned: object) -> None:
        self.classifier.model.load_state_dict(learned)

    def to(self, device: torch.device) -> None:
        self.classifier.model.to(device)

    def serving(self, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
        return transformer_serving(guarded, decision, draft)


class OnnxCore(Core):
    form = "onnx"

    def __init__(self, classifier: TextClassifier, file: Path) -> None:
        super().__init__(classifier)
        self.file = file

    @classmethod
    def reopened(cls, saved: Reopening) -> Self:
        return cls(saved.opened(str(saved.folder / ONNX_FILE)), saved.folder / ONNX_FILE)

    @property
    def users_model(self) -> UsersModel:
        return self.classifier

    def save(self, folder: Path) -> None:
        onnx = optional("onnx", "An ONNX model")
        onnx.save(onnx.load(str(self.file)), str(folder / ONNX_FILE))  # With any weights that lay beside it.
        if self.classifier.window is not None:
            with quietly():
                self.classifier.window.tokenizer.save_pretrained(folder)
            for config in Path(self.classifier.window.tokenizer.name_or_path or self.file.parent).glob("config.json"):
                shutil.copyfile(config, folder / config.name)

    def serving(self, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
        raise UsageError(
            "The guard is around an ONNX file of your own, which an export cannot carry. Harden the pipeline or the "
            "transformer that it was made from, or serve sparring.load(RUN)."
        )


class CodeCore(Core):
    """A function, or any other model that only its owner can open."""

    form = "code"

    @classmethod
    def reopened(cls, saved: Reopening) -> Self:
        return cls(saved.opened(saved.given))

    def save(self, folder: Path) -> None:
        """It is all code."""

    @property
    def own_code(self) -> str:
        model = self.users_model
        return getattr(model, "__name__", type(model).__name__)

    @property
    def users_model(self) -> UsersModel:
        is_wrapped = self.classifier.label is not None or self.classifier.window is not None
        return self.classifier if is_wrapped else super().users_model

    def serving(self, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
        raise AssertionError("The store refuses a model with code of its own.")


CORES = {kind.form: kind for kind in (PipelineCore, TransformerCore, OnnxCore, CodeCore)}


def core_of(classifier: TextClassifier, name: str) -> Core:
    """For a user's filter, which --model named so."""
    if isinstance(classifier, TransformerClassifier):
        is_librarys = type(classifier.model).__module__.startswith("transformers.models.")
        return TransformerCore(classifier) if is_librarys else CodeCore(classifier)
    if name.lower().endswith(".onnx"):
        return OnnxCore(classifier, Path(name))
    model = getattr(classifier, "model", None)
    is_pipeline = isinstance(model, BaseEstimator) and hasattr(model, "classes_")
    return PipelineCore(classifier) if is_pipeline and _survives_saving(classifier) else CodeCore(classifier)


def _survives_saving(classifier: TextClassifier) -> bool:
    """Not so a pipeline with a lambda, or with an object of a compiled library."""
    core = PipelineCore(classifier)
    optional("skops.io", "Hardening a pipeline")
    try:
        with tempfile.TemporaryDirectory() as folder:
            core.save(Path(folder))
            again = classifier_of(open_pipeline(Path(folder), core.users_model), None, None)
            return bool(
                (Guarded(again, None).answers(list(SAMPLE)) == Guarded(classifier, None).answers(list(SAMPLE))).all()
            )
    except Exception:  # It is the user's code.
        return False
