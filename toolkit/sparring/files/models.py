"""Models that users saved with joblib, pickle or skops."""

from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional

KNOWN_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.", "numpy.", "scipy.sparse.", "collections.")


def open_skops(path: Path) -> Any:
    """A skops file holds no code. It is opened only if all its objects are of the usual libraries' own types."""
    skops = optional("skops.io", "A skops file")
    try:
        types = skops.get_untrusted_types(file=path)
        if foreign := [name for name in types if not _is_known(name)]:
            raise UsageError(f"{path} holds {foreign[0]}, which could run code. If you trust it, save it with joblib.")
        return skops.load(path, trusted=types)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} cannot be opened as a skops file ({first_line(error)}). Save it again.") from error


def _is_known(name: str) -> bool:
    """Classes, and a few helpers that scikit-learn's own models hold. Other functions could do anything."""
    helpers = ("numpy.dtype", "functools.partial", "sklearn.utils.validation.check_array", "builtins.bytearray")
    is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper() or name == "collections.defaultdict"
    return name in helpers or (name.startswith(KNOWN_LIBRARIES) and is_class)


def open_typed_by_user(path: Path) -> Any:
    """A joblib or pickle file runs code as it opens. So `path` must come from the user, never from a run folder."""
    import joblib

    require(path.is_file(), f"There is no model file {path}. Check the path.")
    if path.suffix.lower() == ".skops":
        return open_skops(path)
    try:
        return joblib.load(path)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The model in {path} needs the module {error.name}. Install it, or put your own code on PYTHONPATH."
        ) from error
    except Exception as error:  # Unpickling can raise anything.
        raise UsageError(
            f"{path} cannot be opened as a joblib or pickle file ({first_line(error)}). Save the fitted model again "
            "with joblib.dump, with the library versions that are installed here."
        ) from error
