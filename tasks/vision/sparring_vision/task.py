"""Images as a task."""

from functools import partial
from pathlib import Path

from sparring.core.decision import Decision
from sparring.runs.epochs import EpochTrainer
from sparring.runs.networks import own_network
from sparring.runs.parts.kinds import RunOpening, TaskKind
from sparring.runs.parts.models import TrainedNetwork
from sparring.runs.parts.splits import TestSplits, TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer
from sparring_vision.aroid.augmenter import AroidPlan
from sparring_vision.augment.baselines import fixed_augmenter
from sparring_vision.data import for_own_network, open_data, open_test
from sparring_vision.folders import Listing
from sparring_vision.models import (
    OWN,
    ImageClassifier,
    build_model,
    image_adapter,
    is_timm,
    load_given,
    load_model,
    save_model,
)
from sparring_vision.originals import ImageOriginals
from sparring_vision.settings import VisionSettings
from sparring_vision.store import ImageStore
from sparring_vision.threat import PixelThreat, check_threat_fits, for_evaluation, smoothing_of
from sparring_vision.weights import StateDict


def _start(opening: RunOpening[VisionSettings]) -> Job:
    settings = opening.settings
    weights = None if settings.weights is None else StateDict.read(Path(settings.weights))
    data = open_data(settings, opening.note, None, opening.readings)
    check_threat_fits(settings, data.shape)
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
    threat = PixelThreat(adapter=adapter, settings=settings, classes=data.classes, test=test)

    def augmenter(checkpointer: Checkpointer) -> Augmenter:
        if aroid is None:
            return fixed_augmenter(settings, len(data.classes))
        return aroid.augmenter(train, checkpointer, image_adapter)

    keeps_published_head = is_timm(settings.model) and len(data.classes) >= 1000
    may_be_trained = network is not None or weights is not None or keeps_published_head
    trainer = EpochTrainer(adapter, threat.for_validation, augmenter=augmenter, may_be_trained=may_be_trained)
    return Job(_trial(classifier, threat, data.test.listing), TrainingSplits(train, validation), trainer)


def _reopen(opening: RunOpening[VisionSettings], saved: Path) -> RunTrial:
    settings = opening.settings
    classifier = load_model(saved, opening.network)
    classes = list(classifier.classes)
    if settings.test_data is None:
        source = open_data(settings, opening.note, classifier.shape, opening.readings).test
    else:
        source = open_test(Path(settings.test_data), classes, classifier.shape, opening.note, opening.readings.lenient)
    test = source.whole()
    check_threat_fits(settings, classifier.shape)
    threat = PixelThreat(adapter=image_adapter(classifier), settings=settings, classes=classes, test=test)
    return _trial(classifier, threat, source.listing)


def _trial(classifier: ImageClassifier, threat: PixelThreat, listing: Listing) -> RunTrial:
    settings = threat.settings
    return Trial(
        settings=settings,
        tests=TestSplits({"test": threat.test}, originals=ImageOriginals(threat.test, listing)),
        model=TrainedNetwork(threat.adapter, partial(save_model, classifier, smoothing=smoothing_of(settings))),
        threat=threat,
        decision=Decision(threat.classes).at(settings.threshold),
    )


IMAGE_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=ImageStore(),
    evaluation_options=("certify", "patch", "rotate", "shift", "smooth", "smooth_draws"),
    for_evaluation=for_evaluation,
)
