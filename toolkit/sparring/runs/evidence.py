"""An evaluation's evidence on its way into a run folder, where it always belongs to the figures at the top."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd
from torch import Tensor

from sparring.evaluation.journal import Journal
from sparring.evaluation.originals import Evasions, Originals
from sparring.files.predictions import csv_content
from sparring.runs.figures import Question
from sparring.storage.evidence_files import EARLIER, EXAMPLES, UNFINISHED, read_examples, seal_evidence
from sparring.storage.writing import write_bytes


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the final attack did to each example of the first test set.

    Attributes:
        table: as `Evaluation.evidence` has it.
        places: of its examples, in the whole test set.
        originals: None for a task that has none, whose rows are then those places.
        journal: holds the evasions, if the attack makes any that can be written down.
    """

    table: pd.DataFrame
    places: Tensor
    originals: Originals | None
    journal: Journal | None

    def evasions(self) -> Iterator[Evasions]:
        """A batch at a time, so that they need not fit in memory."""
        for part in self.journal or ():
            assert part.evasions is not None
            yield Evasions(self.places[part.index[part.broken]], part.evasions)

    def staged(self, folder: Path, verdicts_of: Path | None = None) -> Path:
        """Write the files to a place of their own in the run folder, and return that.

        Args:
            verdicts_of: the folder of an earlier evaluation of these examples, whose figures stand.
        """
        stage = folder / UNFINISHED / "evidence"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        if self.originals is not None and self.journal is not None:
            self.originals.write(stage, self.evasions())
        table = self._with_rows()
        if verdicts_of is not None:
            earlier = read_examples(verdicts_of)
            table = table.assign(queries=earlier["queries"].to_numpy(), verdict=earlier["verdict"].to_numpy())
        write_bytes(stage / EXAMPLES, csv_content(table))
        seal_evidence(stage)
        return stage

    @property
    def has_further_columns(self) -> bool:
        return self.table.columns[-1] != "verdict"

    def _with_rows(self) -> pd.DataFrame:
        places = self.places.numpy()
        if self.originals is None:
            return self.table.assign(row=places)
        table = self.table.assign(row=self.originals.rows[places])
        if self.originals.files is not None:
            table.insert(1, "file", self.originals.files[places])
        return table

    def first_evasions(self, count: int) -> Evasions:
        """Up to so many, from the first batches."""
        found: list[Evasions] = []
        for batch in self.evasions():
            wanted = slice(count - sum(len(each.places) for each in found))
            found.append(Evasions(batch.places[wanted], {name: part[wanted] for name, part in batch.inputs.items()}))
            if sum(len(each.places) for each in found) == count:
                break
        return Evasions.joined(found)


def earlier_folder(question: Question) -> str:
    """Within a run, where the evidence for a question lies while the figures at the top answer another."""
    stated = asdict(question) | {"eps": float(question.eps)}
    return f"{EARLIER}/{hashlib.blake2b(json.dumps(stated, sort_keys=True).encode(), digest_size=4).hexdigest()}"
