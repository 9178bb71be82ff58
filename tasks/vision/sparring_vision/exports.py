"""A folder that `sparring export` wrote, read as data. None of its code is run."""

from dataclasses import dataclass
from pathlib import Path

from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.core.served import SERVED, ServedFacts
from sparring_vision.image_files import Scaling

GRAPH = "model.onnx"


@dataclass(frozen=True, kw_only=True)
class ImageExport:
    """Its graph alone knows neither the classes, nor the threshold, nor how files are read.

    Attributes:
        scaling: stands for the model's own processor, if it had one.
        side: to which files are scaled before that, if the run had an --image-size.
    """

    graph: Path
    decision: Decision
    channels: int
    scaling: Scaling | None
    side: int | None

    @classmethod
    def named(cls, name: str) -> "ImageExport | None":
        """If `name` is the path of such a folder, or of its graph."""
        path = Path(name)
        folder = path.parent if path.name == GRAPH else path
        if not (folder / SERVED).is_file():
            return None
        decision, details = ServedFacts.read(folder)
        require("fitted_to" in details, f"{folder} is the export of a model that takes no images.")
        scaling = details["scaling"] and Scaling(**details["scaling"])
        side = details["fitted_to"][0] if scaling and details["fitted_to"] else None
        return cls(graph=folder / GRAPH, decision=decision, channels=details["channels"], scaling=scaling, side=side)
