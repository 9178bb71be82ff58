"""Image classifiers by name, with normalisation inside, so that ε is in pixel values; and their saved form."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.proofs.smoothing import Smoothing
from sparring.storage.tensors import load_weights, save_state
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json
from sparring_vision import networks
from sparring_vision.weights import StateDict

BUILT_IN = ("small-cnn", "fast-resnet", "preact-resnet18", "preact-resnet18-silu", "wrn-34-10")
OWN = "own"


class ImageClassifier(nn.Module):
    """From images in [0, 1], [examples, channels, height, width], to logits.

    Attributes:
        classes: the class names, in the order of the logits.
        shape: the (channels, height, width) that it was built for.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, architecture: str, classes: Sequence[str], shape: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.architecture = architecture
        self.classes = list(classes)
        self.shape = tuple(shape)
        self.native_size: tuple[int, int] | None = None  # For networks such as ViT that take one size only.
        self.register_buffer("mean", torch.zeros(shape[0], 1, 1))
        self.register_buffer("std", torch.ones(shape[0], 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.native_size is not None and images.shape[-2:] != self.native_size:
            images = nn.functional.interpolate(images, self.native_size, mode="bilinear")
        return self.network((images - self.mean) / self.std)


def is_timm(name: str) -> bool:
    return name not in BUILT_IN and not name.startswith(("wrn-", "fast-resnet")) and ":" not in name


def timm_side(name: str) -> int:
    """The side of the images that a timm model was made for; 224 if that is not known."""
    if not find_spec("timm"):
        return 224
    import timm

    try:
        return timm.get_pretrained_cfg(name.removeprefix("timm/")).input_size[-1]
    except (AttributeError, RuntimeError):  # Building the model will name the mistake.
        return 224


def build_model(
    name: str, *, classes: int | Sequence[str], shape: Sequence[int] = (3, 32, 32), pretrained: bool | None = None
) -> ImageClassifier:
    """A new classifier.

    Args:
        name: "small-cnn", "fast-resnet", "fast-resnet-WIDTH", "preact-resnet18", "preact-resnet18-silu",
            "wrn-DEPTH-WIDTH", or a timm name.
        classes: their number, or their names.
        shape: (channels, height, width).
        pretrained: for timm; by default, whether the name has a tag, as "resnet18.a1_in1k" does.
    """
    names = [str(number) for number in range(classes)] if isinstance(classes, int) else classes
    if is_timm(name):
        return _from_timm(name.removeprefix("timm/"), names, shape, "." in name if pretrained is None else pretrained)
    require(not pretrained, f"{name} has no pretrained weights. Name a timm model, such as resnet18.a1_in1k.")
    if name == "small-cnn":
        network = networks.small_cnn(shape[0], len(names), min(shape[1:]))
    elif name.startswith("fast-resnet"):
        network = networks.fast_resnet(shape[0], len(names), _fast_width(name))
    elif name.startswith("preact-resnet18"):
        network = networks.preact_resnet18(shape[0], len(names), smooth=name.endswith("silu"))
    else:
        depth, width = map(int, sizes.groups()) if (sizes := re.fullmatch(r"wrn-(\d+)-(\d+)", name)) else (0, 0)
        require(
            depth >= 10 and depth % 6 == 4 and width >= 1,
            f"{name!r} is not a WideResNet: write wrn-DEPTH-WIDTH, with a depth of 10, 16, 22, 28, 34, ...",
        )
        network = networks.wide_resnet(shape[0], len(names), depth, width)
    model = ImageClassifier(network, name, names, shape)
    model.mean.fill_(0.5)
    model.std.fill_(0.25)
    return model


def _fast_width(name: str) -> int:
    if name == "fast-resnet":
        return networks.FAST_WIDTH
    width = name.removeprefix("fast-resnet-")
    require(width.isdecimal() and int(width) > 0, f"{name!r} has no width: write fast-resnet, or fast-resnet-128.")
    return int(width)


def _from_timm(name: str, classes: Sequence[str], shape: Sequence[int], pretrained: bool) -> ImageClassifier:
    require(
        find_spec("timm"), f"Unknown model {name!r}. Choose from {', '.join(BUILT_IN)}; for timm's, pip install timm."
    )
    import timm

    if not timm.is_model(name.partition(".")[0]):
        raise unknown("model", name, [*BUILT_IN, *timm.list_models(f"*{name[:4]}*")[:8]])
    try:
        network = timm.create_model(name, pretrained=pretrained, num_classes=len(classes), in_chans=shape[0])
    except Exception as error:  # timm and the hub raise many kinds.
        raise UsageError(
            f"timm could not provide {name!r} ({first_line(error)}). Check the name and the network, or start from "
            "random weights with --pretrained False."
        ) from error
    model = ImageClassifier(network, name, classes, shape)
    card = network.pretrained_cfg
    for buffer, values in (model.mean, card["mean"]), (model.std, card["std"]):
        given = torch.tensor(values)[:, None, None]
        buffer.copy_(given if len(given) == shape[0] else given.mean())
    model.native_size = tuple(card["input_size"][1:]) if card.get("fixed_input_size") else None
    return model


def load_given(model: ImageClassifier, weights: StateDict) -> None:
    """They may be those of the whole classifier, as a run saves them, or of the network inside it."""
    is_whole = {"mean", "std"} <= weights.tensors.keys() and any(
        name.startswith("network.") for name in weights.tensors
    )
    is_inner_whole = isinstance(model.network, ImageClassifier)
    weights.load_into(model if is_whole and not is_inner_whole else model.network)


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


@dataclass(frozen=True, kw_only=True)
class Card:
    """model.json, which says how the weights beside it become a classifier.

    Attributes:
        smoothing: if the classifier is the network's vote under noise.
        has_processor: the weights are a library's own, whose image processor makes the pixels. Files are first scaled
            to `image_size`, if there is one.
        renamed: for a hardened model, its name for each class that the data named otherwise.
    """

    architecture: str
    classes: list[str]
    shape: tuple[int, ...]
    smoothing: Smoothing | None = None
    has_processor: bool = False
    image_size: int | None = None
    renamed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Card":
        stored = read_json(folder / "model.json", "architecture", "classes", "shape")
        smoothing = stored.get("smoothing")
        return cls(
            architecture=stored["architecture"],
            classes=stored["classes"],
            shape=tuple(stored["shape"]),
            smoothing=smoothing and Smoothing(**smoothing),
            has_processor=stored.get("has_processor", False),
            image_size=stored.get("image_size"),
            renamed=stored.get("renamed", {}),
        )

    def write(self, folder: Path) -> None:
        stated = {name: value for name, value in asdict(self).items() if value}
        write_json(folder / "model.json", {"format_version": FORMAT_VERSION} | stated)


def save_model(model: ImageClassifier, folder: Path, smoothing: Smoothing | None = None) -> None:
    Card(architecture=model.architecture, classes=model.classes, shape=model.shape, smoothing=smoothing).write(folder)
    save_state(folder / "model.safetensors", model.state_dict())


def load_model(folder: Path, own: nn.Module | None = None) -> ImageClassifier:
    card = Card.read(folder)
    if card.architecture != OWN:
        model = build_model(card.architecture, classes=card.classes, shape=card.shape, pretrained=False)
    elif own is None:
        raise UsageError(
            f"{folder} holds the weights of your own network, but not its code. Pass an instance as model=, or "
            "--model module:function on the command line."
        )
    else:
        model = ImageClassifier(own, OWN, card.classes, card.shape)
    load_weights(model, folder / "model.safetensors")
    return model.eval()
