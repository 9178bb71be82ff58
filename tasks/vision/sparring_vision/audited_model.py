"""Joins a model that was trained elsewhere to an audit's images, and checks that it answers as it does when served."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.domain import Domain
from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.core.examples import Examples, rows_at_most
from sparring.evaluation.multi_label import OneLabel
from sparring.files.classes import check_guessed_order
from sparring.files.names import simplified
from sparring.files.reading import Note
from sparring.proofs.tracing import require_full_precision
from sparring.runtime.precision import full_precision
from sparring_vision.audit_classes import MatchedClasses, match_classes
from sparring_vision.audit_images import AttackedPixels, AuditImages, open_images
from sparring_vision.data import HUB
from sparring_vision.exports import ImageExport
from sparring_vision.foreign import ImageModel, open_image_model
from sparring_vision.originals import ImageOriginals
from sparring_vision.processors import ADVICE, Enlargement
from sparring_vision.settings import VisionSettings
from sparring_vision.threat import check_threat_fits

COMPARED_IMAGES = 4
ORDER_IMAGES = 256  # Or four for each class, if that is more.
BATCH = 32


class AuditAdapter(TensorAdapter):
    """For images that may be enlarged on their way to the model, and of which only one class may be attacked."""

    def __init__(self, model: nn.Module, enlargement: Enlargement | None) -> None:
        super().__init__(model, (0, 1))
        self.enlargement = enlargement
        self.attacked: int | None = None

    def domain(self, batch: Batch) -> Domain:
        domain = super().domain(batch)
        if self.attacked is None:
            return domain
        return replace(domain, mask=(batch.labels == self.attacked).view(-1, 1, 1, 1))

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        if self.enlargement is None:
            return super().forward(batch, delta)
        small = batch.inputs["x"] if delta is None else batch.inputs["x"] + delta
        large = self.enlargement(small)
        if "remainder" in batch.inputs:  # AutoAttack passes only the images. What it finds is then checked with it.
            large = large + batch.inputs["remainder"]
        return super().forward(replace(batch, inputs={"x": large}))

    def confirm(self, batch: Batch, delta: Tensor, eps: float) -> Tensor:
        return self(replace(batch, inputs=batch.inputs | {"x": self.perturbed(batch.inputs["x"], delta)}))


class _OneLabelHead(nn.Module):
    def __init__(self, network: nn.Module, label: OneLabel) -> None:
        super().__init__()
        self.network = network
        self.label = label

    def forward(self, images: Tensor) -> Tensor:
        """The label's logit alone. A linear step picks it, as proofs follow that and not indexing."""
        logits = scores_in(self.network(images), len(images))
        chosen = torch.eye(len(self.label.labels), device=images.device)[self.label.output]
        return nn.functional.linear(logits, torch.stack([torch.zeros_like(chosen), chosen]))


@dataclass(frozen=True, kw_only=True)
class AuditedImageModel:
    """A model and its test images, ready to be attacked.

    Attributes:
        test: labelled with the model's outputs.
        decision: the model's own, or at the user's threshold.
        outputs: the model's output for each of the data's classes.
    """

    adapter: AuditAdapter
    test: Examples
    originals: ImageOriginals
    decision: Decision
    has_gradients: bool
    pixels: AttackedPixels
    outputs: list[int]


def open_audited_model(
    settings: VisionSettings, mapping: Mapping[str, str], device: torch.device, note: Note
) -> AuditedImageModel:
    """`mapping` is the user's --classes."""
    export = ImageExport.named(settings.model)
    if export and settings.image_size is None and not settings.is_name("data"):
        settings = replace(settings, image_size=export.side)
    images = open_images(settings, note)
    model = open_image_model(settings.model, settings.weights, len(images.classes), images.shape)
    return joined(settings, images, model, mapping, device, note)


