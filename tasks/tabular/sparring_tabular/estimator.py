"""Adversarial training of a table model, as a scikit-learn estimator."""

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.adversary.gradients import autograd_on
from sparring.core.decision import Decision, positive_class
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, stratified_split
from sparring.evaluation.evaluator import AnyAttack
from sparring.evaluation.result import Evaluation
from sparring.evaluation.subject import Subject
from sparring.methods import Method
from sparring.methods.names import name_of
from sparring.runtime.processes import Processes, pick_device
from sparring.runtime.seeds import seeded
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method
from sparring.training.selection import Selection
from sparring_tabular.attacks.networks import network_subject
from sparring_tabular.budget_forms import StatedBudget
from sparring_tabular.data.frames import FrameWriter, as_frame, has_names, numbers_as_trained
from sparring_tabular.data.labels import class_labels, label_numbers, names_of
from sparring_tabular.data.row_amounts import sample_weights
from sparring_tabular.data.training_schema import fitted_schema
from sparring_tabular.measuring.figures import ROWS_AT_ONCE, evaluate_rows, warn
from sparring_tabular.measuring.networks import network_on_frame, row_adapter
from sparring_tabular.models.own import NetworkModel
from sparring_tabular.network.adapter import RowAdapter, Rows, build_network
from sparring_tabular.network.encoding import Encoder
from sparring_tabular.schema import Schema
from sparring_tabular.settings import NETWORKS, TableSettings
from sparring_tabular.threat import COLUMN_LISTS, SEEN, Range, ThreatModel, as_threat

