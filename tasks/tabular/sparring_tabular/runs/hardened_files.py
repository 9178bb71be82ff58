"""The files of a hardened table model. None is a pickle."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from sparring.core.errors import require
from sparring.core.examples import checksum
from sparring.core.optional import optional
from sparring.files.models import is_named_as_pickle, open_skops
from sparring.runs.parts.models import OwnModel
from sparring.runs.provenance import checksum_of_files
from sparring.storage.writing import damaged
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.libraries import model_of, tree_libraries
from sparring_tabular.models.loading import open_model
from sparring_tabular.refitting.casing import Casing, Core, cores_of
from sparring_tabular.runs.cards import CARD, read_entries
from sparring_tabular.settings import CORES_FILE, UBJSON_FILE

WHOLE = "model.skops"
Form = Literal["library", "whole", "cores"]


@dataclass(frozen=True)
class Source:
    """How the user's model came, and so how its like is saved.

    Attributes:
        form: "library" for a library's own file; "whole" for an object that a skops file can hold; "cores" for one
            with code of its own, of which only the new last step is saved.
        name: of its file.
        crc32: of that file. Empty where there was none.
    """

    form: Form
    name: str
    crc32: str

    @classmethod
    def of(cls, served: Any, path: Path | None) -> Self:
        """`path` is that of its file, or of its run."""
        if path is None:
            return cls("whole" if _skops_holds(served) else "cores", "", "")
        if path.is_dir():
            return cls(**asdict(SavedFiles.read(path if (path / CARD).is_file() else path / "model").source))
        if not is_named_as_pickle(path) and path.suffix.lower() != ".skops":
            return cls("library", path.name, checksum_of_files(path))
        return cls("whole" if _skops_holds(served) else "cores", path.name, checksum_of_files(path))


@dataclass(frozen=True)
class SavedFiles:
    """A saved model's files, with the checksum of each. The first is the one that is opened."""

    source: Source
    checksums: dict[str, str]

    @classmethod
    def write(cls, served: Any, source: Source, folder: Path, *, is_original: bool) -> Self:
        """A booster is also in its library's own file, however it came."""
        names = []
        if source.form == "whole":
            _dump(served, folder / WHOLE)
            names.append(WHOLE)
        elif source.form == "cores" and not is_original:
            _dump([list(core) for core in cores_of(served)], folder / CORES_FILE)
            names.append(CORES_FILE)
        model = model_of(served)
        if isinstance(model, TreeModel) and model.file_name != WHOLE and source.form != "cores":
            is_ubjson = model.file_name == "xgboost.json" and Path(source.name).suffix.lower() not in (".json", ".txt")
            for name in [model.file_name, *[UBJSON_FILE] * (is_ubjson and source.form == "library")]:
                model.save(folder / name)
                names.append(name)
        return cls(source, {name: checksum([(folder / name).read_bytes()]) for name in names})

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Each file is checked."""
        stored = read_entries(folder, "saved")["saved"]
        try:
            saved = cls(Source(**stored["source"]), dict(stored["checksums"]))
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(folder / CARD, error) from error
        known = {WHOLE, CORES_FILE, UBJSON_FILE, *(library.file_name for library in tree_libraries().values())}
        for name, expected in saved.checksums.items():
            if name not in known:
                raise damaged(folder / CARD, f"{name} is no model file")
            require((folder / name).is_file(), f"{folder / name} is missing.")
            if checksum([(folder / name).read_bytes()]) != expected:
                raise damaged(folder / name, "its checksum does not match")
        return saved

    @property
    def first(self) -> str:
        return next(iter(self.checksums))

    def open(self, folder: Path, own: OwnModel) -> Any:
        """`own` is the user's model or its path, which they have just given. Only one with code of its own needs it."""
        if self.source.form == "whole":
            return open_skops(folder / WHOLE)
        if self.source.form == "library":
            library = next(each for each in tree_libraries().values() if each.file_name == self.first)
            return library.open(folder / self.first).served
        original = self._original(folder, own)
        if not self.checksums:
            return original
        return Casing(original).around([Core(*parts) for parts in open_skops(folder / CORES_FILE)])

    def _original(self, folder: Path, own: OwnModel) -> Any:
        name = self.source.name or "MODEL"
        require(
            own is not None,
            f"The model in {folder.parent} has code of its own, which a run never holds. Give the original again to "
            f"predict, evaluate or export, as --model {name}; or to sparring.load, as model=. To audit the result, "
            "export it, and audit the exported model.joblib.",
        )
        if not isinstance(own, str | Path):
            return own
        require(
            not Path(own).is_file() or self.source.crc32 in ("", checksum_of_files(Path(own))),
            f"{own} is not the file that {folder.parent} hardened. Give {name} as it was then.",
        )
        return open_model(str(own)).served


def _dump(value: object, path: Path) -> None:
    optional("skops.io", "Saving this model without a pickle").dump(value, path)


def _skops_holds(served: Any) -> bool:
    """Whether a skops file of it opens again, which it does only if all its parts are of the usual libraries."""
    optional("skops", "Saving this model without a pickle")
    with tempfile.TemporaryDirectory() as folder:
        try:
            _dump(served, Path(folder, WHOLE))
            open_skops(Path(folder, WHOLE))
        except OSError:
            raise
        except Exception:  # A part that skops cannot write may raise anything.
            return False
    return True