def joined(
    settings: VisionSettings,
    images: AuditImages,
    model: ImageModel,
    mapping: Mapping[str, str],
    device: torch.device,
    note: Note,
) -> AuditedImageModel:
    """That model, on those images."""
    for text in model.notes:
        note(text)
    if settings.certify:
        require_full_precision(model.network)
    model.network.float().eval()

    label = None
    if model.independent_labels is not None:
        advice = "Name the label to measure, with --attacked-class."
        label = OneLabel.named(settings.attacked_class, model.independent_labels, settings.model, advice)
        model = replace(model, network=_OneLabelHead(model.network, label))

    pixels = images.attacked_pixels(model, note)
    if (settings.certify or settings.smooth) and pixels.enlargement is not None:
        raise UsageError(
            f"Nothing can be proved about these images: the processor of {settings.model} enlarges them, and rounds "
            f"the result. With --image-size {len(pixels.enlargement.rows)} they are scaled first, and ε and the proof "
            f"apply to those pixels. Or go without {'--certify' if settings.certify else '--smooth'}."
        )
    check_threat_fits(settings, pixels.shape)
    network = model.network
    if model.processor is not None:
        network = nn.Sequential(model.processor.normalisation(), network)
    adapter = AuditAdapter(network, pixels.enlargement).to(device).eval()
    outputs = _inspect(adapter, pixels, device, least_classes=min(len(images.classes), 2))

    if label is None:
        ordered = settings.data in HUB
        matched = match_classes(images.classes, model.classes, outputs, mapping, note, ordered=ordered)
        adapter.attacked = _attacked_output(settings.attacked_class, images, matched)
    else:
        matched = MatchedClasses(label.classes, label.numbers(images.classes, mapping))
        adapter.attacked = 1
    test = pixels.examples(torch.tensor(matched.outputs)[images.labels])

    with torch.no_grad(), full_precision(device):
        _check_against_plain_call(model, images, adapter, test, device)
        if matched.is_guessed:
            _check_order(adapter, test, matched.names, device)
    decision = model.decision.named(matched.names).about(adapter.attacked).at(settings.threshold)
    return AuditedImageModel(
        adapter=adapter,
        test=test,
        originals=ImageOriginals(test, images.listing, pixels.enlargement),
        decision=decision,
        has_gradients=model.has_gradients,
        pixels=pixels,
        outputs=matched.outputs,
    )


def _inspect(adapter: AuditAdapter, pixels: AttackedPixels, device: torch.device, least_classes: int) -> int:
    """Returns the model's number of classes."""
    noise = torch.rand(8, *pixels.shape).to(device)
    try:
        return adapter.inspect(noise if pixels.enlargement is None else pixels.enlargement(noise), least_classes)
    except UsageError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(
            f"The model does not take images of shape {tuple(pixels.shape)}: {cause}. See --image-size."
        ) from error


def _attacked_output(wanted: str | None, images: AuditImages, matched: MatchedClasses) -> int | None:
    """By the data's name for the class, or the model's."""
    if wanted is None:
        return None
    outputs = {simplified(name): output for output, name in enumerate(matched.names)}
    outputs |= {simplified(name): output for name, output in zip(images.classes, matched.outputs, strict=True)}
    output = outputs.get(simplified(wanted))
    if output not in matched.outputs:
        raise unknown("attacked class", wanted, images.classes)
    return output


def _check_against_plain_call(
    model: ImageModel, images: AuditImages, adapter: AuditAdapter, test: Examples, device: torch.device
) -> None:
    """On a few images, the logits must be those of the network behind its own processor."""
    if model.processor is None:
        return
    rows = torch.linspace(0, len(test) - 1, COMPARED_IMAGES).long()
    served = torch.stack([images.served(row, model.processor) for row in rows.tolist()])
    expected = adapter.read(model.network, served.to(device, torch.float32))
    measured = adapter(test.batch(rows).to(device))
    gap = float((measured - expected).abs().max())
    require(
        not gap > 1e-3 * (1 + float(expected.abs().max())),
        f"With its normalisation moved inside, {model.processor.name} does not give its own answers: a logit differs "
        f"by {gap:.2g}. {ADVICE}",
    )


def _check_order(adapter: AuditAdapter, test: Examples, classes: list[str], device: torch.device) -> None:
    rows = rows_at_most(test, max(ORDER_IMAGES, 4 * len(test.labels.unique())), seed=0)
    answers = [adapter(test.batch(some).to(device)).argmax(1).cpu() for some in rows.split(BATCH)]
    check_guessed_order(test.labels[rows].numpy(), torch.cat(answers).numpy(), classes)
