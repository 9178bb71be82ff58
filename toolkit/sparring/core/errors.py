"""The one exception that stands for a user's mistake, and the checks that most often raise it."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Something the caller can put right. The command prints the message and exits with status 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def unknown(kind: str, name: object, choices: Iterable[object]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one if there is any."""
    names = [str(choice) for choice in choices]
    near = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return UsageError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed or '(there are none)'}.")


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote in a message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:240].rstrip(".")
