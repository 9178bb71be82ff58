"""What a task hands over to be exported, and the conversion that the networks share."""

import contextlib
import inspect
import io
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional
from sparring.storage.ownership import PRODUCER

OUTPUT = "probabilities"
TOLERANCE = 1e-4
MAX_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Export:
    graph: Any
    """An `onnx.ModelProto` whose one output is OUTPUT."""
    classes: list[str]
    checks: list[tuple[dict[str, np.ndarray], np.ndarray]]
    """Batches of inputs, each with the probabilities that the model itself gives."""
    beside: Callable[[Path], object] | None = None
    """Writes what else serving needs into a folder."""

    def content(self, metadata: Mapping[str, str] | None = None) -> bytes:
        """That of the ONNX file."""
        graph = self.graph
        graph.producer_name = PRODUCER
        for node in graph.graph.node:  # The exporter notes where each came from, with this machine's paths.
            del node.metadata_props[:]
        for key, value in (metadata or {}).items():
            graph.metadata_props.add(key=key, value=value)
        require(graph.ByteSize() <= MAX_BYTES, "The model is larger than 2 GB, which is the limit of one ONNX file.")
        return graph.SerializeToString()


def require_agreement(exported: np.ndarray, own: np.ndarray) -> float:
    """The largest difference between an export's probabilities and the model's own, which must be within rounding."""
    require(exported.shape == own.shape, f"The export gives {exported.shape} scores, and the model {own.shape}.")
    worst = float(np.abs(exported - own).max())
    require(
        worst <= TOLERANCE, f"The export differs from the model by {worst:.2g} in a probability, so it is not written."
    )
    return worst


def converted(network: nn.Module, batches: list[dict[str, Tensor]], axes: dict[int, str], classes: list[str]) -> Export:
    """A network from tensors, in the order of a batch's, to probabilities. The first batch is traced.

    Args:
        axes: the names of the axes of each input whose size may differ from call to call.
    """
    optional("onnxscript", "Exporting a network")
    shapes = tuple(dict(axes) for _ in batches[0])
    with torch.no_grad():
        checks = [
            ({name: part.numpy() for name, part in each.items()}, network.eval()(*each.values()).numpy())
            for each in batches
        ]
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            variadic = any(
                each.kind is each.VAR_POSITIONAL for each in inspect.signature(network.forward).parameters.values()
            )
            program = torch.onnx.export(
                network, tuple(batches[0].values()), input_names=list(batches[0]), output_names=[OUTPUT],
                dynamic_shapes=(shapes,) if variadic else shapes, dynamo=True, verbose=False,
            )  # fmt: skip
    except Exception as error:  # The exporter has many.
        raise UsageError(
            f"torch cannot export this network to ONNX ({first_line(error.__cause__ or error)})."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    return Export(program.model_proto, classes, checks)
