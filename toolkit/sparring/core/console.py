"""What a user sees while waiting: a bar with the time left on a terminal, and plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

SECONDS_BETWEEN_LINES = 30


def _speaks() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """With a question mark for what the output cannot encode, such as ε in a pipe on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, errors="replace").decode(encoding)


def say(message: str) -> None:
    if _speaks():
        print(printable(message), flush=True)


def show_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not _speaks():
        return
    table = Table(*map(printable, columns), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress(title: str, total: int | None, *, done: int = 0, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function that reports so many more units of work as done."""
    if quiet or not _speaks():
        yield lambda count: None
    elif sys.stdout.isatty():
        with Progress(transient=True) as bar:
            task = bar.add_task(title, total=total, completed=done)
            yield lambda count: bar.advance(task, count)
    else:
        last_line_time = time.monotonic()
        last_line_count = done

        def advance(count: int) -> None:
            nonlocal done, last_line_time, last_line_count
            done += count
            elapsed = time.monotonic() - last_line_time
            if done <= last_line_count or elapsed < SECONDS_BETWEEN_LINES:
                return
            # At the pace since the last line: the clean steps of a warm-up say nothing about adversarial ones.
            seconds_each = elapsed / (done - last_line_count)
            if total:
                left = timedelta(seconds=round(seconds_each * (total - done)))
                say(f"{title}: {done:,} of {total:,}, {left} left")
            else:
                say(f"{title}: {done:,}")
            last_line_time = time.monotonic()
            last_line_count = done

        yield advance
