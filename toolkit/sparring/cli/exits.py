"""How a command ends: with a message, and a status that a script can act on."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sparring.core.errors import UsageError
from sparring.runtime.memory import own_process

SIGPIPE = 13  # Windows has no such signal, but its pipes break too.


@contextmanager
def as_command() -> Iterator[None]:
    """A user's mistake is a message and status 2. A signal is the shell's usual 128 + its number."""

    def terminate(number: int, frame: object) -> None:
        stop = KeyboardInterrupt()
        stop.number = number  # type: ignore[attr-defined]
        raise stop

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    own_process()
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except UsageError as error:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        raise SystemExit(2) from None
    except BrokenPipeError:
        raise SystemExit(128 + SIGPIPE) from None
    except OSError as error:
        print(f"Error: {error}. Files that were already complete are unharmed.", file=sys.stderr)
        mistake = isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError | IsADirectoryError)
        raise SystemExit(2 if mistake else 1) from None
    except KeyboardInterrupt as stop:
        raise SystemExit(128 + getattr(stop, "number", signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, before)
