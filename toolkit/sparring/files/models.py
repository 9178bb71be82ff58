"""Models that users saved with joblib, pickle or skops."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require
from sparring.core.optional import optional

KNOWN_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.", "catboost.", "numpy.", "scipy.sparse.", "collections.")
# What scikit-learn's own models hold, beside classes that are named as classes are. Other functions could do anything.
KNOWN_HELPERS = (
    "builtins.bytearray",
    "builtins.object",
    "collections.defaultdict",
    "functools.partial",
    "numpy.dtype",
    "numpy.floating",
    "numpy.integer",
    "numpy.number",
    "scipy.sparse._csc.csc_array",
    "scipy.sparse._csc.csc_matrix",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.utils.validation.check_array",
)
# The scores that a fitted search or a selection of features refers to. These modules only do arithmetic.
KNOWN_FUNCTIONS = (
    "sklearn.feature_selection._mutual_info.",
    "sklearn.feature_selection._univariate_selection.",
    "sklearn.metrics._classification.",
    "sklearn.metrics._ranking.",
)
PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle")
COMPRESSED_SUFFIXES = (".z", ".gz", ".bz2", ".xz", ".lzma", ".lz4")  # Those that joblib reads.
# Python words it in one of two ways: "module 'm' has no attribute 'f'", or "Can't get attribute 'f' on <module 'm'".
LACKING_NAME = re.compile(r"(?=.*module '(?P<module>[\w.]+)')(?=.*attribute '(?P<name>[\w.<>]+)')")


def open_skops(path: Path, trusted: Collection[str] = ()) -> Any:
    """A skops file holds no code. It is opened only if all its objects are of the usual libraries' own types, or
    are among those `trusted`, by their full names."""
    skops = optional("skops.io", "A skops file")
    try:
        types = skops.get_untrusted_types(file=path)
        if foreign := [name for name in foreign_types(types) if name not in trusted]:
            raise UsageError(f"{path} holds {foreign[0]}, which could run code. If you trust it, save it with joblib.")
        return skops.load(path, trusted=types)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} cannot be opened as a skops file ({first_line(error)}). Save it again.") from error


def foreign_types(types: Collection[str]) -> list[str]:
    """Those that are not of the usual libraries."""
    return [name for name in types if not _is_known(name)]


def _is_known(name: str) -> bool:
    is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
    return name in KNOWN_HELPERS or name.startswith(KNOWN_FUNCTIONS) or (name.startswith(KNOWN_LIBRARIES) and is_class)


def is_named_as_pickle(path: Path) -> bool:
    """As model.joblib, model.pkl and model.pickle.gz are. Only such a name tells a user that the file can run code."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower() in PICKLE_SUFFIXES


def open_typed_by_user(path: Path) -> Any:
    """A joblib or pickle file runs code as it opens. So `path` must come from the user, never from a run folder."""
    import joblib

    require(path.is_file(), f"There is no model file {path}. Check the path.")
    if path.suffix.lower() == ".skops":
        return open_skops(path)
    require(
        is_named_as_pickle(path),
        f"{path} is not a model file that this task opens. A pickle runs code as it opens, so a file is unpickled only "
        "if it is named .joblib, .pkl or .pickle, or such as .joblib.gz. If this is one, and you trust it, rename it.",
    )
    try:
        return joblib.load(path)
    except Exception as error:  # Unpickling can raise anything.
        raise UsageError(_advice(path, error)) from error


def _advice(path: Path, error: Exception) -> str:
    """What to do about a pickle that does not open."""
    if isinstance(error, ModuleNotFoundError):
        return f"The model in {path} needs the module {error.name}. Install it, or put your own code on PYTHONPATH."
    if isinstance(error, AttributeError) and (lacking := LACKING_NAME.match(str(error))):
        name = lacking["name"]
        module = lacking["module"]
        if module in ("__main__", "__mp_main__", "sparring.__main__"):
            return (
                f"The model in {path} uses {name}, which was defined in the notebook or script that saved it. A pickle "
                f"holds only its name. Move {name} into a module of its own, import it from there, and save the model "
                "again. Then put that module on PYTHONPATH here."
            )
        return (
            f"The model in {path} uses {name} from the module {module}, which has no such name here. Use the version "
            "of that module that the model was saved with."
        )
    if isinstance(error, EOFError):
        return f"{path} is cut short. Copy it, or save the model, again."
    return (
        f"{path} cannot be opened as a joblib or pickle file ({first_line(error)}). If it was copied in full, save the "
        "fitted model again with joblib.dump, with the library versions that are installed here."
    )
