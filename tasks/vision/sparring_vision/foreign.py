"""Image classifiers that were trained elsewhere, by whatever `--model` names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image
from torch import Tensor, nn

from sparring.core.decision import Decision
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.core.optional import optional
from sparring.evaluation.multi_label import is_multi_label
from sparring.files.classes import are_numbers
from sparring.onnx_graphs.served import RuntimeNetwork, ServedNetwork, with_gradients
from sparring.onnx_graphs.values import UnreadableGraph
from sparring.runs.audit import saved_model
from sparring.runs.networks import own_network
from sparring.runtime.onnx import OnnxModel
from sparring.storage.decision import read_decision
from sparring.storage.tensors import save_state
from sparring_vision.decoding import as_served, fitted, pixels_of
from sparring_vision.exports import ImageExport
from sparring_vision.models import OWN, Card, ImageClassifier, build_model, is_timm, load_given, load_model
from sparring_vision.onnx_inputs import image_input
from sparring_vision.processors import ADVICE, Processor
from sparring_vision.weights import StateDict

TRANSFORMERS = "transformers"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True, kw_only=True)
class ImageModel:
    """What a model does not say about itself is None.

    Attributes:
        network: takes what `processor` gives; or with no processor, images from 0 to 1.
        shape: the (channels, height, width) that a model with no processor takes.
        classes: the names of its outputs.
        decision: without those names.
        independent_labels: for a multi-label model, the names of its outputs, each of which has its own sigmoid.
        architecture: what a run's model.json calls it.
        save_as_its_library: for a model with a processor.
    """

    network: nn.Module
    processor: Processor | None = None
    shape: Sequence[int] | None = None
    classes: list[str] | None = None
    decision: Decision = field(default_factory=Decision)
    independent_labels: list[str] | None = None
    has_gradients: bool = True
    notes: Sequence[str] = ()
    architecture: str = OWN
    save_as_its_library: Callable[[Path], object] | None = None

    def processed(self, path: Path, side: int | None) -> Tensor:
        """The pixels that its processor makes of a file, which is first scaled to `side` if there is one."""
        processor = self.processor
        assert processor is not None
        if side is None:
            return as_served(path, processor.channels, processor.pixels)
        return processor.pixels(processor.image_of(fitted(path, (processor.channels, side, side)).numpy()))

    def save(self, folder: Path, channels: int) -> None:
        """Its weights, as `open_saved` reads them."""
        if self.save_as_its_library is not None:
            self.save_as_its_library(folder)
            return
        whole = ImageClassifier(self.network, OWN, (), (channels,)) if self.architecture == OWN else self.network
        save_state(folder / WEIGHTS, whole.state_dict())


def open_saved(folder: Path, own: nn.Module | None = None) -> ImageModel:
    """A run's model. `own` is an instance of the user's network, if the run holds only its weights."""
    card = Card.read(folder)
    if not card.has_processor:
        whole = load_model(folder, own)
        network = whole.network if card.architecture == OWN else whole
        model = ImageModel(network=network, shape=card.shape, architecture=card.architecture)
    elif card.architecture == TRANSFORMERS:
        model = _from_transformers(str(folder), None)
    else:
        model = _from_timm(card.architecture, StateDict.read(folder / WEIGHTS))
    return replace(model, classes=card.classes, decision=read_decision(folder))


def open_image_model(name: str, weights_file: str | None, classes: int, shape: Sequence[int]) -> ImageModel:
    """`classes` and `shape` are the data's, for a network that has to be built."""
    path = Path(name)
    saved = saved_model(name, "vision")
    export = ImageExport.named(name)
    require(
        weights_file is None or not (saved or export or path.suffix.lower() == ".onnx"),
        f"{name} has weights of its own. Drop --weights, or name the architecture with --model.",
    )
    if saved:
        return open_saved(saved)
    if export:
        return _from_export(export)
    if path.suffix.lower() == ".onnx":
        return _from_onnx(path)
    require(
        not path.is_file(),
        f"{name} holds weights with no code. Give it as --weights, and name the network with --model: a timm name, or "
        "a module:function that builds it.",
    )
    if ":" in name and not path.is_dir():
        return own_model(own_network(name, classes), weights_file, shape)
    weights = None if weights_file is None else StateDict.read(Path(weights_file))
    if path.is_dir():
        return _from_transformers(name, weights)
    if not is_timm(name):
        return _from_built_in(name, weights, classes, shape)
    require(not name.startswith((".", "/")), f"There is no model folder {name}. Check the path.")
    is_on_the_hub = "/" in name and not name.startswith("timm/")
    return _from_transformers(name, weights) if is_on_the_hub else _from_timm(name, weights)


def _from_built_in(name: str, weights: StateDict | None, classes: int, shape: Sequence[int]) -> ImageModel:
    if weights is None:
        raise UsageError(f"{name} is an architecture, with nothing learned. Give --weights, or a run as --model.")
    model = build_model(name, classes=classes, shape=shape)
    load_given(model, weights)
    return ImageModel(network=model, shape=shape, architecture=name)


