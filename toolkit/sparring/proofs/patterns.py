"""Matrices that have their zeros in the same places. Nearly all of a convolution's entries are zeros."""

import warnings
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

SPARSE_BELOW = 0.2  # The share of the entries that are not 0.


class Matrix(NamedTuple):
    plain: Tensor
    transposed: Tensor


class Pattern(Protocol):
    """The places of a matrix's entries. `entries` are its own, in the shape that all the methods take and give."""

    entries: Tensor

    def matrix(self, entries: Tensor) -> Matrix: ...

    def by_row(self, values: Tensor) -> Tensor:
        """For each entry, the value of its row."""

    def by_column(self, values: Tensor) -> Tensor: ...

    def row_sums(self, entries: Tensor) -> Tensor: ...

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        """The entries of left · rightᵀ."""


def pattern_of(matrix: Tensor) -> Pattern:
    return _Sparse(matrix) if matrix.count_nonzero() < SPARSE_BELOW * matrix.numel() else _Full(matrix)


class _Full:
    def __init__(self, matrix: Tensor) -> None:
        self.entries = matrix

    def matrix(self, entries: Tensor) -> Matrix:
        return Matrix(entries, entries.T)

    def by_row(self, values: Tensor) -> Tensor:
        return values[:, None].expand_as(self.entries)

    def by_column(self, values: Tensor) -> Tensor:
        return values.expand_as(self.entries)

    def row_sums(self, entries: Tensor) -> Tensor:
        return entries.sum(1)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right.T


class _Sparse:
    def __init__(self, matrix: Tensor) -> None:
        self.shape = matrix.shape
        self.rows, self.columns = matrix.nonzero().T.contiguous()
        self.entries = matrix[self.rows, self.columns]
        self.column_order = self.columns.argsort(stable=True)
        self.row_starts = torch.searchsorted(self.rows, torch.arange(self.shape[0] + 1))
        column_starts = torch.searchsorted(self.columns[self.column_order], torch.arange(self.shape[1] + 1))
        self.places = self.row_starts.int(), self.columns.int()
        self.transposed_places = column_starts.int(), self.rows[self.column_order].int()
        with warnings.catch_warnings(action="ignore"):  # At its first such matrix, torch says that they are in beta.
            self.own = self.matrix(self.entries).plain

    def matrix(self, entries: Tensor) -> Matrix:
        by_columns = entries.index_select(0, self.column_order)
        return Matrix(
            torch.sparse_csr_tensor(*self.places, entries, self.shape, check_invariants=False),
            torch.sparse_csr_tensor(*self.transposed_places, by_columns, self.shape[::-1], check_invariants=False),
        )

    def by_row(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.rows)

    def by_column(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.columns)

    def row_sums(self, entries: Tensor) -> Tensor:
        return torch.segment_reduce(entries, "sum", offsets=self.row_starts, initial=0)

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.sparse.sampled_addmm(self.own, left, right.T, beta=0).values()
