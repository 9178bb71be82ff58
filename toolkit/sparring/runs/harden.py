"""Hardening a model that the user brought: a run that starts from it, and must beat it."""

import filecmp
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from sparring.core.errors import require
from sparring.core.settings import Settings, flag_of
from sparring.methods.base import Method
from sparring.runs.parts.kinds import ModelTerms
from sparring.runs.train import carry_out
from sparring.storage.folder import Run


def harden(
    settings: Settings,
    *,
    classes: Mapping[str, str] | None = None,
    reference: str | PathLike[str] | None = None,
    method: Method | None = None,
    model: Any = None,
) -> Run:
    """Do what `sparring harden` does: make a robust model of the same kind as `settings.model`, and compare the two.

    The run's `metrics` are those of the result. `metrics["before"]` has the original's, under the same attacker and at
    the result's false positives, and `metrics["hardening"]` says what was chosen. If nothing beats the original, the
    run holds the original.

    Args:
        settings: a task's settings. `data` is the training data, and `model` the model as an audit takes it.
        classes: the model's name or number for each of the data's classes whose name differs.
        reference: for tables, a file that gives standard deviations, ranges and categories, in place of `data`.
        method: for networks, a method of your own, in place of `settings.method`.
        model: the model itself, in place of the file or function that `settings.model` names.
    """
    require(settings.harden_path, f"The task {settings.task_name} hardens no model. Use sparring train.")
    require(
        reference is None or settings.takes_reference, f"The task {settings.task_name} takes no reference. Drop it."
    )
    _check_validation_data(settings)
    return carry_out(settings.for_hardening(), method, model, ModelTerms.of(classes, reference))


def _check_validation_data(settings: Settings) -> None:
    """A choice must rest neither on the examples that a candidate fitted, nor on those that judge it."""
    if settings.validation_data is None:
        return
    held = Path(settings.validation_data)
    for name in ("data", "test_data"):
        other = getattr(settings, name)
        if other is not None and held.exists() and Path(other).exists():
            require(
                not (held.samefile(other) or filecmp.cmp(held, other, shallow=False)),
                f"--validation-data holds the same as {flag_of(name)}. Name other examples, or drop the flag.",
            )