LEAST_VALIDATION = 100  # Fewer rows than this choose an epoch by chance, so the last one is kept and all rows train.
# The parameters that a run's settings also have.
SHARED = (
    "eps", "norm", "steps", "step_size", "epochs", "warmup_epochs", "batch_size", "lr", "model", "hidden", "awp", "swa",
    "rwp", "threshold", "false_positive_rate",
)  # fmt: skip
THREAT_PARTS = (*COLUMN_LISTS, "budgets", "ranges", "category_changes", "relations", "attacked_class")
FURTHER_PARTS = (
    "new_categories",
    "derived",
    "tied",
    "values",
    "decimals",
    "fill_blanks",
    "prices",
    "spend",
    "max_changes",
)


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
            `attacked_class`, `new_categories`, and those from `derived` to `max_changes`, are those of
            `ThreatModel`, and add to it.
        validation_fraction: the share of rows held out to choose the best epoch, if that makes 100 rows or more.
        threshold: with two classes, `predict` gives the positive class when its probability is above this. That class
            is the attacked one; or else the second, unless the first is clearly rarer.
        false_positive_rate: sets the threshold on the held-out rows, and chooses the epoch by recall under attack.

    Attributes:
        history_: a dict of figures for each epoch.
        network_: the torch module, from encoded rows to logits.
        threshold_: the threshold that fitting set, or None for the likeliest class.
        threat_: the `ThreatModel` of training.
    """

    network_: nn.Sequential
    _fitted_attacker: tuple[float, str]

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
        budgets: Mapping[Any, StatedBudget] | None = None,
        ranges: Mapping[Any, Range] | None = None,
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
        threshold: float | None = None,
        false_positive_rate: float | None = None,
        derived: Mapping[Any, str] | None = None,
        tied: Sequence[Sequence[Any]] | None = None,
        values: Mapping[Any, Sequence[float]] | None = None,
        decimals: Mapping[Any, int] | None = None,
        fill_blanks: bool | None = None,
        prices: Mapping[Any, float] | None = None,
        spend: float | None = None,
        max_changes: int | None = None,
    ) -> None:
        self.method = method
        self.eps = eps
        self.norm = norm
        self.steps = steps
        self.step_size = step_size
        self.epochs = epochs
        self.warmup_epochs = warmup_epochs
        self.batch_size = batch_size
        self.lr = lr
        self.model = model
        self.hidden = hidden
        self.class_weight = class_weight
        self.awp = awp
        self.swa = swa
        self.categorical = categorical
        self.threat = threat
        self.immutable = immutable
        self.mutable = mutable
        self.budgets = budgets
        self.ranges = ranges
        self.integers = integers
        self.increase_only = increase_only
        self.decrease_only = decrease_only
        self.category_changes = category_changes
        self.relations = relations
        self.attacked_class = attacked_class
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state
        self.new_categories = new_categories
        self.rwp = rwp
        self.threshold = threshold
        self.false_positive_rate = false_positive_rate
        self.derived = derived
        self.tied = tied
        self.values = values
        self.decimals = decimals
        self.fill_blanks = fill_blanks
        self.prices = prices
        self.spend = spend
        self.max_changes = max_changes

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator pickled before a parameter existed gets that parameter's default."""
        defaults = AdversarialClassifier().get_params()
        super().__setstate__(defaults | state)
        if "network_" in state:
            self.threshold_ = state.get("threshold_")
            if "fill_blanks" not in state:
                self._state_its_threat()

    def _state_its_threat(self) -> None:
        """Before `fill_blanks`, the parameters meant blanks held still, and budgets that keep to the ranges seen."""
        unchanged = self._attacker() == self._fitted_attacker
        seen = {name: SEEN for name, ends in self.threat_.ranges.items() if ends == SEEN}
        self.ranges = (seen | dict(self.ranges or {})) or self.ranges
        self.fill_blanks = False
        if unchanged:
            self._fitted_attacker = self._attacker()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train on rows `X` with labels `y`. Only the ratios of `sample_weight` count, and 0 leaves a row out."""
        frame = as_frame(X)
        classes, numbers = class_labels(y, frame, "AdversarialClassifier")
        row_weights = sample_weights(sample_weight, frame)
        if row_weights is not None:
            counted = row_weights > 0
            frame = frame[counted]
            numbers = numbers[counted]
            row_weights = row_weights[counted]
            if len(lacking := np.delete(classes, numbers)):
                raise UsageError(f"sample_weight is zero in every row of the class {lacking[0]}. Give it some weight.")
        labels = torch.from_numpy(numbers).long()
        names = names_of(classes)
        settings = self._settings()
        method = planned_method(settings, self.method if isinstance(self.method, Method) else None)
        held, kept = self._split(labels, settings)
        if self.threshold is not None or self.false_positive_rate is not None:
            Decision(names).require_two_classes()

        categorical = [self.categorical] if isinstance(self.categorical, str) else self.categorical or ()
        schema, threat = fitted_schema(frame, self._threat(), names, self.eps, warn, rows=kept, categorical=categorical)
        rows = Rows(schema, schema.read(frame, warn), labels, weights=row_weights)
        weights = torch.tensor(compute_class_weight(self.class_weight, classes=classes, y=classes[numbers]))
        processes = Processes(pick_device(self.device))
        with seeded(processes.device, settings.seed, "initial weights"), autograd_on():
            self._set_up(schema, classes, names, threat, positive_class(threat.attacked_among(names), labels))
            adapter = row_adapter(self.network_, schema, threat, names, self.eps).to(processes.device)
            if self.eps > 0 and (held_still := adapter.rules.held_still(self.eps)):
                warn(f"These whole numbers have a budget below 1, and are not attacked: {', '.join(held_still[:12])}.")
            loop = Loop(
                adapter,
                rows.subset(kept) if len(held) else rows,
                settings,
                method=method,
                adversary=planned_adversary(settings),
                processes=processes,
                class_weight=None if self.class_weight is None else weights / weights[labels].mean(),
            )
            self._train(loop, adapter, rows.subset(held) if len(held) else None)
        self.network_.cpu().eval().zero_grad()
        if has_names(X):
            self.feature_names_in_ = np.array(schema.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _settings(self) -> TableSettings:
        require(
            self.model in NETWORKS,
            f"Unknown model {self.model!r}. Choose from: mlp, linear. For trees, see HardenedTrees.",
        )
        return TableSettings(
            data="",
            method=name_of(self.method) if isinstance(self.method, Method) else str(self.method),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            **{name: getattr(self, name) for name in SHARED},
        )

    def _split(self, labels: Tensor, settings: TableSettings) -> tuple[Tensor, Tensor]:
        """The rows that are held out, and those that train."""
        require(
            0 <= self.validation_fraction < 1, f"validation_fraction must be in [0, 1), not {self.validation_fraction}."
        )
        size = min(settings.validation_limit, int(self.validation_fraction * len(labels)))
        if size < LEAST_VALIDATION:
            size = 0
        held, kept = stratified_split(labels, size, settings.seed, spare=True)
        require(
            self.false_positive_rate is None or len(held),
            f"false_positive_rate needs {LEAST_VALIDATION} held-out rows, and validation_fraction gives fewer. "
            "Raise it, or give a threshold.",
        )
        return held, kept

    def _train(self, loop: Loop, adapter: RowAdapter, validation: Examples | None) -> None:
        """Held-out rows choose the epoch, and then the threshold."""
        if validation is None:
            self.history_ = list(loop.epochs())
            adapter.load_state_dict(loop.candidate().state_dict())
            return

        def subject(model: Any) -> Subject:
            return network_subject(model, self.eps, self.norm).decided_by(self.decision_)

        selection = Selection(loop, validation, subject)
        self.history_ = [selection.review(line) for line in loop.epochs()]
        adapter.load_state_dict(selection.best_weights)
        if self.false_positive_rate is not None:
            classifier = subject(adapter).classifier
            decision = classifier.decision_at(self.false_positive_rate, validation, ROWS_AT_ONCE, loop.device)
            self.threshold_ = decision.positive_threshold

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, [rows, classes], in the order of `classes_`."""
        frame = self._matched(X)
        return self._probabilities(self.schema_.read(frame, warn))

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[self.decision_.labels(probabilities)]

    @property
    def decision_(self) -> Decision:
        """How `predict` turns probabilities into a class. `set_params` can move the threshold after fitting."""
        check_is_fitted(self)
        by_rate = self.false_positive_rate is not None and self.threshold is None
        return Decision(self.class_names_, self._positive).at(self.threshold_ if by_rate else self.threshold)

    def table_model(self) -> NetworkModel:
        """What an evaluation needs to know about it."""
        check_is_fitted(self)
        return NetworkModel(self, self.network_, self.schema_, self.class_names_)

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        eps: float | None = None,
        attack: AnyAttack | Sequence[AnyAttack] = "auto",
        cheapest: bool = False,
    ) -> Evaluation:
        """Clean and robust figures, with intervals and warnings. `adversarial` holds what `attack` returns.

        The attacker follows the present parameters, so `set_params` tries another one on the same fitted model.
        """
        frame = self._matched(X)
        threat, budget_eps = self._present_threat()
        eps = budget_eps if eps is None else eps
        check_budget(eps, self.norm, None)
        labels = label_numbers(y, self.class_names_, frame)
        device = pick_device(self.device)
        network = copy.deepcopy(self.network_)
        adapter = row_adapter(network, self.schema_, threat, self.class_names_, budget_eps, frame).to(device)
        writer = FrameWriter(frame, self.schema_, warn, X)
        subject = network_on_frame(adapter, writer, eps, self.norm)
        subject.decided_by(self.decision_.about(threat.attacked_among(self.class_names_)))
        return evaluate_rows(subject, writer, labels, attack, device=device, cheapest=cheapest)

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
                warn(caveat.message)
        return result.robust_accuracy

    def _threat(self) -> ThreatModel:
        return as_threat(self.threat).plus(**{name: getattr(self, name) for name in THREAT_PARTS + FURTHER_PARTS})

    def _present_threat(self) -> tuple[ThreatModel, float]:
        """The threat model after any `set_params`, and the ε at which its budgets hold."""
        if self._attacker() == self._fitted_attacker:
            return self.threat_, self._fitted_eps
        budget_eps = self._fitted_eps if self.eps == self._fitted_attacker[0] else self.eps
        return self._threat().resolved(self.schema_, self.class_names_, budget_eps), budget_eps

    def _attacker(self) -> tuple[float, str]:
        further = [(name, getattr(self, name)) for name in FURTHER_PARTS if getattr(self, name) is not None]
        return self.eps, repr([getattr(self, name) for name in ("threat", *THREAT_PARTS)] + further)

    def _set_up(
        self, schema: Schema, classes: np.ndarray, names: list[str], threat: ThreatModel, positive: int
    ) -> None:
        self.schema_ = schema
        self.classes_ = classes
        self.class_names_ = names
        self.threat_ = threat
        self.n_features_in_ = len(schema.columns)
        self.threshold_ = self.threshold
        self._positive = positive
        self._fitted_eps = self.eps
        self._fitted_attacker = self._attacker()
        self.network_ = build_network(schema.width, self.hidden if self.model == "mlp" else (), len(classes)).eval()

    def _matched(self, X: Any) -> pd.DataFrame:
        frame = self.table_model().matched(as_frame(X), has_names=has_names(X))
        return numbers_as_trained(frame, self.schema_, lambda text: None)

    def _probabilities(self, cells: dict[str, Tensor]) -> np.ndarray:
        """In float64, so that a row's result does not depend on the rows beside it."""
        encode = Encoder(self.schema_)
        network = copy.deepcopy(self.network_).double()
        with torch.no_grad():
            parts = zip(cells["numbers"].split(ROWS_AT_ONCE), cells["codes"].split(ROWS_AT_ONCE), strict=True)
            return torch.cat([network(encode(*part).double()).softmax(1) for part in parts]).numpy()
