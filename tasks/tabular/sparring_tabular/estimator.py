"""Adversarial training of a table model, as a scikit-learn estimator."""

import copy
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sparring.adversary import PGD
from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.adversary.gradients import autograd_on
from sparring.core.errors import require
from sparring.core.examples import stratified_split
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.result import Evaluation, summarise
from sparring.evaluation.state import AttackState
from sparring.files.labels import label_names
from sparring.methods import Method
from sparring.methods.names import name_of
from sparring.runtime.processes import Processes, pick_device
from sparring.runtime.seeds import seeded
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method
from sparring.training.selection import Selection
from sparring_tabular.adapter import RowAdapter, Rows, build_network
from sparring_tabular.caveats import threat_caveats
from sparring_tabular.frames import single_precision, with_cells
from sparring_tabular.rules import Encoder, Rules
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import COLUMN_LISTS, ThreatModel

LEAST_VALIDATION = 100  # Fewer rows than this choose an epoch by chance, so the last one is kept and all rows train.
ROWS_AT_ONCE = 2048
# The parameters that a run's settings also have.
SHARED = (
    "eps", "norm", "steps", "step_size", "epochs", "warmup_epochs", "batch_size", "lr", "model", "hidden", "awp", "swa",
    "rwp",
)  # fmt: skip
THREAT_PARTS = (*COLUMN_LISTS, "budgets", "ranges", "category_changes", "relations", "attacked_class", "new_categories")


