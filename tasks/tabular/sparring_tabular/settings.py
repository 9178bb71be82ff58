"""The flags of `sparring train tabular`."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

from sparring.core.defaults import DefaultAmount, DefaultCount
from sparring.core.errors import require
from sparring.core.settings import Amount, Settings
from sparring.files.layout import FileLayout
from sparring_tabular.tree_libraries import READ_LIBRARIES, TREE_LIBRARIES

NETWORKS = ("mlp", "linear")
TREES = tuple(TREE_LIBRARIES)
UBJSON_FILE = "xgboost.ubj"
CORES_FILE = "cores.skops"  # The new last step of a model that has code of its own.


@dataclass(frozen=True, kw_only=True)
class TableSettings(FileLayout, Settings):
    """Train a classifier of table rows against an attacker who edits them. By default numeric columns move, within
    the range seen in training; whole numbers stay whole, and categories stay as they are."""

    data: str
    """adult, fraud, breast-cancer, or a CSV, TSV, Parquet or xlsx file."""
    model: str = "mlp"
    """mlp or linear; or the tree ensembles xgboost, lightgbm or hist-gradient-boosting."""
    eps: Amount = 0.2
    """The attacker's budget, in standard deviations of each column."""
    steps: int = 5
    epochs: int = 20
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "adam"
    lr: float = 0.001

    hidden: tuple[int, ...] = (256, 128)
    """Units in each hidden layer of the MLP."""
    trees: int = DefaultCount(200)
    """A tree ensemble's rounds of boosting. Unless this flag or the next two are given, harden keeps the model's."""
    depth: int = DefaultCount(6)
    """The greatest depth of its trees."""
    shrinkage: float = DefaultAmount(0.1)
    """Its learning rate."""
    hyperparameters: tuple[str, ...] = ()
    """Those of the model's last step that differ from its own, or that its file does not keep, by the library's names,
    as NAME=VALUE: subsample=0.8."""
    class_weight: Literal["none", "balanced"] = "none"
    """balanced weights each class's loss by the inverse of its frequency."""
    label: str | None = None
    """The column of labels. None means the one named label, labels, target, class or y, or else the last."""
    ignore: tuple[str, ...] = ()
    """Columns that the model must not see."""
    weight_column: str | None = None
    """A column with each row's weight in training. It is never a feature, and the figures count every row once."""
    value_column: str | None = None
    """A column with each row's money, to give the figures in money too. It may or may not be a feature."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories, though they look like numbers or identifiers."""

    threat: str | None = None
    """A TOML file with the threat model; see docs/threat-models.md. The flags below add to it."""
    immutable: tuple[str, ...] = ()
    """Columns that the attacker cannot change."""
    mutable: tuple[str, ...] = ()
    """The only columns that the attacker can change. None given means all."""
    budgets: tuple[str, ...] = ()
    """Budgets in a column's own units, in place of --eps, as COLUMN=AMOUNT: amount=50; amount=10% of the cell; or
    hours=-2:10 for down and up. They hold at the final attack's eps, and scale with any other. Here, and for the
    flags around it, a pattern such as "V*" stands for columns."""
    prices: tuple[str, ...] = ()
    """What it costs to move a number by one unit, or to change a category, as COLUMN=PRICE: amount=0.5 device=20.
    Only these columns then move, and they need no budget."""
    spend: float | None = None
    """The most that the attacker pays for a row, at --prices. None means what --threat says, or no limit."""
    max_changes: int | None = None
    """The most cells of a row that the attacker changes. None means what --threat says, or no limit."""
    ranges: tuple[str, ...] = ()
    """Valid ranges, in place of those seen in training, as COLUMN=LOW:HIGH: age=18:100, or amount=0: for no top.
    A column under --budgets may leave the range seen, unless this says amount=seen."""
    integers: tuple[str, ...] = ()
    """Further columns that move by whole steps."""
    increase_only: tuple[str, ...] = ()
    """Columns that the attacker can only raise."""
    decrease_only: tuple[str, ...] = ()
    """Columns that the attacker can only lower."""
    category_changes: int | None = None
    """How many categorical cells of a row the attacker can change. None means 0, or what --threat says."""
    new_categories: bool = False
    """A category change may also type a category that training never saw, blank a cell, or fill a blank one."""
    fill_blanks: bool | None = None
    """False holds blank cells still. Otherwise a blank can be filled in a column that --mutable or --budgets names,
    and blank is one more category where the training rows have it. None means what --threat says, or true."""
    relations: tuple[str, ...] = ()
    """Rules that every row keeps, each in quotes: "paid <= billed", "a + b == c" or "cards > 0 => limit > 0"."""
    derived: tuple[str, ...] = ()
    """Columns that are recomputed from others, as COLUMN=FORMULA: "load=loan / income"."""
    tied: tuple[str, ...] = ()
    """Groups of columns that keep to combinations that have been seen, with commas: education,education-num."""
    values: tuple[str, ...] = ()
    """The only values of a number, as COLUMN=VALUE,VALUE: term=36,60."""
    decimals: tuple[str, ...] = ()
    """The decimal places in which a number moves, as COLUMN=PLACES: amount=2."""
    attacked_class: str | None = None
    """The only class whose rows are attacked, such as fraud. None means all."""
    move_one_hot: bool = False
    """The A3T paper's attacker, who moves every encoded value freely, and so makes rows that cannot exist."""
    lock_down: bool = False
    """Also give the recall under attack with each movable column frozen, and with the best few together."""

    task_name: ClassVar = "tabular"
    task_path: ClassVar = "sparring_tabular.runs.network:NETWORK_TASK"
    audit_path: ClassVar = "sparring_tabular.runs.audit:TABLE_AUDIT"
    harden_path: ClassVar = "sparring_tabular.runs.harden:HARDENING_TASK"
    harden_defaults: ClassVar = {"method": "at"}
    harden_only: ClassVar = (*Settings.harden_only, "hyperparameters")
    hardened_models: ClassVar = (
        "The file of XGBoost, LightGBM or CatBoost; or a joblib, pickle or skops file of one of those, of "
        "scikit-learn's trees or linear models, or of a pipeline or a calibration around one. Opening a joblib or "
        "pickle file runs the code in it, so give only one that you trust."
    )
    audit_flags: ClassVar = (
        *Settings.audit_flags, *vars(FileLayout()), "label", "ignore", "categorical", "threat", "immutable", "mutable",
        "budgets", "ranges", "integers", "increase_only", "decrease_only", "category_changes", "new_categories",
        "fill_blanks", "relations", "derived", "tied", "values", "decimals", "attacked_class", "prices", "spend",
        "max_changes", "value_column", "weight_column", "lock_down",
    )  # fmt: skip
    audited_models: ClassVar = (
        "A joblib, pickle or skops file of anything with predict_proba; XGBoost's or LightGBM's own file; an ONNX "
        "file; or a run. Opening a joblib or pickle file runs the code in it, so give only one that you trust."
    )
    names: ClassVar = ("adult", "fraud", "breast-cancer")
    paths: ClassVar = ("data", "test_data", "threat")
    commands: ClassVar = ("sparring_tabular.drafting.command:threat",)
    takes_reference: ClassVar = True
    run_files: ClassVar = ("twelve-attacks.json",)
    warmup_share: ClassVar = 0.2
    sigma_share: ClassVar = 0.25
    validation_limit: ClassVar = 5000

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(units > 0 for units in self.hidden), "--hidden takes the units of each layer, such as 256 128.")
        require(self.trees and self.depth and self.shrinkage, "--trees, --depth and --shrinkage must be above 0.")
        require(
            not self.lock_down or self.attacks_in_full,
            "--lock-down builds on the full attack. Drop it, or drop --attack and --max-queries.",
        )

    @property
    def attacks_in_full(self) -> bool:
        return self.attack == "auto" and self.max_queries is None

    @property
    def not_features(self) -> tuple[str, ...]:
        """The columns that a model must not see."""
        return self.ignore if self.weight_column is None else (*self.ignore, self.weight_column)

    @classmethod
    def model_files(cls) -> tuple[str, ...]:
        libraries = (TREE_LIBRARIES | READ_LIBRARIES).values()
        return (*(resolve_name(library).file_name for library in libraries), UBJSON_FILE, CORES_FILE)

    def task_kind(self) -> Any:
        if self.model in TREE_LIBRARIES and not self.hardens:
            return resolve_name("sparring_tabular.runs.trees:TREE_TASK")
        return super().task_kind()
