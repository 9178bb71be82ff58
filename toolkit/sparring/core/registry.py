"""Tasks are found through the `sparring.tasks` entry points, so the toolkit imports none, and anyone can add one."""

from importlib.metadata import entry_points

from sparring.core.errors import unknown
from sparring.core.settings import Settings


def task_names() -> list[str]:
    return sorted(entry_points(group="sparring.tasks").names)


def settings_class(task: str) -> type[Settings]:
    points = entry_points(group="sparring.tasks")
    if task not in points.names:
        raise unknown("task", task, sorted(points.names))
    return points[task].load()
