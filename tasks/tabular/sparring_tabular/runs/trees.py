"""Tables as a task, with a tree ensemble as the model."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor, nn

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.examples import checksum
from sparring.core.settings import flag_of
from sparring.evaluation.subject import Subject
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.storage.decision import load_decision
from sparring.storage.writing import damaged, write_json
from sparring_tabular.attacks.cell_search import search
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.hardened_trees import HardenedTrees
from sparring_tabular.models.base import Boosting, TreeModel
from sparring_tabular.models.foreign import ForeignModel, FrameClassifier
from sparring_tabular.models.libraries import TREE_LIBRARIES, tree_library
from sparring_tabular.runs.splits import TableRun, as_written, cells_to_predict, read_card
from sparring_tabular.settings import TableSettings
from sparring_tabular.trees.columns import NativeColumns
from sparring_tabular.trees.hardening import METHODS, Hardening
from sparring_tabular.trees.subject import foreign_subject

FOR_NETWORKS = ("method_options", "clean_weight", "awp", "rwp", "swa", "guard", "minutes", "move_one_hot", "compile")


class TreeTask(TableRun):
    encoded = has_epochs = False

    def __init__(self, settings: TableSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        require(model is None, "Trees are named by --model. For an ensemble of your own, use HardenedTrees.")
        require(settings.method in METHODS, f"Trees train with --method {', '.join(METHODS)}; not {settings.method}.")
        for name in (name for name in FOR_NETWORKS if getattr(settings, name)):
            raise UsageError(f"{flag_of(name)} is for networks, and {settings.model} is a tree ensemble. Drop it.")
        require(settings.attack == "auto", f"Trees have no gradients, so drop --attack {settings.attack}.")
        self.library = tree_library(settings.model)
        boosting = Boosting(settings.trees, settings.depth, settings.shrinkage, settings.seed % 2**31)
        self.trees = (self.library.new(boosting) if saved is None else _opened(saved)).served
        super().__init__(settings, saved=saved)
        self.rules, self.columns = RowRules(self.schema, self.threat_model, self.budget_eps), NativeColumns(self.schema)
        self.fitted, self._subjects = saved is not None, dict[tuple[float, str], Subject]()
        most = self.library.most_categories
        require(
            most is None or self.rules.cells.sizes.max(initial=0) <= most,
            f"{settings.model} takes at most {most} categories in a column. Choose another --model.",
        )

    def _classifier(self, batch: Batch) -> FrameClassifier:
        classifier = FrameClassifier(ForeignModel(self.trees, self.columns.of(batch.select(slice(1)))), self.columns.of)
        classifier.classes = self.classes
        return classifier

    def _threat(self) -> RowThreat:
        attacked = self.threat_model.attacked_among(self.classes)
        return RowThreat(rules=self.rules, attacked=attacked, eps=self.settings.eps, norm=self.settings.norm)

    def fit(self) -> None:
        batch = self.train.batch(torch.arange(len(self.train)))
        labels = batch.labels.numpy()

        def fit(model: Any, inputs: Any, order: Any, shares: np.ndarray | None) -> Any:
            weights = np.ones(len(inputs)) if self.class_weight is None else self.class_weight.numpy()[labels[order]]
            return model.fit(inputs, labels[order], sample_weight=weights * (1 if shares is None else shares))

        self.trees = fit(clone(self.trees), self.columns.of(batch), slice(None), None)
        if self.settings.method != "standard":
            random = np.random.default_rng(self.settings.seed)
            self.trees = Hardening(self._classifier(batch), self._threat(), batch, fit, random).run(
                self.settings.method
            )[0]
        self.fitted = True

    def subject(self, adapter: Any = None) -> Subject:
        settings, test = self.settings, next(iter(self.tests.values()))
        if not self.fitted:  # Enough to plan with.
            unfitted = FrameClassifier(None, self.columns.of)  # type: ignore[arg-type]
            return Subject(classifier=unfitted, threat=self._threat(), attacks={"auto": search})
        if (key := (settings.eps, settings.norm)) not in self._subjects:
            batch = test.batch(torch.arange(len(test)))
            self._subjects[key] = foreign_subject(self._classifier(batch), self.rules, batch, *key)
        return self._subjects[key].deciding(self.classes, self.positive, self.threshold)

    def to(self, device: torch.device) -> None:
        """Trees run on the CPU."""

    def weights(self) -> dict[str, Tensor]:
        return {}

    def use(self, weights: dict[str, Tensor]) -> str:
        """A run has one ensemble, which is known by what it predicts."""
        test = next(iter(self.tests.values()))
        return checksum([self.subject().classifier.scores(test.batch(torch.arange(len(test))))])

    def save(self, folder: Path) -> None:
        settings = self.settings
        path = folder / self.library.file_name
        self.library(self.trees).save(path)
        parameters = {name: getattr(settings, name) for name in ("method", "eps", "norm", "false_positive_rate")}
        own = {"library": settings.model, "crc32": checksum([path.read_bytes()]), "parameters": parameters}
        write_json(folder / "model.json", self.card() | own)

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        _opened(folder)

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> HardenedTrees:
        card, trees = read_card(folder), _opened(folder).served
        loaded = HardenedTrees(trees, threat=card["threat"], **card["parameters"])
        loaded.estimator_, loaded.classes_, loaded.threshold_ = (
            trees,
            as_written(card["classes"]),
            load_decision(folder)[0],
        )
        loaded._schema, loaded._threat, loaded._columns = card["schema"], card["threat"], NativeColumns(card["schema"])
        loaded._budget_eps, loaded._positive = card["budget_eps"], card["positive"]
        return loaded

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> pd.DataFrame:
        card, cells = read_card(folder), cells_to_predict(folder, source, layout)
        frame = NativeColumns(card["schema"]).of(Batch(cells, torch.empty(0)))
        return prediction_table(ForeignModel(_opened(folder), frame)(frame), card["classes"], *load_decision(folder))


def _opened(folder: Path) -> TreeModel:
    card = read_card(folder)
    if card.get("library") not in TREE_LIBRARIES:
        raise damaged(folder / "model.json", "it names no library of trees")
    library = tree_library(card["library"])
    path = folder / library.file_name
    require(path.is_file(), f"{path} is missing.")
    if checksum([path.read_bytes()]) != card.get("crc32"):
        raise damaged(path, "its checksum does not match")
    return library.open(path)
