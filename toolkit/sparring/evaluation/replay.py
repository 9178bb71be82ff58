"""Stored evasions as an attack: a regression test for the model's next version, and a transfer attack on another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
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
from sparring.storage.evidence_files import EXAMPLES, RECEIPT, evidence_folders, has_evasions, read_examples
from sparring.storage.ownership import unchanged_files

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
        counts: for each folder; then for each of a run's earlier evaluations that has any evasion to try.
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
        named = [Path(folder) for folder in folders]
        self._named = [self._add(folder, originals) for folder in named]
        earlier = [each for folder in named for each in evidence_folders(folder) if each not in named]
        further = [self._add(folder, originals) for folder in earlier if has_evasions(folder)]
        self.counts = [*self._named, *(counts for counts in further if counts["tried"])]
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
        if skipped := [sentence for counts in self._named for sentence in self._skipped(counts)]:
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
        pairs = sorted(self._pairs(stored, _rows_that_withstood(folder)))
        positions, places = np.array(pairs, np.int64).reshape(-1, 2).T
        allowed = np.zeros(len(pairs), bool)
        for some in _chunks(np.arange(len(pairs))):
            allowed[some] = self._allowed(stored, positions[some], places[some])
        self._matches.append(_Matches(stored, positions[allowed], places[allowed]))
        every = np.arange(len(stored.rows))
        return _counts(folder, stored.rows, matched=np.isin(every, positions), tried=np.isin(every, positions[allowed]))

    def _pairs(self, stored: StoredEvasions, withstood: set[int]) -> Iterator[tuple[int, int]]:
        """The positions of evasions, each with the place of an example that has its original's content.

        Copies of one example share its evasions out, so that each copy gets one, and each evasion is tried. Only a
        copy that `withstood` the stored attack, among rows that have not moved, gets none: that repeats the figure.
        """
        positions_of: dict[int, list[int]] = defaultdict(list)
        for position, digest in enumerate(stored.digests):
            if digest is not None and digest in self._places_of:
                positions_of[digest].append(position)
        for digest, positions in positions_of.items():
            place_of = {int(self._rows[place]): place for place in self._places_of[digest]}
            own_rows = stored.rows[positions].tolist()
            if place_of.keys() >= {*own_rows}:
                yield from zip(positions, (place_of[row] for row in own_rows), strict=True)
                without_one = place_of.keys() - {*own_rows}
                yield from zip(cycle(positions), (place_of[row] for row in sorted(without_one) if row not in withstood))
            elif len(positions) < len(place_of):
                yield from zip(cycle(positions), place_of.values())
            else:
                yield from zip(positions, cycle(place_of.values()))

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


def _rows_that_withstood(folder: Path) -> set[int]:
    """Those that the folder's attack neither broke nor proved, unless the user has removed or edited their table."""
    if EXAMPLES not in unchanged_files(folder, RECEIPT):
        return set()
    examples = read_examples(folder)
    return set(examples["row"][examples["verdict"] == "unknown"].tolist())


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
