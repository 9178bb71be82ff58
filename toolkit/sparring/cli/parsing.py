"""Flags from dataclasses, presets, and how a command ends."""

import argparse
import ast
import inspect
import io
import itertools
import os
import signal
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, field, fields, is_dataclass, make_dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

import tyro

from sparring.core.errors import UsageError, require, unknown
from sparring.core.settings import Settings, flag_of

S = TypeVar("S", bound=Settings)
T = TypeVar("T")

AUDIT_HELP = {
    "data": "Your own file or folder, which is all test data; or a data set's name, which means its test split.",
    "out": "The folder for metrics.json and report.html. None means runs/DATA-audit.",
    "batch_size": "The fewest examples to attack at once.",
    "seed": "Seed of the attacks.",
    "overwrite": "Replace another audit in --out.",
}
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


def parse_settings(
    kind: type[S],
    extra: type[T],
    arguments: Sequence[str],
    *,
    program: str,
    description: str | None,
    defaults: Mapping[str, Any] | None = None,
    presets: Mapping[str, Mapping[str, Any]] | None = None,
    audit: bool = False,
) -> tuple[S, T, str | None]:
    """A task's settings, the command's own further flags, and the preset's name.

    A preset changes the defaults, so any flag overrides it, and `--preset NAME --help` shows what it sets. An
    `audit` takes only the flags that are not about training, and needs a model.
    """
    presets = {} if audit else {**kind.presets, **(presets or {})}
    early = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    early.add_argument("--preset")
    preset = early.parse_known_args(arguments)[0].preset
    if preset is not None and preset not in presets:
        raise unknown("preset", preset, presets)
    values = {**(kind.audit_defaults if audit else defaults or {}), **presets.get(preset, {})}
    given = given_flags(arguments)

    # One flat class of every flag, with no checks of its own: nesting would make the order of flags matter.
    specs: list[Any] = []
    for source in (kind, extra):
        hints = get_type_hints(source, include_extras=True)
        for option in fields(source):  # type: ignore[arg-type]
            flag, text, default = (
                flag_of(option.name),
                _help(source, option.name),
                values.get(option.name, option.default),
            )
            if audit and source is kind:
                if option.name not in kind.audit_flags:
                    continue
                text = (AUDIT_HELP | {"model": kind.audited_models}).get(option.name, text)
                default = MISSING if option.name == "model" else default
            require(
                given.count(option.name) < 2 or get_origin(hints[option.name]) is not tuple,
                f"{flag} is given twice, and the second list would replace the first. Write {flag} FIRST SECOND.",
            )
            hint = Annotated[hints[option.name], tyro.conf.arg(help=text)]  # type: ignore[valid-type,name-defined]
            specs.append((option.name, hint, field(default=default)))
    if presets:
        text = f"Other defaults for the flags above: {', '.join(presets)}."
        specs.append(("preset", Annotated[str | None, tyro.conf.arg(help=text)], None))
    flags = make_dataclass("Flags", specs, kw_only=True)
    parsed: Any = tyro.cli(flags, prog=program, description=description, args=arguments)

    def build(source: Any) -> Any:
        return source(
            **{option.name: getattr(parsed, option.name) for option in fields(source) if option.name in vars(parsed)}
        )

    return build(kind), build(extra), preset


def given_flags(arguments: Sequence[str]) -> list[str]:
    """The flags on a command line, by their settings' names: `train_size` for --train-size."""
    return [word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")]


def _help(source: type, name: str) -> str:
    """A field's docstring, from the nearest class that gives it one."""
    return next((texts[name] for each in source.__mro__ if name in (texts := _docstrings(each))), "")


@cache
def _docstrings(source: type) -> dict[str, str]:
    if not is_dataclass(source):
        return {}
    body = ast.parse(textwrap.dedent(inspect.getsource(source))).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(declared.target): " ".join(str(text.value.value).split())
        for declared, text in itertools.pairwise(body)
        if isinstance(declared, ast.AnnAssign) and isinstance(text, ast.Expr) and isinstance(text.value, ast.Constant)
    }
