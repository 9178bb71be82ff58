"""A scikit-learn pipeline of text as a skops file, which holds no code."""

import zipfile
from pathlib import Path

from sparring.core.optional import optional
from sparring.files.models import foreign_types, open_skops
from sparring_nlp.edits.lookalikes import fold_lookalikes
from sparring_nlp.guard.known_words import vectorisers_in
from sparring_nlp.guard.readers import Estimator

PIPELINE = "pipeline.skops"
FOLDING = f"{fold_lookalikes.__module__}.{fold_lookalikes.__name__}"


def dumped(estimator: Estimator) -> bytes:
    # skops gives each NumPy integer a file of its own, which takes minutes for a vocabulary.
    for vectoriser in vectorisers_in(estimator):
        vectoriser.vocabulary_ = {term: int(column) for term, column in vectoriser.vocabulary_.items()}
    return optional("skops.io", "Hardening a pipeline").dumps(estimator, compression=zipfile.ZIP_DEFLATED)


def types_in(content: bytes) -> list[str]:
    """Those that skops does not trust by itself."""
    return optional("skops.io", "A skops file").get_untrusted_types(data=content)


def own_code_in(estimator: Estimator) -> list[str]:
    """The full names of its classes and functions that are neither a usual library's nor Sparring's folding."""
    return [name for name in foreign_types(types_in(dumped(estimator))) if name != FOLDING]


def open_pipeline(folder: Path, original: Estimator = None) -> Estimator:
    """It may refer to the code that the `original` does, which the user has just opened."""
    trusted = [] if original is None else own_code_in(original)
    return open_skops(folder / PIPELINE, [FOLDING, *trusted])
