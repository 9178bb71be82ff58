"""What to tell a user whose model raises an exception."""

import sysconfig
import traceback
from pathlib import Path

from sparring.core.errors import UsageError, first_line

ABOUT_INPUTS = (ValueError, TypeError, LookupError, RuntimeError, AssertionError)
"""What a library raises for inputs that it does not take."""
LIBRARY_FOLDERS = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}


class ModelFailed(UsageError):
    """The user's model raised an exception, which is this one's cause. `facts` is the message without its advice."""

    facts = ""


def model_failed(error: Exception, inputs: str, advice: str) -> ModelFailed:
    """The exception by name, the line of the user's code that it came from, and what is likely to help.

    Args:
        inputs: what the model was given, such as "these rows".
        advice: for a library's complaint about those inputs.
    """
    own_line = _own_line(error)
    what = f"{type(error).__name__}: {first_line(error)}" if str(error).strip() else type(error).__name__
    where = "" if own_line is None else f", in {own_line.name} at {Path(own_line.filename).name}:{own_line.lineno}"
    facts = f"The model fails on {inputs} ({what}{where})."
    failure = ModelFailed(f"{facts} {_advice(error, own_line is not None, advice)}")
    failure.facts = facts
    return failure


def _advice(error: Exception, in_own_code: bool, about_inputs: str) -> str:
    if isinstance(error, ImportError):
        return "Install what it imports in the environment that runs Sparring."
    if isinstance(error, MemoryError):
        return "It ran out of memory. Have it score a large batch in parts."
    if isinstance(error, OSError):
        return "It could not reach a file or a service of its own. Make that available to this process."
    if not isinstance(error, ABOUT_INPUTS):
        if in_own_code:
            return "That is the model's own code: mend it there."
        return f"Check that it runs here without Sparring, with the library versions that saved it. {about_inputs}"
    if in_own_code:
        return f"Look at that line of the model's own code. {about_inputs}"
    return about_inputs


def _own_line(error: Exception) -> traceback.FrameSummary | None:
    """The innermost call that is in neither Sparring nor an installed library."""
    found = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        path = frame.f_code.co_filename
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_library = any(Path(path).is_relative_to(folder) for folder in LIBRARY_FOLDERS) or path.endswith(".pyx")
        if not is_library and not package.startswith("sparring"):
            found = traceback.FrameSummary(path, line, frame.f_code.co_name, lookup_line=False)
    return found
