"""What can be done with a saved image model: load it, predict with it, and export it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.files.layout import FileLayout
from sparring.proofs.smoothing import ABSTAINS, Smoothed, Vote
from sparring.runs.onnx_models import Export, converted
from sparring.runs.parts.models import ModelStore
from sparring.runs.parts.serving import Draft, Probe, Serving
from sparring.storage.decision import read_decision
from sparring_vision import decoding, folders
from sparring_vision.exports import GRAPH
from sparring_vision.foreign import ImageModel, open_saved
from sparring_vision.models import OWN, Card, ImageClassifier, image_adapter, load_model
from sparring_vision.probes import probe_files
from sparring_vision.scalings import scaling_of
from sparring_vision.settings import VisionSettings

if TYPE_CHECKING:
    import pandas as pd

BATCH = 64


@dataclass(frozen=True)
class _Saved:
    """A saved model, with the way from files to the pixels that it takes."""

    card: Card
    classifier: ImageClassifier
    with_processor: ImageModel | None = None

    @classmethod
    def open(cls, folder: Path, network: nn.Module | None) -> "_Saved":
        card = Card.read(folder)
        if not card.has_processor:
            return cls(card, load_model(folder, network))
        model = open_saved(folder)
        assert model.processor is not None
        normalised = nn.Sequential(model.processor.normalisation(), model.network)
        return cls(card, ImageClassifier(normalised, card.architecture, card.classes, card.shape).eval(), model)

    def pixels(self, paths: list[Path]) -> Tensor:
        if self.with_processor is None:
            return decoding.read_images(paths, self.card.shape) / 255
        return decoding.decode_all(paths, self._processed)

    def _processed(self, path: Path) -> Tensor:
        assert self.with_processor is not None
        pixels = self.with_processor.processed(path, self.card.image_size)
        require(
            pixels.shape == self.card.shape,
            f"The model's processor leaves {path} in the shape {tuple(pixels.shape)}, and it was measured on "
            f"{self.card.shape}. Scale the image.",
        )
        return pixels

    def reading(self) -> dict[str, object]:
        """The same way, for `served.Model`."""
        channels, *size = self.card.shape
        if self.with_processor is None:
            return {"channels": channels, "fitted_to": size, "scaling": None}
        assert self.with_processor.processor is not None
        side = self.card.image_size
        scaling = scaling_of(self.with_processor.processor)
        return {"channels": channels, "fitted_to": side and [side, side], "scaling": asdict(scaling)}

    def served(self) -> nn.Module:
        smoothing = self.card.smoothing
        if smoothing is None:
            return self.classifier
        smoothed = Smoothed(self.classifier, smoothing.sigma, smoothing.draws).eval()
        vars(smoothed).update(classes=self.classifier.classes, shape=self.classifier.shape)
        return smoothed


class ImageStore(ModelStore):
    def without_downloads(self, settings: VisionSettings, folder: Path) -> VisionSettings:
        return replace(
            settings, pretrained=False, weights=None, augment="none", aroid_affinity_model=None, aroid_policies=None
        )

    def check(self, folder: Path) -> None:
        Card.read(folder)
        super().check(folder)

    def load(self, folder: Path, network: nn.Module | None) -> nn.Module:
        return _Saved.open(folder, network).served()

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> "pd.DataFrame":
        saved = _Saved.open(folder, network)
        paths = _images_in(source)
        decision = read_decision(folder, saved.card.classes)
        table = (_predicted if saved.card.smoothing is None else _voted)(saved, paths, decision)
        names = [path.relative_to(source).as_posix() if source.is_dir() else path.name for path in paths]
        table.insert(0, "file", list(map(folders.readable_name, names)))
        return table

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        return _exported(_Saved.open(folder, network))

    def serving(self, folder: Path, network: nn.Module | None, draft: Draft) -> Serving:
        saved = _Saved.open(folder, network)
        details = saved.reading()
        (draft.files / GRAPH).write_bytes(_exported(saved).content())
        paths = probe_files(draft.scratch)
        probe = Probe([str(path) for path in paths], _probabilities(saved, paths))
        return Serving(
            script="sparring_vision.served",
            decision=read_decision(folder, saved.card.classes),
            probes=[probe],
            details=details,
        )


def _images_in(source: Path) -> list[Path]:
    def note(text: str) -> None:
        console.say(f"Note: {text}")

    strays: list[Path] = []
    paths = folders.image_files(source, strays) if source.is_dir() else [source]
    folders.note_strays(strays, note)
    require(paths, f"{source} holds no images.")
    decoding.check_images(paths, note)
    return paths


def _in_batches(saved: _Saved, paths: list[Path], *, quiet: bool = False) -> Iterator[Tensor]:
    with console.progress("Predicting", len(paths), quiet=quiet) as advance:
        for start in range(0, len(paths), BATCH):
            images = saved.pixels(paths[start : start + BATCH])
            yield images
            advance(len(images))


@torch.no_grad()
def _probabilities(saved: _Saved, paths: list[Path], *, quiet: bool = True) -> np.ndarray:
    adapter = image_adapter(saved.classifier)
    logits = [adapter(Batch({"x": x}, torch.empty(len(x)))) for x in _in_batches(saved, paths, quiet=quiet)]
    return torch.cat(logits).double().softmax(1).numpy()


def _predicted(saved: _Saved, paths: list[Path], decision: Decision) -> "pd.DataFrame":
    from sparring.files.predictions import prediction_table

    return prediction_table(_probabilities(saved, paths, quiet=False), decision)


def _voted(saved: _Saved, paths: list[Path], decision: Decision) -> "pd.DataFrame":
    """The probabilities are shares of the votes. An abstention has no prediction."""
    from sparring.files.predictions import prediction_table

    smoothed = saved.served()
    assert isinstance(smoothed, Smoothed)
    votes: list[Vote] = [vote for images in _in_batches(saved, paths) for vote in smoothed.votes(images)]
    table = prediction_table(torch.stack([vote.shares for vote in votes]).numpy(), decision)
    table["prediction"] = [None if vote.answer == ABSTAINS else decision.classes[vote.answer] for vote in votes]
    table["radius"] = np.floor([vote.radius * 1e6 for vote in votes]) / 1e6
    return table


class _Probabilities(nn.Module):
    def __init__(self, adapter: TensorAdapter) -> None:
        super().__init__()
        self.adapter = adapter.to(memory_format=torch.contiguous_format)

    def forward(self, images: Tensor) -> Tensor:
        model = self.adapter.model
        return (self.adapter.read(model, images) if model.architecture == OWN else model(images)).softmax(1)


def _exported(saved: _Saved) -> Export:
    require(
        saved.card.smoothing is None,
        "This run's classifier is smoothed (--smooth): it is a vote of its network under noise, and an export would "
        "hold the network alone, of which nothing is proved. Serve it with sparring.load or sparring predict.",
    )
    classifier = saved.classifier
    generator = torch.Generator().manual_seed(0)
    adapter = image_adapter(classifier)
    adapter.channels_last = False
    batches = [{"images": torch.rand(size, *classifier.shape, generator=generator)} for size in (3, 1, 5)]
    batches[-1]["images"] = nn.functional.avg_pool2d(batches[-1]["images"], 3, 1, 1) ** 2  # More like pictures.
    return converted(_Probabilities(adapter), batches, {0: "batch"}, classifier.classes)
