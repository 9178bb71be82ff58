"""A run's table, read and cut into its training, validation and test rows. Networks and trees share this."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from sparring.core.decision import positive_class
from sparring.core.examples import Examples, checksum
from sparring.files.labels import class_numbers_of, classes_in
from sparring.files.reading import Note
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.parts.splits import TestSplits, TrainingSplits, own_test_rows, training_rows
from sparring_tabular.data.datasets import Label, Labelled, open_data, read_like
from sparring_tabular.data.frames import FrameWriter
from sparring_tabular.data.labels import balanced_weights
from sparring_tabular.data.row_amounts import amounts_in, check_value_column, weights_in
from sparring_tabular.data.training_schema import fitted_schema
from sparring_tabular.data.written_table import WrittenTable
from sparring_tabular.measuring.originals import Surroundings, TableOriginals
from sparring_tabular.network.adapter import Rows
from sparring_tabular.runs.cards import Card
from sparring_tabular.runs.threat_flags import threat_of
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import ThreatModel

TableOpening = RunOpening[TableSettings]
ROWS_AT_ONCE = 8192
TELLING_CATEGORIES = 100  # With more, a category may well be a person, a card or an address.


@dataclass(frozen=True)
class TableData:
    card: Card
    training: TrainingSplits
    tests: TestSplits


@dataclass(frozen=True)
class _Cut:
    """Row numbers in the data. `test` is None where the test rows are in a file of their own."""

    train: Tensor
    validation: Tensor
    test: Tensor | None


def read_table(opening: TableOpening, *, encoded: bool, card: Card | None = None) -> TableData:
    """All three splits.

    Args:
        encoded: whether the model takes encoded rows.
        card: that of a saved model. None fits a new one to the training rows.
    """
    settings = opening.settings
    threat = threat_of(settings).plus(**opening.pinned.get("threat", {})) if card is None else card.threat
    (frame, names), named_test = open_data(settings, opening.note, opening.readings)
    pa.default_memory_pool().release_unused()  # Arrow would keep the room that the file's text took.
    classes = classes_in(names, opening.note) if card is None else card.classes
    labels = class_numbers_of(names, classes)
    check_value_column(settings.value_column, classes)
    written = WrittenTable(frame, decimal=settings.decimal)
    row_weights = weights_in(written, settings.weight_column, opening.note)
    cut = _cut(labels, row_weights, settings, has_test=named_test is not None or settings.test_data is not None)
    if card is None:
        budget_eps = settings.test_eps or settings.eps
        schema, threat = fitted_schema(
            frame,
            threat,
            classes,
            budget_eps,
            opening.note,
            rows=cut.train,
            categorical=settings.categorical,
            ignore=settings.not_features,
        )
        _note_training_cells(schema, threat, opening.note)
        card = Card(
            classes=classes,
            positive=positive_class(threat.attacked_among(classes), labels[cut.train]),
            schema=schema,
            label=Label(str(names.name), frame.attrs.get("label_position", frame.shape[1])),
            threat=threat,
            budget_eps=budget_eps,
        )
    whole = Rows(card.schema, card.schema.read(frame, opening.note), labels, encoded=encoded, weights=row_weights)
    if cut.test is not None:
        cells = {name: whole.tensors[name][cut.test] for name in ("numbers", "codes")}
        held = cut.test.numpy()
        around = Surroundings.of(frame, names, card.label.position).part(held)
        amounts = amounts_in(written, settings.value_column, opening.note)
        held_amounts = None if amounts is None else amounts[held]
        rows = Rows(card.schema, cells, labels[cut.test], encoded=encoded, amounts=held_amounts)
        tests = _with_frame(rows, frame.iloc[held], around, card)
    elif named_test is not None and settings.test_data is None:
        tests = _tests_in(named_test, card, opening, encoded)
    else:
        tests = _tests_in(_test_file(card, opening), card, opening, encoded)
    weights = balanced_weights(labels[cut.train], len(classes)) if settings.class_weight == "balanced" else None
    training = TrainingSplits(whole.subset(cut.train), whole.subset(cut.validation), weights)
    return TableData(card, training, tests)


def read_tests(opening: TableOpening, card: Card, *, encoded: bool) -> TestSplits:
    """For a saved model. A test file of its own needs no training data."""
    if opening.settings.test_data is None:
        return read_table(opening, encoded=encoded, card=card).tests
    return _tests_in(_test_file(card, opening), card, opening, encoded)


def tests_of(rows: Rows, originals: TableOriginals) -> TestSplits:
    return TestSplits({"test": rows}, partial(_content_of, originals.schema), originals)


def _with_frame(rows: Rows, frame: pd.DataFrame, around: Surroundings, card: Card) -> TestSplits:
    writer = partial(FrameWriter, frame, card.schema, lambda text: None)
    return tests_of(rows, TableOriginals(card.schema, writer, around))


def _content_of(schema: Schema, test: Examples) -> str:
    """Of the numbers and the classes' sizes. The codes of categories and classes differ from model to model."""
    order = sorted(range(len(schema.numeric)), key=lambda at: schema.numeric[at].name)
    if not order:
        return test.fingerprint()
    parts = [
        test.inputs(rows)["numbers"].cpu()[:, order].nan_to_num(-1e300)
        for rows in torch.arange(len(test)).split(ROWS_AT_ONCE)
    ]
    sizes = test.labels.unique(return_counts=True)[1]
    return checksum([*parts, sizes.sort().values])


def _note_training_cells(schema: Schema, threat: ThreatModel, note: Note) -> None:
    """Whoever shares a saved model should know which cells of the training rows go with it."""
    held = [f"each combination of {' and '.join(group)}" for group in threat.tied]
    held += [f"each value of {each.name}" for each in schema.categorical if len(each.categories) > TELLING_CATEGORIES]
    if held:
        note(f"The run's model.json lists {'; '.join(held)} in the training rows. Share it only as you would those.")


def _cut(labels: Tensor, weights: np.ndarray | None, settings: TableSettings, *, has_test: bool) -> _Cut:
    """A row of weight 0 may be tested on, and has no part in training."""
    if has_test:
        rest = torch.arange(len(labels))
        test = None
    else:
        rest, test = own_test_rows(labels, settings)
    if weights is not None:
        rest = rest[weights[rest.numpy()] > 0]
    train, validation = training_rows(labels[rest], settings)
    return _Cut(rest[train], rest[validation], test)


def _test_file(card: Card, opening: TableOpening) -> Labelled:
    return read_like(
        card.schema,
        card.label,
        Path(str(opening.settings.test_data)),
        opening.settings,
        opening.note,
        labelled=True,
        reading=opening.readings.of("test_data"),
        classes=card.classes,
    )


def _tests_in(test: Labelled, card: Card, opening: TableOpening, encoded: bool) -> TestSplits:
    frame, names = test
    settings = opening.settings

    def note(text: str) -> None:
        opening.note(f"In the test data, {text}")

    check_value_column(settings.value_column, card.classes)
    cells = card.schema.read(frame, note)
    amounts = amounts_in(WrittenTable(frame, decimal=settings.decimal), settings.value_column, note)
    rows = Rows(card.schema, cells, class_numbers_of(names, card.classes), encoded=encoded, amounts=amounts)
    return _with_frame(rows, frame, Surroundings.of(frame, names, card.label.position), card)
