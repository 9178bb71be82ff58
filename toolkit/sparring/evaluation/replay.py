"""Stored evasions as an attack: a regression test for the model's next version, and a transfer attack on another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples, checksum
from sparring.core.settings import Folders, as_folders
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.originals import Originals, OtherData, StoredEvasions
from sparring.evaluation.result import ReplayCounts
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import Caveat

AT_ONCE = 128
NAMED_ROWS = 100  # In metrics.json,
SPOKEN_ROWS = 5  # and in a warning.


@dataclass(frozen=True)
class _Matches:
    """Pairs of a stored evasion, by its position, and an example that it is an allowed version of, by its place."""

    stored: StoredEvasions
    positions: np.ndarray
    places: np.ndarray


class Replay:
    """The evasions in some folders that belong to these examples, and that the threat allows.

    An evasion belongs to the example with the content that it was made from, wherever that now lies in the data.
    All is matched and checked here, before the model is asked anything.

    Args:
        rows: each example's row in the data.

    Attributes:
        counts: for each folder.
        checksum: of all that will be tried.
    """

    def __init__(
        self,
        folders: Sequence[str | PathLike[str]],
        originals: Originals,
        examples: Examples,
        rows: np.ndarray,
        subject: Subject,
        device: torch.device,
    ) -> None:
        check_replay(originals, subject)
        self._examples = examples
        self._rows = rows
        self._threat = subject.threat
        self._device = device
        self._places_of: dict[int, list[int]] = defaultdict(list)
        for place, digest in enumerate(originals.digests(examples).tolist()):
            self._places_of[digest].append(place)
        self._matches: list[_Matches] = []
        self._reasons: dict[str, str] = {}
        self.checksum = ""
        self.counts = [self._add(Path(folder), originals) for folder in folders]
        del self._places_of

    def __call__(self, state: AttackState) -> None:
        self.offer(state, state.correct)

    def offer(self, state: AttackState, wanted: Tensor) -> None:
        """Try the evasions of the state's examples that are marked as `wanted`."""
        assert state.batch.index is not None
        row_of = np.full(len(self._rows), -1)
        row_of[state.batch.index[wanted].cpu().numpy()] = wanted.nonzero()[:, 0].cpu().numpy()
        for matches in self._matches:
            for some in _chunks(np.flatnonzero(row_of[matches.places] >= 0)):
                rows = torch.from_numpy(row_of[matches.places[some]]).to(wanted.device)
                state.offer(rows, _read(matches.stored, matches.positions[some], state.batch.select(rows)))

    def caveats(self, *, alone: bool) -> list[Caveat]:
        """`alone` if no other attack runs."""
        found = []
        if skipped := [sentence for counts in self.counts for sentence in self._skipped(counts)]:
            found.append(Caveat("replay-skipped", " ".join([*skipped, "Those were not tried."])))
        if alone and not any(counts["tried"] for counts in self.counts):
            message = (
                "No stored evasion could be tried, so the robust figure is only the clean one. Replay the evasions of "
                "these examples, under the threat that they were made for."
            )
            found.append(Caveat("nothing-replayed", message))
        return found

    def _skipped(self, counts: ReplayCounts) -> Iterator[str]:
        among = f"of the {counts['evasions']:,} evasions in {counts['folder']}"
        if counts["other_data"]:
            reason = self._reasons.get(counts["folder"]) or _listed(counts["other_data_rows"], counts["other_data"])
            yield f"{counts['other_data']:,} {among} belong to other data than the examples tested here ({reason})."
        if counts["forbidden"]:
            rows = _listed(counts["forbidden_rows"], counts["forbidden"])
            yield f"{counts['forbidden']:,} {among} are forbidden by this threat model ({rows})."

    def _add(self, folder: Path, originals: Originals) -> ReplayCounts:
        try:
            stored = originals.read(folder)
        except OtherData as error:
            self._reasons[str(folder)] = str(error)
            nothing = np.zeros(len(error.rows), bool)
            return _counts(folder, error.rows, matched=nothing, tried=nothing)
        pairs = [(position, place) for position in range(len(stored.rows)) for place in self._owners(stored, position)]
        positions, places = np.array(pairs, np.int64).reshape(-1, 2).T
        allowed = np.zeros(len(pairs), bool)
        for some in _chunks(np.arange(len(pairs))):
            allowed[some] = self._allowed(stored, positions[some], places[some])
        self._matches.append(_Matches(stored, positions[allowed], places[allowed]))
        every = np.arange(len(stored.rows))
        return _counts(folder, stored.rows, matched=np.isin(every, positions), tried=np.isin(every, positions[allowed]))

    def _owners(self, stored: StoredEvasions, position: int) -> list[int]:
        """Of several examples with that content, the one in its own row; or if the rows have moved, them all."""
        digest = stored.digests[position]
        alike = [] if digest is None else self._places_of.get(digest, [])
        return [place for place in alike if self._rows[place] == stored.rows[position]] or alike

    def _allowed(self, stored: StoredEvasions, positions: np.ndarray, places: np.ndarray) -> np.ndarray:
        before = self._examples.batch(torch.from_numpy(places)).to(self._device)
        inputs = _read(stored, positions, before)
        contents = [part if isinstance(part, Tensor) else ascii(part).encode() for part in inputs.values()]
        self.checksum = checksum([self.checksum.encode(), places.tobytes(), *contents])
        return self._threat.allows(before, replace(before, inputs=before.inputs | inputs)).cpu().numpy()


def replay_of(
    folders: Folders, originals: Originals, examples: Examples, subject: Subject, device: torch.device
) -> Replay | None:
    """For all the examples of `originals`; None if there are no folders."""
    named = as_folders(folders)
    return Replay(named, originals, examples, originals.rows, subject, device) if named else None


def check_replay(originals: Originals | None, subject: Subject) -> None:
    require(
        originals is not None and originals.has_evasions_under(subject),
        "Evasions are replayed under a threat to inputs that can be written down, and this one is to the model's "
        "encoding of them. State such a threat, or replay nothing.",
    )


def _read(stored: StoredEvasions, positions: np.ndarray, before: Batch) -> Inputs:
    return {name: part.to(before.labels.device) for name, part in stored.inputs(positions, before).items()}


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return [values[start : start + AT_ONCE] for start in range(0, len(values), AT_ONCE)]


def _counts(folder: Path, rows: np.ndarray, *, matched: np.ndarray, tried: np.ndarray) -> ReplayCounts:
    other_data = rows[~matched]
    forbidden = rows[matched & ~tried]
    return ReplayCounts(
        folder=str(folder),
        evasions=len(rows),
        tried=int(tried.sum()),
        other_data=len(other_data),
        forbidden=len(forbidden),
        other_data_rows=other_data[:NAMED_ROWS].tolist(),
        forbidden_rows=forbidden[:NAMED_ROWS].tolist(),
    )


def _listed(rows: list[int], count: int) -> str:
    shown = ", ".join(map(str, rows[:SPOKEN_ROWS]))
    return f"row {shown}" if count == 1 else f"rows {shown}{', ...' * (count > SPOKEN_ROWS)}"
