"""What a task hands over for `sparring export RUN --out FOLDER`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.decision import Decision


@dataclass(frozen=True)
class Draft:
    """Two empty, temporary folders.

    Attributes:
        files: for all that `serve.py` reads. It becomes the exported folder.
        scratch: for files that only the probes need.
    """

    files: Path
    scratch: Path


@dataclass(frozen=True)
class Probe:
    """Raw inputs, as `Model().predict_proba` takes them, with the run's own answers.

    Attributes:
        predictions: class names, for a model whose `predict` does not follow from its probabilities.
    """

    raw: Any
    probabilities: np.ndarray
    predictions: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Serving:
    """How a saved model is served without Sparring.

    Attributes:
        script: the name of the module that becomes `serve.py`. It defines `Model`, a `ServedModel` that takes no
            arguments. The modules of Sparring that it imports are copied with it, and so on; each such import is
            written `from PACKAGE.MODULE import NAME`.
        decision: with the classes' names.
        details: JSON, which the script finds as `self.details`.
        libraries: those that the files need, though no copied module imports them, by their import names.
    """

    script: str
    decision: Decision
    probes: Sequence[Probe]
    details: Mapping[str, Any] = field(default_factory=dict)
    libraries: Sequence[str] = ()
