"""A recipe's command line."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sparring.cli.exits import as_command
from sparring.cli.parsing import given_flags, parse_settings
from sparring.core.settings import Settings
from sparring.studies.study import Study, StudyFlags

__all__ = ["as_command", "recipe"]


def recipe(
    kind: type[Settings],
    study: Callable[[Study], None],
    *,
    description: str | None,
    paper: Mapping[str, Any],
    presets: Mapping[str, Mapping[str, Any]],
) -> None:
    """A recipe's command: one run with the `paper` settings as defaults, or with --study, all of them."""
    with as_command():
        arguments = sys.argv[1:]
        settings, flags, preset = parse_settings(
            kind, StudyFlags, arguments, program=sys.argv[0], description=description, defaults=paper, presets=presets
        )
        from sparring.runs.train import train
        from sparring.runtime.processes import Processes

        given = set(given_flags(arguments))
        is_study = flags.study or (preset == "cpu" and "method" not in given)
        if not is_study:
            train(settings)
            return
        if "seed" in given and "seeds" not in given:
            flags = replace(flags, seeds=(settings.seed,))
        title = (description or "").partition("\n")[0].rstrip(".")
        whole = Study(settings, flags, preset, title, given)
        study(whole)
        Processes.launched(settings.device).from_main(whole.write)
