"""A network that Sparring trained, joined to its rules and to a user's frame."""

from collections.abc import Sequence

import pandas as pd
from torch import nn

from sparring.adversary.balls import Norm
from sparring.evaluation.subject import Subject
from sparring_tabular.attacks.networks import RowNetwork, network_subject
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.data.frames import FrameWriter, single_precision
from sparring_tabular.network.adapter import RowAdapter
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel


def row_adapter(
    network: nn.Module,
    schema: Schema,
    threat: ThreatModel,
    classes: Sequence[str],
    eps: float,
    frame: pd.DataFrame | None = None,
) -> RowAdapter:
    """`eps` is where the budgets hold. The attacked rows of a `frame` will fit its dtypes."""
    single = frozenset() if frame is None else single_precision(frame, schema)
    return RowAdapter(network, RowRules(schema, threat, eps, single), classes)


def network_on_frame(adapter: RowAdapter, writer: FrameWriter, eps: float, norm: Norm) -> Subject:
    subject = network_subject(adapter, eps, norm)
    if isinstance(subject.classifier, RowNetwork):
        subject.classifier.writer = writer
    return subject
