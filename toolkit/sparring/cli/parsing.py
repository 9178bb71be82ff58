"""Subcommands, and flags from a task's settings and its presets."""

import argparse
import ast
import inspect
import itertools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, make_dataclass, replace
from functools import cache
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, get_origin, get_type_hints

import tyro

from sparring.core.defaults import is_stated, unmarked
from sparring.core.errors import require, unknown
from sparring.core.settings import Settings, flag_of

T = TypeVar("T")
Values = Mapping[str, Any]
"""Settings by name."""
Purpose = Literal["train", "audit", "harden"]

AUDIT_HELP = {
    "data": "Your own file or folder, which is all test data; or a data set's name, which means its test split.",
    "out": "The folder for metrics.json and report.html. None means runs/DATA-audit.",
    "batch_size": "The fewest examples to attack at once.",
    "seed": "Seed of the attacks.",
    "overwrite": "Replace another audit in --out.",
    "resume": "Continue the audit in --out, or start it if there is none. Another model, data or threat is refused.",
}
HARDEN_HELP = {
    "data": "The training data: your own file or folder, or a data set's name.",
    "out": "The run folder. None means runs/DATA-hardened.",
}


def subcommand(choices: Mapping[str, str | None], arguments: Sequence[str], *, program: str, description: str) -> str:
    """The one of `choices` that the first argument names. Each has its line of help.

    tyro sees no further arguments here, so that no other choice's flags have to be built.
    """

    def chosen(name: str) -> Callable[[], str]:
        def choose() -> str:
            return name

        choose.__doc__ = choices[name]
        return choose

    return tyro.extras.subcommand_cli_from_dict(
        {name: chosen(name) for name in choices}, prog=program, description=description, args=arguments[:1]
    )


class Parsed(NamedTuple, Generic[T]):
    settings: Settings
    extra: T
    """The command's own flags."""
    preset: str | None


@dataclass(frozen=True)
class _Flag:
    name: str
    hint: Any
    help: str
    default: object


def parse_settings(
    kind: type[Settings],
    extra: type[T],
    arguments: Sequence[str],
    *,
    program: str,
    description: str | None,
    defaults: Values | None = None,
    presets: Mapping[str, Values] | None = None,
    purpose: Purpose = "train",
) -> Parsed[T]:
    """A task's settings, and the command's own further flags.

    A preset changes the defaults, so any flag overrides it, and `--preset NAME --help` shows what it sets. An
    audit takes only the flags that are not about training. It needs a model, as a hardening does.
    """
    presets = {} if purpose == "audit" else {**kind.presets, **(presets or {})}
    preset = _preset_in(arguments, presets, program)
    values = {**(defaults or {}), **(presets[preset] if preset else {})}
    flags = _flags_for(purpose, kind, values)
    flags += _flags_of(extra, values)
    if presets:
        flags.append(_Flag("preset", str | None, f"Other defaults for the flags above: {', '.join(presets)}.", None))
    _check_no_list_twice(flags, arguments)

    # One flat class of every flag, with no checks of its own: nesting would make the order of flags matter.
    specs: list[Any] = [
        (flag.name, Annotated[flag.hint, tyro.conf.arg(help=flag.help)], field(default=unmarked(flag.default)))
        for flag in flags
    ]
    flat = make_dataclass("Flags", specs, kw_only=True)
    parsed = vars(tyro.cli(flat, prog=program, description=description, args=arguments))
    # tyro caches by value, and so must not see a default's mark. A flag that is left out gets that back.
    given = given_flags(arguments)
    left_out = {flag.name: flag.default for flag in flags if flag.name not in given and not is_stated(flag.default)}
    values = {**parsed, **left_out, "hardens": purpose == "harden"}

    def build(source: Any) -> Any:
        return source(**{option.name: values[option.name] for option in fields(source) if option.name in values})

    return Parsed(build(kind), build(extra), preset)


def _preset_in(arguments: Sequence[str], presets: Mapping[str, Values], program: str) -> str | None:
    early = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    early.add_argument("--preset")
    preset = early.parse_known_args(arguments)[0].preset
    if preset is not None and preset not in presets:
        raise unknown("preset", preset, presets)
    return preset


def _flags_of(source: Any, defaults: Values) -> list[_Flag]:
    """One for each field of a dataclass."""
    hints = get_type_hints(source, include_extras=True)
    return [
        _Flag(option.name, hints[option.name], _help(source, option.name), defaults.get(option.name, option.default))
        for option in fields(source)
    ]


def _flags_for(purpose: Purpose, kind: type[Settings], values: Values) -> list[_Flag]:
    if purpose == "audit":
        return _audit_flags(kind)
    if purpose == "train":
        return [flag for flag in _flags_of(kind, values) if flag.name not in ("hardens", *kind.harden_only)]
    texts = HARDEN_HELP | {"model": kind.hardened_models or kind.audited_models}
    flags = _flags_of(kind, {**kind.harden_defaults, **values, "model": MISSING})
    return [replace(flag, help=texts.get(flag.name, flag.help)) for flag in flags if flag.name != "hardens"]


def _audit_flags(kind: type[Settings]) -> list[_Flag]:
    texts = AUDIT_HELP | {"model": kind.audited_models}
    flags = _flags_of(kind, {**kind.audit_defaults, "model": MISSING})
    return [replace(flag, help=texts.get(flag.name, flag.help)) for flag in flags if flag.name in kind.audit_flags]


def _check_no_list_twice(flags: Sequence[_Flag], arguments: Sequence[str]) -> None:
    given = given_flags(arguments)
    for flag in flags:
        word = flag_of(flag.name)
        require(
            given.count(flag.name) < 2 or get_origin(flag.hint) is not tuple,
            f"{word} is given twice, and the second list would replace the first. Write {word} FIRST SECOND.",
        )


def given_flags(arguments: Sequence[str]) -> list[str]:
    """The flags on a command line, by their settings' names: `train_size` for --train-size, `curve` for --no-curve."""
    names = [word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")]
    return [name.removeprefix("no_") for name in names]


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
