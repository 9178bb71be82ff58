"""`sparring harden vision`: training that starts from the user's model, opened and measured as an audit would."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from sparring.core.errors import require
from sparring.core.examples import Examples, stratified_split
from sparring.runs.audit import saved_model
from sparring.runs.epochs import EpochTrainer
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.parts.models import TrainedNetwork
from sparring.runs.parts.splits import TestSplits, TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial
from sparring.runtime.processes import Processes
from sparring_vision.audit import AuditedPixelThreat
from sparring_vision.audit_images import AuditImages, folder_images, images_of
from sparring_vision.audited_model import AuditedImageModel, joined
from sparring_vision.augment.baselines import fixed_augmenter
from sparring_vision.data import ImageData, Source, open_data, open_test
from sparring_vision.decoding import file_examples, fitted
from sparring_vision.exports import ImageExport
from sparring_vision.foreign import ImageModel, open_image_model, open_saved, own_model
from sparring_vision.models import Card
from sparring_vision.settings import VisionSettings
from sparring_vision.task import IMAGE_TASK
from sparring_vision.threat import smoothing_of

ANY_SHAPE = (3, 1, 1)  # The model settles how files are read, so the data's own way is never used.


def _start(opening: RunOpening[VisionSettings]) -> Job:
    settings = opening.settings
    data = _open_data(opening)
    images = images_of(data.test, data.classes, settings.image_size)
    model = _original(opening, images)
    audited = _joined(opening, images, model, opening.classes)
    if audited.adapter.channels_last:
        model.network.to(memory_format=torch.channels_last)
    if not any(weight.requires_grad for weight in model.network.parameters()):  # It was frozen for serving.
        model.network.requires_grad_()

    read = partial(_read_like_the_tests, audited, model, settings)
    if settings.validation_data is None:
        train, validation = (read(data.train.only(rows)) for rows in training_rows(data.train.labels, settings))
    else:
        held_out = open_test(Path(settings.validation_data), data.classes, ANY_SHAPE, opening.note, lenient=False)
        rows = stratified_split(data.train.labels, settings.train_size or len(data.train.labels), settings.data_seed)[0]
        train = read(data.train.only(rows))
        validation = read(held_out)

    trial = _trial(opening, audited, model, data.classes)
    assert isinstance(trial.threat, AuditedPixelThreat)
    augmenter = fixed_augmenter(settings, len(audited.decision.classes))
    trainer = EpochTrainer(audited.adapter, trial.threat.for_validation, augmenter=lambda checkpointer: augmenter)
    return Job(trial, TrainingSplits(train, validation), trainer)


def _open_data(opening: RunOpening[VisionSettings]) -> ImageData:
    return open_data(opening.settings, opening.note, ANY_SHAPE, opening.readings)


def _original(opening: RunOpening[VisionSettings], images: AuditImages) -> ImageModel:
    settings = opening.settings
    if opening.network is not None:
        model = own_model(opening.network, settings.weights, images.shape)
    else:
        require(
            Path(settings.model).suffix.lower() != ".onnx" and not ImageExport.named(settings.model),
            f"{settings.model} is an ONNX model, which can be audited and not trained. Harden the network that it was "
            "exported from, as a timm name or module:function with --weights, and export the result.",
        )
        model = open_image_model(settings.model, settings.weights, len(images.classes), images.shape)
        saved = saved_model(settings.model, settings.task_name)
        require(
            saved is None or Card.read(saved).smoothing is None or settings.smooth is not None,
            f"The classifier of {settings.model} is smoothed. Give its --smooth again, or --smooth 0 for its network.",
        )
    require(
        model.independent_labels is None,
        f"{settings.model} is a multi-label model, and hardening one label would spoil the others. It can be audited.",
    )
    require(next(model.network.parameters(), None) is not None, f"{settings.model} has no weights to train.")
    require(
        not settings.smooth or model.decision.threshold is None,
        f"{settings.model} has a threshold, and a smoothed classifier decides by majority. Drop --smooth.",
    )
    return model


def _joined(
    opening: RunOpening[VisionSettings], images: AuditImages, model: ImageModel, mapping: Mapping[str, str]
) -> AuditedImageModel:
    settings = opening.settings
    return joined(settings, images, model, mapping, Processes.launched(settings.device).device, opening.note)


def _read_like_the_tests(
    audited: AuditedImageModel, model: ImageModel, settings: VisionSettings, source: Source
) -> Examples:
    """As pixels of the kind that is attacked, labelled with the model's outputs."""
    labels = torch.tensor(audited.outputs)[source.labels]
    shape = audited.pixels.shape
    differs = (
        f"The model takes the test images as {shape}, and some training images in another shape. See --image-size."
    )
    if source.paths is None:
        pixels = images_of(source, [], None).attacked_pixels(model, lambda text: None)
        require(pixels.shape == shape, differs)
        return pixels.examples(labels)
    if model.processor is None or audited.pixels.enlargement is not None:
        return file_examples(source.paths, labels, partial(fitted, shape=shape))

    def processed(path: Path) -> Tensor:
        pixels = model.processed(path, settings.image_size)
        require(pixels.shape == shape, differs)
        return pixels

    return file_examples(source.paths, labels, processed)


def _reopen(opening: RunOpening[VisionSettings], saved: Path) -> RunTrial:
    settings = opening.settings
    if settings.test_data is None:
        data = _open_data(opening)
        images = images_of(data.test, data.classes, settings.image_size)
    else:
        images = folder_images(Path(settings.test_data), Path(settings.test_data), settings.image_size, opening.note)
    model = open_saved(saved, opening.network)
    mapping = {name: target for name, target in Card.read(saved).renamed.items() if name in images.classes}
    return _trial(opening, _joined(opening, images, model, mapping), model, images.classes)


def _trial(
    opening: RunOpening[VisionSettings], audited: AuditedImageModel, model: ImageModel, data_classes: list[str]
) -> RunTrial:
    settings = opening.settings
    classes = list(audited.decision.classes)
    named = zip(data_classes, audited.outputs, strict=True)
    card = Card(
        architecture=model.architecture,
        classes=classes,
        shape=audited.pixels.given_shape,
        smoothing=smoothing_of(settings),
        has_processor=model.processor is not None,
        image_size=settings.image_size,
        renamed={name: classes[output] for name, output in named if name != classes[output]},
    )

    def write(folder: Path) -> None:
        model.save(folder, channels=card.shape[0])
        card.write(folder)

    def read(folder: Path) -> None:
        model.network.load_state_dict(open_saved(folder, opening.network).network.state_dict())

    return Trial(
        settings=settings,
        tests=TestSplits({"test": audited.test}, originals=audited.originals),
        model=TrainedNetwork(audited.adapter, write, read),
        threat=AuditedPixelThreat.of(audited, settings),
        decision=audited.decision,
    )


IMAGE_HARDENING = replace(IMAGE_TASK, start=_start, reopen=_reopen)
