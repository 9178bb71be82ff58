"""How a row's cells become a network's input: standardised numbers, flags for blank ones, then one-hot blocks."""

import torch
from torch import Tensor

from sparring_tabular.schema import Schema


class Encoder:
    """On the CPU, where the data is.

    Attributes:
        fill: what stands in for each blank number.
        flagged: the numeric columns that have a flag, in the order of their flags.
        starts: where each categorical column's block begins.
    """

    def __init__(self, schema: Schema) -> None:
        self.mean = torch.tensor([column.mean for column in schema.numeric], dtype=torch.float64)
        self.std = torch.tensor([column.std for column in schema.numeric], dtype=torch.float64)
        self.fill = torch.tensor([column.fill for column in schema.numeric], dtype=torch.float64)
        self.flagged = torch.tensor([at for at, column in enumerate(schema.numeric) if column.gaps], dtype=torch.long)
        self.sizes = torch.tensor([len(column.categories) for column in schema.categorical], dtype=torch.long)
        self.flags = slice(len(schema.numeric), len(schema.numeric) + len(self.flagged))
        self.starts = self.sizes.cumsum(0) - self.sizes + self.flags.stop
        self.width = schema.width

    def __call__(self, numbers: Tensor, codes: Tensor) -> Tensor:
        missing = numbers.isnan()
        encoded = torch.zeros(len(numbers), self.width)
        encoded[:, : self.flags.start] = (torch.where(missing, self.fill, numbers) - self.mean) / self.std
        if len(self.flagged):
            encoded[:, self.flags] = missing[:, self.flagged]
        if len(self.sizes):
            encoded.scatter_(1, self.starts + codes.clamp(min=0), (codes >= 0).float())
        return encoded
