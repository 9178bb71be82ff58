"""The test images as their owner has them, and their evasions as arrays: rounding to 8 bits would mend many."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples, digests_of
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.originals import Evasions, Originals, StoredEvasions
from sparring.evaluation.subject import Subject
from sparring.files.evasion_tables import read_originals, write_rows
from sparring.storage.evidence_files import EVASION_FOLDER, ORIGINALS
from sparring_vision.folders import Listing
from sparring_vision.processors import Enlargement

IMAGES_AT_ONCE = 64
SMALL = "small"  # Within the evasions: the attacked images of a model that enlarges them.


class ImageOriginals(Originals):
    """`evasions/ROW.npy` holds what the network was given: float32, [channels, height, width], from 0 to 1."""

    changed = ("x",)

    def __init__(self, images: Examples, listing: Listing, enlargement: Enlargement | None = None) -> None:
        self.images = images
        self.rows = listing.rows
        self.files = listing.names
        self.enlargement = enlargement

    def has_evasions_under(self, subject: Subject) -> bool:
        return True

    def digests(self, examples: Examples) -> np.ndarray:
        chunks = torch.arange(len(examples)).split(IMAGES_AT_ONCE)
        return np.concatenate([_digests(examples.inputs(places)["x"]) for places in chunks])

    def write(self, folder: Path, evasions: Iterable[Evasions]) -> None:
        arrays = folder / EVASION_FOLDER
        (arrays if self.enlargement is None else arrays / SMALL).mkdir(parents=True)
        digest_of: dict[int, int] = {}
        for batch in evasions:
            for start in range(0, len(batch.places), IMAGES_AT_ONCE):
                some = slice(start, start + IMAGES_AT_ONCE)
                clean = self.images.inputs(batch.places[some])
                rows = self.rows[batch.places[some].numpy()].tolist()
                digest_of |= zip(rows, _digests(clean["x"]).tolist(), strict=True)
                attacked = batch.inputs["x"][some]
                if self.enlargement is not None:
                    _save(arrays / SMALL, rows, attacked)
                    attacked = self.enlargement(attacked.to(self.enlargement.rows.device)).cpu() + clean["remainder"]
                _save(arrays, rows, attacked)
        originals = pd.Series(digest_of, dtype="int64").sort_index()
        write_rows(folder / ORIGINALS, originals.index.to_numpy(np.int64), originals.to_frame("digest"))

    def read(self, folder: Path) -> StoredEvasions:
        originals = read_originals(folder)
        require("digest" in originals, f"{folder} holds no evasions of images. Is it of another task?")
        arrays = folder / EVASION_FOLDER
        require(arrays.is_dir() or originals.empty, f"{arrays} is missing. Copy the whole folder.")
        if (arrays / SMALL).is_dir():
            arrays = arrays / SMALL
        paths = {int(path.stem): path for path in arrays.glob("*.npy") if path.stem.isdecimal()}
        rows = np.array(sorted(paths), np.int64)
        digest_of = originals["digest"].to_dict()

        def inputs(positions: np.ndarray, batch: Batch) -> Inputs:
            shape = batch.inputs["x"].shape[1:]
            return {"x": torch.stack([_loaded(paths[row], shape) for row in rows[positions].tolist()])}

        return StoredEvasions(rows=rows, digests=[digest_of.get(row) for row in rows.tolist()], inputs=inputs)


def _digests(images: Tensor) -> np.ndarray:
    """Of the grey levels, as the last bit of a division depends on the device."""
    return digests_of({"x": (images * 255).round().to(torch.int16)})


def _save(folder: Path, rows: Sequence[int], images: Tensor) -> None:
    for row, image in zip(rows, images, strict=True):
        np.save(folder / f"{row}.npy", image.contiguous().numpy())


def _loaded(path: Path, shape: Sequence[int]) -> Tensor:
    """A file that holds no image of that shape gives one that no threat allows."""
    try:
        array = np.load(path, mmap_mode="r")
        if array.shape == tuple(shape):
            return torch.from_numpy(np.array(array, np.float32))
    except (OSError, ValueError, EOFError):
        pass
    return torch.full(tuple(shape), torch.nan)
