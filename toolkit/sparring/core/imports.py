"""A user's own code, named on the command line."""

from pkgutil import resolve_name
from typing import Any

from sparring.core.errors import UsageError, first_line


def imported(name: str, what: str) -> Any:
    """What "module:name" names. `what` it is meant to be goes into the message.

    Only a name that the user has just typed may come here. One read from a run folder would be code run from data.
    """
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the {what} {name!r}: {first_line(error)}. Is it on PYTHONPATH?") from error
