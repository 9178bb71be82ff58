"""A flag that is typed counts as stated, also at its default's value."""

import pytest

from sparring.cli.gate import Gate
from sparring.cli.parsing import parse_settings
from sparring.core.defaults import is_stated
from sparring_tabular import TableSettings


@pytest.mark.parametrize(
    ("words", "stated"), [("", set()), ("--depth 6", {"depth"}), ("--trees=200 --norm linf", {"trees", "norm"})]
)
def test_only_the_typed_flags_are_stated(words, stated):
    arguments = f"--data wine {words}".split()
    settings = parse_settings(TableSettings, Gate, arguments, program="train", description=None).settings
    assert {name for name in ("trees", "depth", "norm", "eps") if is_stated(getattr(settings, name))} == stated
    assert (settings.trees, settings.depth, settings.norm) == (200, 6, "linf")