def own_model(network: nn.Module, weights_file: str | None, shape: Sequence[int]) -> ImageModel:
    """A network of the user's. `shape` is the data's."""
    if weights_file is not None:
        load_given(ImageClassifier(network, OWN, (), shape), StateDict.read(Path(weights_file)))
    config = getattr(network, "config", None)  # It may be a transformers model that takes plain pixels.
    names = getattr(network, "classes", None)
    if not isinstance(names, list | tuple):
        names = [] if are_numbers(_labels_in(config)) else _labels_in(config)
    return ImageModel(
        network=network,
        shape=getattr(network, "shape", None),
        classes=[str(each) for each in names] or None,
        independent_labels=_labels_in(config) if is_multi_label(config) else None,
    )


def _from_timm(name: str, weights: StateDict | None) -> ImageModel:
    timm = optional("timm", f"The model {name!r}")
    bare = name.removeprefix("timm/")
    if not timm.is_model(bare.partition(".")[0]):
        raise UsageError(
            f"{unknown('timm model', name, timm.list_models(f'*{bare[:4]}*')[:8])} --model also takes a transformers "
            "name or folder, module:function, an ONNX file or a run."
        )
    try:
        network = timm.create_model(bare, pretrained=True) if weights is None else _timm_sized_for(bare, weights)
    except Exception as error:  # timm and the hub raise many kinds.
        raise UsageError(
            f"timm could not provide {name!r} ({first_line(error)}). Check the name and the network."
        ) from error
    if weights is not None:
        weights.load_into(network)
    data_config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**data_config, is_training=False)
    names = vars(network)["pretrained_cfg"].get("label_names") if weights is None else None
    return ImageModel(
        network=network,
        processor=Processor(name, transform, channels=data_config["input_size"][0]),
        classes=list(names) if names else None,
        architecture=bare,
        save_as_its_library=lambda folder: save_state(folder / WEIGHTS, network.state_dict()),
    )


def _timm_sized_for(name: str, weights: StateDict) -> nn.Module:
    """A new network, with as many outputs as the weights have."""
    import timm

    network = timm.create_model(name)
    last_layer = vars(network)["pretrained_cfg"].get("classifier")
    head = weights.tensors.get(f"{last_layer}.weight")
    return network if head is None else timm.create_model(name, num_classes=len(head))


def _from_transformers(name: str, weights: StateDict | None) -> ImageModel:
    from transformers import AutoImageProcessor, AutoModelForImageClassification
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        network, loading = AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise UsageError(
            f"The model {name!r} could not be loaded ({first_line(error)}). Check its name and the network, or give a "
            "folder in which the model and its image processor were saved."
        ) from error
    if weights is not None:
        weights.load_into(network)
    elif loading["missing_keys"]:
        raise UsageError(
            f"{name} lacks trained weights such as {min(loading['missing_keys'])!r}. Audit a trained model."
        )

    def process(image: Image.Image) -> Tensor:
        inputs = processor(images=image, return_tensors="pt")
        require({*inputs} == {"pixel_values"}, f"The image processor of {name} gives {', '.join(inputs)}. {ADVICE}")
        return inputs["pixel_values"][0]

    def save(folder: Path) -> None:
        network.save_pretrained(
            folder, state_dict={key: part.contiguous() for key, part in network.state_dict().items()}
        )
        processor.save_pretrained(folder)

    config = network.config
    timm_size = getattr(processor, "data_config", {}).get("input_size")
    channels = timm_size[0] if timm_size else getattr(config, "num_channels", 3)
    return ImageModel(
        network=_Logits(network),
        architecture=TRANSFORMERS,
        save_as_its_library=save,
        processor=Processor(name, process, channels),
        classes=_labels_in(config),
        independent_labels=_labels_in(config) if is_multi_label(config) else None,
    )


def _labels_in(config: object) -> list[str]:
    """From a transformers config. It makes up LABEL_0, LABEL_1, ... where it was given no names."""
    by_number = getattr(config, "id2label", None) or {}
    return [str(by_number[number]) for number in sorted(by_number)]


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.network(pixel_values=pixel_values).logits


def _from_export(export: ImageExport) -> ImageModel:
    """As its serve.py reads files and decides."""
    decision = export.decision
    model = _from_onnx(export.graph, is_exported=True)
    model = replace(model, classes=list(decision.classes), decision=decision.named(()))
    scaling = export.scaling
    if scaling is None:
        return model
    processor = Processor(str(export.graph.parent), lambda image: pixels_of(scaling(image)) / 255, export.channels)
    return replace(model, processor=processor, shape=None)


def _from_onnx(path: Path, *, is_exported: bool = False) -> ImageModel:
    require(path.is_file(), f"There is no model file {path}. Check the path.")
    model = OnnxModel(path)
    taken = image_input(model)
    notes = []
    is_sparrings = is_exported or (model.inputs[0].name == "images" and model.classes is not None)
    if not is_sparrings:
        notes.append(
            "The ONNX file is given pixels from 0 to 1. If it expects normalised ones, export it with that step inside."
        )
    try:
        network: nn.Module = with_gradients(model)
    except UnreadableGraph as error:
        network = RuntimeNetwork(model, error.cause)
        notes.append(f"{error} So it is searched without them, which is weaker evidence.")
    return ImageModel(
        network=nn.Sequential(taken.arrange, network),
        shape=taken.shape,
        classes=model.classes,
        decision=model.decision(classes=()),
        has_gradients=isinstance(network, ServedNetwork),
        notes=notes,
    )