class AdversarialClassifier(ClassifierMixin, BaseEstimator):
    """An MLP or a linear model, trained against an attacker who edits rows within a threat model.

    It takes DataFrames with mixed types and missing cells, and matches their columns by name; or arrays of numbers.

    Args:
        method: a `sparring.Method`, or the name of one.
        eps: the attacker's budget, in standard deviations of each column.
        step_size: of the training attack; by default 2.5·eps / steps.
        warmup_epochs: clean epochs among `epochs`; by default a fifth.
        class_weight: None, "balanced", or a weight for each label.
        categorical: columns to read as categories, though they hold numbers or look like identifiers.
        threat: a `ThreatModel`, or the path of a TOML file with one. The arguments from `immutable` to
            `attacked_class`, and `new_categories`, are those of `ThreatModel`, and add to it.
        validation_fraction: the share of rows held out to choose the best epoch, if that makes 100 rows or more.

    Attributes:
        history_: a dict of figures for each epoch.
        network_: the torch module, from encoded rows to logits.
        threat_: the `ThreatModel` of training.
    """

    def __init__(
        self,
        method: Method | str = "a3t",
        *,
        eps: float = 0.2,
        norm: Norm = "linf",
        steps: int = 5,
        step_size: float | None = None,
        epochs: int = 20,
        warmup_epochs: int | None = None,
        batch_size: int = 128,
        lr: float = 0.001,
        model: Literal["mlp", "linear"] = "mlp",
        hidden: Sequence[int] = (256, 128),
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        awp: float = 0.0,
        swa: float = 0.0,
        categorical: Sequence[Any] | None = None,
        threat: ThreatModel | str | PathLike[str] | None = None,
        immutable: Sequence[Any] | None = None,
        mutable: Sequence[Any] | None = None,
        budgets: Mapping[Any, float] | None = None,
        ranges: Mapping[Any, Sequence[float | None]] | None = None,
        integers: Sequence[Any] | None = None,
        increase_only: Sequence[Any] | None = None,
        decrease_only: Sequence[Any] | None = None,
        category_changes: int | None = None,
        relations: Sequence[str] | None = None,
        attacked_class: Any = None,
        validation_fraction: float = 0.1,
        device: Literal["auto", "cpu", "cuda"] = "cpu",
        random_state: int | np.random.RandomState | None = None,
        new_categories: bool | None = None,
        rwp: float = 0.0,
    ) -> None:
        self.method, self.eps, self.norm, self.steps, self.step_size = method, eps, norm, steps, step_size
        self.epochs, self.warmup_epochs, self.batch_size, self.lr = epochs, warmup_epochs, batch_size, lr
        self.model, self.hidden, self.class_weight, self.awp, self.swa = model, hidden, class_weight, awp, swa
        self.categorical, self.threat, self.immutable, self.mutable = categorical, threat, immutable, mutable
        self.budgets, self.ranges, self.integers = budgets, ranges, integers
        self.increase_only, self.decrease_only, self.category_changes = increase_only, decrease_only, category_changes
        self.relations, self.attacked_class, self.new_categories = relations, attacked_class, new_categories
        self.rwp = rwp
        self.validation_fraction, self.device, self.random_state = validation_fraction, device, random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator pickled before a parameter existed gets that parameter's default."""
        defaults = AdversarialClassifier().get_params()
        super().__setstate__(defaults | state)
        if "_fitted_attacker" in state and "new_categories" not in state:
            self._fitted_attacker = state["_fitted_attacker"][0], _completed(state["_fitted_attacker"][1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train on rows `X` with labels `y`."""
        frame, own = _frame(X), self.method if isinstance(self.method, Method) else None
        require(y is not None, "AdversarialClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        require(not pd.isna(y).any(), "y contains NaN. Leave out the rows that have no label.")
        y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        require(len(classes) > 1, f"y has one class only, {classes[0]!r}. A classifier needs two or more.")
        require(
            0 <= self.validation_fraction < 1, f"validation_fraction must be in [0, 1), not {self.validation_fraction}."
        )
        settings = TableSettings(
            data="",
            method=str(self.method) if own is None else name_of(own),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            **{name: getattr(self, name) for name in SHARED},
        )
        method, labels = planned_method(settings, own), torch.from_numpy(numbers).long()
        size = min(settings.validation_limit, int(self.validation_fraction * len(labels)))
        held, kept = stratified_split(labels, size if size >= LEAST_VALIDATION else 0, settings.seed, spare=True)

        categorical = [self.categorical] if isinstance(self.categorical, str) else self.categorical or ()
        schema, names = (
            Schema.fit(frame, _warn, rows=kept, categorical=categorical),
            list(label_names(pd.Series(classes))),
        )
        threat = self._threat().resolved(schema, names, self.eps)
        attacked = None if threat.attacked_class is None else names.index(threat.attacked_class)
        rows, processes = Rows(schema, schema.read(frame, _warn), labels), Processes(pick_device(self.device))
        with seeded(processes.device, settings.seed, "initial weights"), autograd_on():
            self._set_up(schema, classes, names, threat, positive_class(labels, attacked))
            adapter = RowAdapter(self.network_, Rules(schema, threat, self.eps), threat, names).to(processes.device)
            if self.eps > 0 and (held_still := adapter.held_still(schema, self.eps)):
                _warn(f"These whole numbers have a budget below 1, and are not attacked: {', '.join(held_still[:12])}.")
            weights = torch.tensor(compute_class_weight(self.class_weight, classes=classes, y=y))
            loop = Loop(
                adapter,
                rows.subset(kept) if len(held) else rows,
                settings,
                method=method,
                adversary=planned_adversary(settings),
                processes=processes,
                class_weight=None if self.class_weight is None else weights / weights[labels].mean(),
            )
            selection = Selection(loop, rows.subset(held)) if len(held) else None
            self.history_ = [selection.review(line) if selection else line for line in loop.epochs()]
            adapter.load_state_dict(selection.best_weights if selection else loop.candidate().state_dict())
        self.network_.cpu().eval().zero_grad()
        self.__dict__.pop("feature_names_in_", None)
        if _has_names(X):
            self.feature_names_in_ = np.array(schema.columns, dtype=object)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, [rows, classes], in the order of `classes_`."""
        frame = self._matched(X)
        return self._probabilities(self.schema_.read(frame, _warn))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def evaluate(self, X: Any, y: Any, *, eps: float | None = None, attack: str | PGD = "auto") -> Evaluation:
        """Clean and robust figures, with intervals and warnings. `adversarial` holds what `attack` returns.

        The attacker follows the present parameters, so `set_params` tries another one on the same fitted model.
        """
        frame, schema = self._matched(X), self.schema_
        threat, budget_eps = self._present_threat()
        positive = self._positive if threat.attacked_class is None else self.class_names_.index(threat.attacked_class)
        eps = budget_eps if eps is None else eps
        check_budget(eps, self.norm, None)
        names = label_names(pd.Series(column_or_1d(y)))
        check_consistent_length(frame, names)
        labels = torch.tensor(pd.Index(self.class_names_).get_indexer(names))
        require(labels.min() >= 0, f"y holds {names[int(labels.argmin())]!r}, which is not among {self.class_names_}.")

        processes = Processes(pick_device(self.device))
        rules = Rules(schema, threat, budget_eps, single_precision(frame, schema))
        adapter = RowAdapter(copy.deepcopy(self.network_), rules, threat, self.class_names_).to(processes.device)
        cells, decoded = schema.read(frame, _warn), []

        def keep(state: AttackState) -> None:
            decoded.append(adapter.decoded(state.batch, state.delta, eps))

        evaluator = Evaluator(attacks=[attack], eps=eps, norm=self.norm, ranking=True, keep=keep)
        examples = Rows(schema, cells, labels)
        verdicts = evaluator.examples(adapter, examples, processes, ROWS_AT_ONCE)
        result = summarise(verdicts, evaluator, names=self.class_names_, positive=positive)
        result.warnings.extend(threat_caveats(adapter, schema, eps, examples, verdicts.robust))
        if threat.move_one_hot:
            return result
        rows = with_cells(frame, schema, cells, *(torch.cat(parts) for parts in zip(*decoded, strict=True)))
        return replace(
            result, adversarial=rows.set_axis(X.columns, axis=1) if isinstance(X, pd.DataFrame) else rows.to_numpy()
        )

    def attack(self, X: Any, y: Any, *, eps: float | None = None) -> Any:
        """The worst valid version of each row that the attack finds, with the index and columns of `X`.

        A column keeps its dtype, unless that cannot hold what the attacker wrote.
        """
        check_is_fitted(self)
        threat, _ = self._present_threat()
        require(not threat.move_one_hot, "With move_one_hot the attack's results are not rows. Use `evaluate`.")
        return self.evaluate(X, y, eps=eps).adversarial

    def robust_score(self, X: Any, y: Any, *, eps: float | None = None) -> float:
        """The accuracy under attack: an upper bound. Doubts about the model are raised as warnings."""
        result = self.evaluate(X, y, eps=eps)
        for caveat in result.warnings:
            if caveat.code != "few-examples":
                _warn(caveat.message)
        return result.robust_accuracy

    def _threat(self) -> ThreatModel:
        base = self.threat if isinstance(self.threat, ThreatModel | None) else ThreatModel.read(self.threat)
        return (base or ThreatModel()).plus(**{name: getattr(self, name) for name in THREAT_PARTS})

    def _present_threat(self) -> tuple[ThreatModel, float]:
        """The threat model after any `set_params`, and the ε at which its budgets hold."""
        if self._attacker() == self._fitted_attacker:
            return self.threat_, self._fitted_eps
        budget_eps = self._fitted_eps if self.eps == self._fitted_attacker[0] else self.eps
        return self._threat().resolved(self.schema_, self.class_names_, budget_eps), budget_eps

    def _attacker(self) -> tuple[float, str]:
        return self.eps, repr([getattr(self, name) for name in ("threat", *THREAT_PARTS)])

    def _set_up(
        self, schema: Schema, classes: np.ndarray, names: list[str], threat: ThreatModel, positive: int
    ) -> None:
        self.schema_, self.classes_, self.class_names_, self.threat_ = schema, classes, names, threat
        self.n_features_in_, self._fitted_eps, self._positive = len(schema.columns), self.eps, positive
        self._fitted_attacker = self._attacker()
        self.network_ = build_network(schema.width, self.hidden if self.model == "mlp" else (), len(classes)).eval()

    def _matched(self, X: Any) -> pd.DataFrame:
        """By name if both tables have names, and otherwise by position."""
        check_is_fitted(self)
        frame = _frame(X)
        if _has_names(X) and hasattr(self, "feature_names_in_"):
            return frame
        require(
            frame.shape[1] == self.n_features_in_,
            f"X has {frame.shape[1]} features, but AdversarialClassifier is expecting {self.n_features_in_} "
            "features as input.",
        )
        return frame.set_axis(self.schema_.columns, axis=1)

    def _probabilities(self, cells: dict[str, Tensor]) -> np.ndarray:
        """In float64, so that a row's result does not depend on the rows beside it."""
        encode, network = Encoder(self.schema_), copy.deepcopy(self.network_).double()
        with torch.no_grad():
            parts = zip(cells["numbers"].split(ROWS_AT_ONCE), cells["codes"].split(ROWS_AT_ONCE), strict=True)
            return torch.cat([network(encode(*part).double()).softmax(1) for part in parts]).numpy()


def _completed(attacker: str) -> str:
    """The text by which a fitted estimator knows its attacker, from a pickle that has no `new_categories`."""
    return re.sub(r"(move_one_hot=\w+)\)", r"\1, new_categories=False)", attacker).removesuffix("]") + ", None]"


def _has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _frame(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(check_array(X, dtype="numeric", ensure_all_finite="allow-nan"))
    require(len(X) > 0, "X has no rows.")
    frame = X.rename(columns=str)
    require(
        frame.columns.is_unique, f"X has two columns named {frame.columns[frame.columns.duplicated()][:1].tolist()}."
    )
    return frame


def _warn(text: str) -> None:
    warnings.warn(text, UserWarning, stacklevel=4)


def positive_class(labels: Tensor, attacked: int | None) -> int:
    """The class whose recall matters: the attacked one, or else the second, unless the first is clearly rarer."""
    return int((labels == 0).float().mean() >= 0.45) if attacked is None else attacked


def balanced_weights(labels: Tensor, classes: int) -> Tensor:
    return len(labels) / (classes * labels.bincount(minlength=classes).clamp(min=1))
