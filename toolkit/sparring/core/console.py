"""What a user sees while waiting: a bar with the time left on a terminal, and plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

SECONDS_BETWEEN_LINES = 30
SECONDS_TO_FIRST_LINE = 2  # Of work in batches. The wait doubles with each line.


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


class Estimate:
    """The time that work in batches has left, at the pace of the batches so far."""

    def __init__(self, total: int, done: int) -> None:
        self.total = total
        self.marks = [(time.monotonic(), done)]

    @property
    def done(self) -> int:
        return self.marks[-1][1]

    def advance(self, count: int) -> None:
        self.marks.append((time.monotonic(), self.done + count))

    def __str__(self) -> str:
        now = time.monotonic()
        marks = list(self.marks)
        last_time, done = marks[-1]
        counted = f"{done:,} of {self.total:,}"
        elapsed = timedelta(seconds=round(now - marks[0][0]))
        if not elapsed:
            return counted
        # The first batch also pays for what is done only once.
        start_time, start_count = marks[1] if len(marks) > 2 else marks[0]
        if done in (start_count, self.total):
            return f"{counted} after {elapsed}"
        seconds_each = (last_time - start_time) / (done - start_count)
        left = seconds_each * (self.total - done) - (now - last_time)
        if left < 1:
            return f"{counted} after {elapsed}"
        return f"{counted} after {elapsed}, about {timedelta(seconds=round(left))} left"


@contextmanager
def progress_in_batches(title: str | None, total: int, done: int, *, at_once: bool) -> Iterator[Callable[[int], None]]:
    """`progress` for batches that may take minutes each, so it also speaks during one. No `title` shows nothing.

    Args:
        at_once: the first line comes before any work.
    """
    estimate = Estimate(total, done)
    if title is None or not _speaks():
        yield lambda count: None
    elif sys.stdout.isatty():
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[estimate]}")
        with Progress(*columns, transient=True) as bar:
            task = bar.add_task(title, total=total, completed=done, estimate=estimate)

            def advance(count: int) -> None:
                estimate.advance(count)
                bar.advance(task, count)

            yield advance
    else:
        if at_once:
            say(f"{title}: {estimate}")
        first_wait = SECONDS_TO_FIRST_LINE if at_once else SECONDS_BETWEEN_LINES
        with _every_so_often(lambda: say(f"{title}: {estimate}"), first_wait):
            yield estimate.advance


@contextmanager
def _every_so_often(speak: Callable[[], None], first_wait: float) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        wait = first_wait
        with suppress(BrokenPipeError):  # The next line of the main thread reports it.
            while not finished.wait(wait):
                speak()
                wait = min(2 * wait, SECONDS_BETWEEN_LINES)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
