"""The commands. Each parses its arguments and calls the library, and its docstring is its line of help."""

from collections.abc import Callable
from dataclasses import fields
from typing import TypeVar

import tyro

import sparring
from sparring.cli import flags
from sparring.cli.demo import run_demo
from sparring.cli.gate import Gate
from sparring.cli.parsing import Parsed, Purpose, parse_settings, subcommand
from sparring.core.errors import require
from sparring.core.registry import settings_class, task_commands, task_names
from sparring.core.settings import Settings
from sparring.files.layout import FileLayout

T = TypeVar("T")
Command = Callable[[list[str]], None]


def demo(arguments: list[str]) -> None:
    """Audit a model, harden it, prove it and export it, in about a minute."""
    run_demo(_parsed(demo, flags.DemoFlags, arguments).out, run_command)


def audit(arguments: list[str]) -> None:
    """Measure a model that you already have."""
    settings, given, _ = _parsed_for_a_model(audit, arguments)
    run = sparring.audit(settings, classes=given.class_mapping(), reference=getattr(given, "reference", None))
    given.check(run.metrics)


def harden(arguments: list[str]) -> None:
    """Make a model that you already have robust, and compare before with after."""
    settings, given, _ = _parsed_for_a_model(harden, arguments)
    run = sparring.harden(settings, classes=given.class_mapping(), reference=getattr(given, "reference", None))
    given.check(run.own_metrics)


def train(arguments: list[str]) -> None:
    """Train a model and measure its robustness."""
    settings, gate, _ = _parsed_for(_task(train, arguments), train, Gate, arguments)
    gate.check(sparring.train(settings).own_metrics)


def sweep(arguments: list[str]) -> None:
    """Train over several methods, budgets and seeds, and compare the runs."""
    settings, grid, _ = _parsed_for(_task(sweep, arguments), sweep, flags.SweepFlags, arguments)
    sparring.sweep(settings, methods=grid.methods, eps_values=grid.eps_values, seeds=grid.seeds, workers=grid.workers)


def evaluate(arguments: list[str]) -> None:
    """Attack a finished run again, and update its metrics.json and report."""
    given = _parsed(evaluate, flags.EvaluateFlags, arguments)
    used_here = {option.name for kind in (FileLayout, Gate, flags.RunFlags) for option in fields(kind)}
    options = {name: value for name, value in vars(given).items() if name not in used_here}
    given.check(sparring.evaluate_run(given.run, model=given.network(), layout=given, **options))


def predict(arguments: list[str]) -> None:
    """Classify a file of rows, or a folder of images, with a finished run."""
    given = _parsed(predict, flags.PredictFlags, arguments)
    out = given.out
    require(out.suffix.lower() == ".csv", f"Predictions are written as CSV, so --out {out} should end in .csv.")
    require(out.resolve() != given.source.resolve(), "--out would replace the input. Choose another file.")
    from sparring.core import console
    from sparring.files.predictions import csv_content
    from sparring.storage.ownership import PREDICTIONS

    PREDICTIONS.check(out)
    table = sparring.predict(given.run, given.source, checkpoint=given.checkpoint, layout=given, model=given.network())
    PREDICTIONS.write({out: csv_content(table)})
    console.say(f"Wrote {len(table):,} prediction(s) to {out}")


def report(arguments: list[str]) -> None:
    """Write the report of one run or audit, or a comparison of several."""
    given = _parsed(report, flags.ReportFlags, arguments)
    from sparring.core import console
    from sparring.reports.comparison import summary_table
    from sparring.reports.pages import runs_in
    from sparring.reports.paired_runs import comparison_in_words

    path = sparring.write_report(given.runs, given.out)
    runs = runs_in(given.runs)
    console.show_table(*summary_table(runs))
    for line in comparison_in_words(runs):
        console.say(line)
    console.say(f"Report: {path}")


def export(arguments: list[str]) -> None:
    """Write a run's model as a folder with a serve.py, or as ONNX. Neither needs PyTorch or Sparring."""
    given = _parsed(export, flags.ExportFlags, arguments)
    sparring.export(given.run, given.out, checkpoint=given.checkpoint, model=given.network())


COMMANDS: dict[str, Command] = {
    command.__name__: command for command in (demo, audit, harden, train, sweep, evaluate, predict, report, export)
}


def run_command(arguments: list[str]) -> None:
    """Carry out `sparring ARGUMENTS`."""
    is_shared = bool(arguments) and arguments[0] in COMMANDS
    commands = COMMANDS if is_shared else COMMANDS | {command.__name__: command for command in task_commands()}
    name = subcommand(
        {name: command.__doc__ for name, command in commands.items()},
        arguments,
        program="sparring",
        description="Adversarial training, and honest figures for its result. sparring COMMAND --help lists a "
        "command's options, and sparring --version gives the version.",
    )
    commands[name](arguments[1:])


def _parsed(command: Command, kind: type[T], arguments: list[str]) -> T:
    return tyro.cli(kind, prog=f"sparring {command.__name__}", description=command.__doc__, args=arguments)


def _task(command: Command, arguments: list[str]) -> type[Settings]:
    """The settings of the task that the first argument names. No other task is imported."""
    program = f"sparring {command.__name__}"
    description = f"{command.__doc__} {program} TASK --help lists a task's options."
    return settings_class(subcommand(dict.fromkeys(task_names()), arguments, program=program, description=description))


def _parsed_for_a_model(command: Command, arguments: list[str]) -> Parsed[flags.AuditFlags]:
    """For a command that takes the user's own model."""
    kind = _task(command, arguments)
    extra = flags.ReferenceAuditFlags if kind.takes_reference else flags.AuditFlags
    return _parsed_for(kind, command, extra, arguments)


def _parsed_for(kind: type[Settings], command: Command, extra: type[T], arguments: list[str]) -> Parsed[T]:
    task, *rest = arguments
    purposes: dict[Command, Purpose] = {audit: "audit", harden: "harden"}
    description = command.__doc__ if command in purposes else kind.__doc__
    program = f"sparring {command.__name__} {task}"
    return parse_settings(
        kind, extra, rest, program=program, description=description, purpose=purposes.get(command, "train")
    )
