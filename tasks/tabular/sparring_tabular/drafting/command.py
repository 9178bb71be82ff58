"""The command line of `sparring threat`. It imports nothing heavy, so that `--help` stays quick."""

import os
from dataclasses import dataclass
from pathlib import Path

import tyro

from sparring.core.errors import require
from sparring.files.layout import FileLayout
from sparring_tabular.settings import TableSettings


@dataclass(frozen=True, kw_only=True)
class DraftFlags(FileLayout):
    data: str
    """adult, fraud, breast-cancer, or a CSV, TSV, Parquet or xlsx file, such as the training data."""
    out: Path = Path("threat.toml")
    """The file to write. It must not exist yet."""
    label: str | None = None
    """The column of labels, which gets no rule. None means the one named label, labels, target, class or y, or else
    the last."""
    ignore: tuple[str, ...] = ()
    """Columns that the model does not see."""
    categorical: tuple[str, ...] = ()
    """Columns that the model reads as categories, though they look like numbers or identifiers."""


def threat(arguments: list[str]) -> None:
    """Draft a table's threat file: the ranges, steps, ties and derived columns that its rows show."""
    flags = tyro.cli(DraftFlags, prog="sparring threat", description=threat.__doc__, args=arguments)
    out = flags.out
    require(not os.path.lexists(out), f"{out} exists, and a draft replaces nothing. Choose another --out.")
    from sparring.core import console
    from sparring.storage.writing import write_text
    from sparring_tabular.drafting.draft import Draft
    from sparring_tabular.drafting.writing import as_toml, summary

    settings = TableSettings(**{name: value for name, value in vars(flags).items() if name != "out"})
    draft = Draft.of_data(settings, lambda text: console.say(f"Note: {text}"))
    write_text(out, as_toml(draft))
    console.say(f"Wrote {out}: {summary(draft)}.")
    console.say(f"Check each rule, and say what the attacker can change. Then give --threat {out} to audit or harden.")
