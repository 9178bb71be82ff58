"""A hardening's training, validation and test rows, each read as the user's model takes them."""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from sparring.files.reading import Note
from sparring.runs.parts.splits import own_test_rows, training_rows
from sparring_tabular.data.datasets import NAMED
from sparring_tabular.models.base import TableModel
from sparring_tabular.runs.audited_rows import AuditedRows, audited_rows
from sparring_tabular.settings import TableSettings

VALIDATION_SHARE = 0.2  # At most,
ENOUGH_OF_A_CLASS = 200  # and less where that leaves so many rows of the rarest class.


@dataclass(frozen=True)
class HardeningRows:
    """`fitting` are all the rows that are not for testing: `train`, and unless it has its own file, `validation`."""

    fitting: AuditedRows
    train: AuditedRows
    validation: AuditedRows
    test: AuditedRows


def hardening_rows(model: TableModel, settings: TableSettings, reference: str | None, note: Note) -> HardeningRows:
    without_values = replace(settings, value_column=None)  # Only the test rows need that column.
    own = settings if settings.test_data is None else without_values
    fitting = audited_rows(model, own, reference or settings.data, note, training=True)
    if settings.test_data is None and settings.data not in NAMED:
        rest, held = own_test_rows(_codes(fitting), settings)
        if reference is None:
            fitting = replace(fitting, reference=fitting.part(rest).frame)
        test = fitting.part(held)
        fitting = fitting.part(rest)
        note(
            "A fifth of --data is the test rows. If your model was trained on them, it looks better there than it is: "
            "name rows that it has never seen with --test-data."
        )
    else:
        test = _other_rows(model, settings, settings.test_data or settings.data, reference, note)
    if fitting.weights is not None:
        fitting = fitting.part(torch.from_numpy(fitting.weights).nonzero()[:, 0])
    labels = _codes(fitting)
    if settings.validation_data is not None:
        kept = torch.cat(training_rows(labels, settings)).sort().values
        validation = _other_rows(model, without_values, settings.validation_data, reference, note)
        return HardeningRows(fitting, fitting.part(kept), validation, test)
    size = settings.validation_size or _validation_size(labels, settings)
    kept, held = training_rows(labels, replace(settings, validation_size=size))
    return HardeningRows(fitting, fitting.part(kept), fitting.part(held), test)


def reopened_test_rows(model: TableModel, settings: TableSettings, note: Note) -> AuditedRows:
    """A test file of its own needs no training data."""
    rows = audited_rows(model, replace(settings, data=settings.test_data or settings.data), None, note)
    if settings.test_data is None and settings.data not in NAMED:
        return rows.part(own_test_rows(_codes(rows), settings)[1])
    return rows


def _other_rows(
    model: TableModel, settings: TableSettings, data: str, reference: str | None, note: Note
) -> AuditedRows:
    return audited_rows(model, replace(settings, data=data), reference or settings.data, note)


def _codes(rows: AuditedRows) -> Tensor:
    return torch.from_numpy(pd.factorize(rows.labels, sort=True)[0])


def _validation_size(labels: Tensor, settings: TableSettings) -> int:
    count = min(len(labels), settings.train_size or len(labels))
    for_rarest = ENOUGH_OF_A_CLASS * len(labels) / int(labels.bincount().min())
    return max(1, int(min(VALIDATION_SHARE * count, max(settings.validation_limit, for_rarest))))
