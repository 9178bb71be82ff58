"""`sparring audit vision`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.checks import check_budget
from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import TensorExamples
from sparring.evaluation.attacks import without_gradients
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import Caveat
from sparring.files.classes import are_numbers, matched_classes
from sparring.runs.audit import Audit, run_at
from sparring.runs.networks import own_network
from sparring.storage.decision import load_decision
from sparring_vision import folders
from sparring_vision.data import HUB, IMAGENETTE, open_data, root_of
from sparring_vision.foreign import Foreign, from_onnx, from_timm, from_transformers, imagenet_names
from sparring_vision.models import load_model
from sparring_vision.settings import VisionSettings
from sparring_vision.tested import ImagesUnderTest

USUAL_SIDE = 224


class VisionAudit(ImagesUnderTest, Audit[VisionSettings]):
    def __init__(self, settings: VisionSettings, *, classes: Mapping[str, str], reference: str | None) -> None:
        Audit.__init__(self, settings, classes=classes, reference=reference)
        note, named = self.notes.append, None
        if settings.data in (*HUB, "digits"):
            named = open_data(settings, note)
            names = named.classes
        else:
            root = root_of(settings.data)
            training, test = folders.split_folders(root, lambda text: None)
            if (folder := test or training) != root:
                note(f"The audit is of {folder.name}, of the folders in {root}.")
            found = [
                folders.readable_name(path.name) for path in folders.subfolders(folder) if folders.image_files(path, [])
            ]
            paths, labels, names = folders.class_files(folder, note, found)
            folders.check_images(paths, note)
        self.model = model = _opened(settings.model, len(names))
        self.notes += model.notes
        shape = named.shape if named else self._shape(paths)
        check_budget(settings.eps, settings.norm, (0, 1), torch.Size(shape).numel())
        self.adapter = TensorAdapter(model.network.eval(), (0, 1))
        try:
            outputs = self.adapter.inspect(torch.rand(8, *shape), min(len(names), 2))
        except UsageError as error:
            cause = first_line(error.__cause__ or error)
            raise UsageError(
                f"The model does not take images of shape {tuple(shape)}: {cause}. See --image-size."
            ) from error
        numbers = torch.tensor(self._matched(names, outputs, classes))
        self.positive, self.threshold = (
            model.positive,
            model.threshold if settings.threshold is None else settings.threshold,
        )
        if named:
            test_set: Any = named.test.whole()
            self.tests = {"test": TensorExamples(test_set.tensors, numbers[test_set.labels])}
        else:
            self.tests = {"test": folders.folder_examples(paths, numbers[labels], shape)}

    def _shape(self, paths: list[Path]) -> Sequence[int]:
        """Images that the model would enlarge are attacked as they are. Others are first scaled as it would."""
        model, side, common = self.model, self.settings.image_size, folders.common_size(paths)
        channels, *own = model.shape or (3, USUAL_SIDE, USUAL_SIDE)
        if side is None and common and (model.resizes or model.shape is None) and max(common) <= max(own):
            return channels, *common
        shape = (channels, side, side) if side else model.shape or (channels, *own)
        if common != tuple(shape[1:]):
            self.notes.append(f"Images are scaled to {shape[2]} × {shape[1]} pixels, and ε applies to those pixels.")
        return shape

    def _matched(self, names: list[str], outputs: int, mapping: Mapping[str, str]) -> list[int]:
        """Sets the model's class names, and returns the output of each of the data's."""
        own = self.model.classes or [str(number) for number in range(outputs)]
        require(len(own) == outputs, f"The model names {len(own)} classes, and gives {outputs} scores.")
        aliases = [[*name.split(", "), *(code for code, each in IMAGENETTE.items() if each == name)] for name in own]
        if outputs == 1000 and (are_numbers(own) or own[0].startswith("tench")):
            own, aliases = imagenet_names()
            aliases = [[*each, str(number)] for number, each in enumerate(aliases)]
        elif (
            self.model.classes is None and len(names) == outputs and not mapping and not all(map(str.isdecimal, names))
        ):
            own = sorted(names) if self.settings.data not in HUB else names
            self.notes.append(
                f"The model has no class names, so they are taken to be: {', '.join(own[:10])}. See --classes."
            )
        numbers, self.classes = matched_classes(names, own, mapping, aliases), list(own)
        for name, number in zip(names, numbers, strict=True) if are_numbers(own) else ():
            self.classes[number] = name
        return numbers

    def subject(self, adapter: Any = None) -> Subject:
        subject = super().subject()
        subject = replace(subject, caveats=[Caveat("unclear-output", doubt) for doubt in self.adapter.doubts])
        return subject if self.model.has_gradients else without_gradients(subject)

    def to(self, device: torch.device) -> None:
        self.adapter.to(device)


def _opened(name: str, classes: int) -> Foreign:
    if run := run_at(name, "vision"):
        model = load_model(run.model_folder())
        threshold, positive = load_decision(run.model_folder())
        return Foreign(model, model.shape, model.classes, threshold=threshold, positive=positive)
    if name.lower().endswith(".onnx"):
        return from_onnx(Path(name))
    require(
        not Path(name).is_file(),
        f"{name} holds weights with no code. Give a module:function that builds the network and loads them.",
    )
    if ":" in name and not Path(name).exists():
        network: Any = own_network(name, classes).float()
        names, shape = getattr(network, "classes", None), getattr(network, "shape", None)
        return Foreign(network, shape, list(map(str, names)) if isinstance(names, list | tuple) else None)
    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    return (
        from_transformers(name)
        if Path(name).is_dir() or ("/" in name and not name.startswith("timm/"))
        else from_timm(name)
    )
