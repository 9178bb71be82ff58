"""Tasks are found through the `sparring.tasks` entry points, so the toolkit imports none, and anyone can add one."""

from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name

from sparring.core.errors import unknown
from sparring.core.settings import Settings


def task_names() -> list[str]:
    return sorted(entry_points(group="sparring.tasks").names)


def settings_class(task: str) -> type[Settings]:
    points = entry_points(group="sparring.tasks")
    if task not in points.names:
        raise unknown("task", task, sorted(points.names))
    return points[task].load()


def task_commands() -> list[Callable[[list[str]], None]]:
    """The commands that the tasks add. This imports every task's settings."""
    return [resolve_name(path) for task in task_names() for path in settings_class(task).commands]
