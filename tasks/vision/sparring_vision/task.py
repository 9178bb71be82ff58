"""Images as a task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import nn

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.checks import check_budget
from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.errors import UsageError, first_line, require
from sparring.files.layout import FileLayout
from sparring.runs.networks import own_network
from sparring.runs.onnx_models import Export, converted
from sparring.runs.task import Task, training_rows
from sparring.storage.decision import load_decision
from sparring.storage.writing import read_json
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer
from sparring_vision import decoding, folders
from sparring_vision.aroid.augmenter import AroidPlan
from sparring_vision.augment.baselines import fixed_augmenter
from sparring_vision.data import for_own_network, open_data, open_test
from sparring_vision.models import OWN, ImageClassifier, build_model, is_timm, load_model, save_model
from sparring_vision.settings import VisionSettings
from sparring_vision.tested import ImagesUnderTest

if TYPE_CHECKING:
    import pandas as pd


class VisionTask(ImagesUnderTest, Task[VisionSettings]):
    def __init__(self, settings: VisionSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        Task.__init__(self, settings)
        opened = None if saved is None else load_model(saved, model)
        if opened is not None and settings.test_data is not None:
            self.classifier, self.classes, self.adapter = opened, list(opened.classes), image_adapter(opened)
            test = open_test(
                Path(settings.test_data), self.classes, opened.shape, self.notes.append, self.readings.lenient
            )
            self.tests = {"test": test.whole()}
            return
        data = open_data(settings, self.notes.append, None if opened is None else opened.shape, self.readings)
        self.classes = data.classes
        check_budget(settings.eps, settings.norm, (0, 1), torch.Size(data.shape).numel())
        if model is None and ":" in settings.model and saved is None:
            model = own_network(settings.model, len(data.classes))
        if opened is not None:
            self.classifier = opened
        elif model is not None:
            data = for_own_network(data, model.float(), settings, self.readings)
            self.classifier = ImageClassifier(model, OWN, data.classes, data.shape)
        else:
            self.classifier = build_model(
                settings.model, classes=data.classes, shape=data.shape, pretrained=settings.pretrained
            )
        self.adapter = image_adapter(self.classifier)
        self.may_be_trained = model is not None or (is_timm(settings.model) and len(self.classes) >= 1000)
        if saved is None:
            self.aroid = AroidPlan(settings, self.classifier) if settings.augment == "aroid" else None
            self.train, self.validation = map(data.train.read, training_rows(data.train.labels, settings))
        self.tests = {"test": data.test.whole()}

    def augmenter(self, driver: Checkpointer) -> Augmenter:
        if self.aroid is None:
            return fixed_augmenter(self.settings, len(self.classes))
        return self.aroid.augmenter(self.train, driver, image_adapter)

    def save(self, folder: Path) -> None:
        save_model(self.classifier, folder)

    @classmethod
    def without_downloads(cls, settings: VisionSettings, saved: Path) -> VisionSettings:
        return replace(settings, pretrained=False, augment="none", aroid_affinity_model=None, aroid_policies=None)

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        read_json(folder / "model.json")
        super().check_saved(folder)

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> ImageClassifier:
        return load_model(folder, model)

    @classmethod
    def exported(cls, folder: Path, model: nn.Module | None) -> Export:
        classifier, generator = load_model(folder, model), torch.Generator().manual_seed(0)
        adapter = image_adapter(classifier)
        adapter.channels_last = False
        batches = [{"images": torch.rand(size, *classifier.shape, generator=generator)} for size in (3, 1, 5)]
        batches[-1]["images"] = nn.functional.avg_pool2d(batches[-1]["images"], 3, 1, 1) ** 2  # More like pictures.
        return converted(_Probabilities(adapter), batches, {0: "batch"}, classifier.classes)

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> "pd.DataFrame":
        from sparring.files.predictions import prediction_table

        classifier, strays = load_model(folder, model), list[Path]()
        paths = folders.image_files(source, strays) if source.is_dir() else [source]
        folders.note_strays(strays, lambda text: console.say(f"Note: {text}"))
        require(paths, f"{source} holds no images.")
        decoding.check_images(paths, lambda text: console.say(f"Note: {text}"))
        adapter, logits = image_adapter(classifier), []
        with torch.no_grad(), console.progress("Predicting", len(paths)) as advance:
            for start in range(0, len(paths), 64):
                images = decoding.read_images(paths[start : start + 64], classifier.shape) / 255
                logits.append(adapter(Batch({"x": images}, torch.empty(len(images)))))
                advance(len(images))
        table = prediction_table(
            torch.cat(logits).double().softmax(1).numpy(), classifier.classes, *load_decision(folder)
        )
        names = [path.relative_to(source).as_posix() if source.is_dir() else path.name for path in paths]
        table.insert(0, "file", list(map(folders.readable_name, names)))
        return table


class _Probabilities(nn.Module):
    def __init__(self, adapter: TensorAdapter) -> None:
        super().__init__()
        self.adapter = adapter.to(memory_format=torch.contiguous_format)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        model, read = self.adapter.model, self.adapter.read
        return (read(model, images) if model.architecture == OWN else model(images)).softmax(1)


def image_adapter(classifier: ImageClassifier) -> TensorAdapter:
    """Tries the network once, so that one that does not fit the data is refused before any work."""
    adapter = TensorAdapter(classifier, (0, 1))
    try:
        outputs = adapter.inspect(torch.full((2, *classifier.shape), 0.5, device=adapter.device))
    except UsageError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"The model does not take images of shape {classifier.shape}: {cause}.") from error
    count = len(classifier.classes)
    require(
        outputs == count, f"The model gives {outputs} logits, and the data has {count} classes. Change its last layer."
    )
    if adapter.channels_last:
        classifier.to(memory_format=torch.channels_last)
    return adapter
