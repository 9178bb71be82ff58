"""Images as a task."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.checks import check_budget
from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import Examples
from sparring.files.layout import FileLayout
from sparring.runs.epochs import EpochTrainer
from sparring.runs.networks import own_network
from sparring.runs.onnx_models import Export, converted
from sparring.runs.parts.kinds import RunOpening, TaskKind
from sparring.runs.parts.models import ModelStore, TrainedNetwork
from sparring.runs.parts.splits import TestSplits, TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial
from sparring.storage.decision import read_decision
from sparring.storage.writing import read_json
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer
from sparring_vision import decoding, folders
from sparring_vision.aroid.augmenter import AroidPlan
from sparring_vision.augment.baselines import fixed_augmenter
from sparring_vision.data import for_own_network, open_data, open_test
from sparring_vision.models import OWN, ImageClassifier, build_model, is_timm, load_given, load_model, save_model
from sparring_vision.settings import USUAL_EPS, VisionSettings
from sparring_vision.threat import PixelThreat, images_to_prove
from sparring_vision.weights import StateDict

if TYPE_CHECKING:
    import pandas as pd


def _start(opening: RunOpening[VisionSettings]) -> Job:
    settings = opening.settings
    weights = None if settings.weights is None else StateDict.read(Path(settings.weights))
    data = open_data(settings, opening.note, None, opening.readings)
    check_budget(settings.eps, settings.norm, (0, 1), torch.Size(data.shape).numel())
    network = opening.network
    if network is None and ":" in settings.model:
        network = own_network(settings.model, len(data.classes))
    if network is None:
        pretrained = settings.pretrained if weights is None else False
        classifier = build_model(settings.model, classes=data.classes, shape=data.shape, pretrained=pretrained)
    else:
        data = for_own_network(data, network.float(), settings, opening.readings)
        classifier = ImageClassifier(network, OWN, data.classes, data.shape)
    if weights is not None:
        load_given(classifier, weights)
    adapter = image_adapter(classifier)
    aroid = AroidPlan(settings, classifier, opening.pinned) if settings.augment == "aroid" else None
    train, validation = map(data.train.read, training_rows(data.train.labels, settings))
    test = data.test.whole()
    threat = PixelThreat(adapter, settings.norm, data.classes, images_to_prove(settings, test))

    def augmenter(checkpointer: Checkpointer) -> Augmenter:
        if aroid is None:
            return fixed_augmenter(settings, len(data.classes))
        return aroid.augmenter(train, checkpointer, image_adapter)

    keeps_published_head = is_timm(settings.model) and len(data.classes) >= 1000
    may_be_trained = network is not None or weights is not None or keeps_published_head
    trainer = EpochTrainer(adapter, threat.subject_for, augmenter=augmenter, may_be_trained=may_be_trained)
    return Job(_trial(settings, classifier, threat, test), TrainingSplits(train, validation), trainer)


def _reopen(opening: RunOpening[VisionSettings], saved: Path) -> RunTrial:
    settings = opening.settings
    classifier = load_model(saved, opening.network)
    classes = list(classifier.classes)
    if settings.test_data is None:
        source = open_data(settings, opening.note, classifier.shape, opening.readings).test
    else:
        source = open_test(Path(settings.test_data), classes, classifier.shape, opening.note, opening.readings.lenient)
    test = source.whole()
    threat = PixelThreat(image_adapter(classifier), settings.norm, classes, images_to_prove(settings, test))
    return _trial(settings, classifier, threat, test)


def _trial(settings: VisionSettings, classifier: ImageClassifier, threat: PixelThreat, test: Examples) -> RunTrial:
    return Trial(
        settings=settings,
        tests=TestSplits({"test": test}),
        model=TrainedNetwork(threat.adapter, partial(save_model, classifier)),
        threat=threat,
        decision=Decision(threat.classes).at(settings.threshold),
    )


class ImageStore(ModelStore):
    def without_downloads(self, settings: VisionSettings, folder: Path) -> VisionSettings:
        return replace(
            settings, pretrained=False, weights=None, augment="none", aroid_affinity_model=None, aroid_policies=None
        )

    def check(self, folder: Path) -> None:
        read_json(folder / "model.json")
        super().check(folder)

    def load(self, folder: Path, network: nn.Module | None) -> ImageClassifier:
        return load_model(folder, network)

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        classifier = load_model(folder, network)
        generator = torch.Generator().manual_seed(0)
        adapter = image_adapter(classifier)
        adapter.channels_last = False
        batches = [{"images": torch.rand(size, *classifier.shape, generator=generator)} for size in (3, 1, 5)]
        batches[-1]["images"] = nn.functional.avg_pool2d(batches[-1]["images"], 3, 1, 1) ** 2  # More like pictures.
        return converted(_Probabilities(adapter), batches, {0: "batch"}, classifier.classes)

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> "pd.DataFrame":
        from sparring.files.predictions import prediction_table

        classifier = load_model(folder, network)
        strays: list[Path] = []
        paths = folders.image_files(source, strays) if source.is_dir() else [source]
        folders.note_strays(strays, lambda text: console.say(f"Note: {text}"))
        require(paths, f"{source} holds no images.")
        decoding.check_images(paths, lambda text: console.say(f"Note: {text}"))
        adapter = image_adapter(classifier)
        logits = []
        with torch.no_grad(), console.progress("Predicting", len(paths)) as advance:
            for start in range(0, len(paths), 64):
                images = decoding.read_images(paths[start : start + 64], classifier.shape) / 255
                logits.append(adapter(Batch({"x": images}, torch.empty(len(images)))))
                advance(len(images))
        table = prediction_table(
            torch.cat(logits).double().softmax(1).numpy(), read_decision(folder, classifier.classes)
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


def _for_evaluation(settings: VisionSettings, changes: dict[str, Any], eps: float | None) -> VisionSettings:
    """A run's ε says nothing in another norm. There the usual one holds, unless one is asked for."""
    norm = changes.get("norm", settings.norm)
    if norm != settings.norm:
        changes = changes | {"eps": USUAL_EPS[norm] if eps is None else eps, "test_eps": None}
    return replace(settings, **changes)


IMAGE_TASK = TaskKind(
    start=_start, reopen=_reopen, store=ImageStore(), evaluation_options=("certify",), for_evaluation=_for_evaluation
)
