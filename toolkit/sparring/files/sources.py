"""Where a named data set comes from: a local copy under `SPARRING_DATA`, or else its public home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require


def local_copy(*parts: str) -> Path | None:
    if not (root := os.environ.get("SPARRING_DATA")):
        return None
    folder = Path(root).expanduser()
    require(folder.is_dir(), f"SPARRING_DATA is {root!r}, which is not a folder. Correct it or unset it.")
    return path if (path := folder.joinpath(*parts)).exists() else None


@contextmanager
def downloading(name: str, home: str, layout: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each client has its own exceptions for a missing network.
        raise UsageError(
            f"There is no local copy of {name}, and it could not be downloaded from {home} ({first_line(error)}). "
            f"Check the network, or set SPARRING_DATA to a folder that holds {layout}."
        ) from error


def hub_split(repository: str, config: str | None, split: str, folder: str, *, alone: bool = False) -> Any:
    """One split of a Hugging Face data set as an Arrow table. A local copy is the hub's Parquet files, in `folder`.

    `alone` downloads this split's files and no other's, for a data set with a large split that is not used.
    """
    if (copy := local_copy(folder)) is None:
        import datasets

        with downloading(folder, f"the Hugging Face Hub ({repository})", f"{folder}/{split}-*.parquet"):
            only = {"data_files": {split: f"{config}/{split}-*"}, "verification_mode": "no_checks"} if alone else {}
            return datasets.load_dataset(repository, config, split=split, **only).with_format("arrow")[:]
    import pyarrow as pa
    import pyarrow.parquet

    # By file name, since `load_dataset(folder)` would merge MNLI's two validation sets.
    home = copy / config if config and (copy / config).is_dir() else copy
    files = sorted(home.rglob(f"{split}-*.parquet"))
    require(files, f"{copy} has no {split}-*.parquet. Add the files of {repository}, or remove the folder.")
    try:
        return pa.concat_tables([pyarrow.parquet.read_table(file) for file in files])
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"A {split} file in {home} is damaged ({first_line(error)}). Fetch it again.") from error
