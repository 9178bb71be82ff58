"""The flags of `sparring train nlp`. The defaults are the A3T paper's."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from sparring.core.defaults import DefaultAmount, DefaultCount, is_stated
from sparring.core.errors import require
from sparring.core.settings import Amount, Settings, flag_of
from sparring.files.layout import FileLayout
from sparring_nlp.threat import check_edits, checked_evasions, checked_kinds

if TYPE_CHECKING:
    from sparring.methods import Method

MODEL_FILES = (
    "sparring.json", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "vocab.txt", "vocab.json", "merges.txt",
    "spm.model", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model", "guard.json",
    "pipeline.skops", "behind-guard.onnx",
)  # fmt: skip
USUAL_EDITS = 2
ABOUT_REAL_TEXT = ("edit_kinds", "synonyms", "attacked_class", "attacked_text", "harmless")


@dataclass(frozen=True, kw_only=True)
class TextSettings(FileLayout, Settings):
    """Fine-tune a text classifier: first clean, then against perturbed word embeddings with its lower layers frozen.
    With --edits or --evasions, against real text from the start, with nothing frozen."""

    data: str
    """cola, sst2, mrpc, rte, qnli, qqp, mnli; a CSV, JSON Lines, Parquet or xlsx file; or a Hub data set, as
    owner/name or owner/name:configuration."""
    model: str = "microsoft/deberta-base"
    """A Hugging Face model's name or folder."""
    eps: Amount = 0.01
    """The attacker's budget on each word embedding value, in the unit that --eps-unit names."""
    steps: int = 3
    epochs: int = 6
    batch_size: int = 32
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "adamw"
    lr: float = 2e-5
    weight_decay: float = 0.01
    clip_norm: float = 1.0

    eps_unit: Literal["raw", "relative"] = "raw"
    """The unit of --eps, --step-size and --sigma: raw embedding values, or shares of the root mean square of the
    checkpoint's embeddings, which carry over from one model to another."""
    text: tuple[str, ...] = ()
    """The column of text, or the two columns of a pair. None given finds the only one."""
    label: str | None = None
    """The column of labels. None means the one named label, target or class, or else the last."""
    max_length: int = 0
    """Tokens beyond which an example is cut short, also by the model that a run saves; 0 is the model's own limit."""
    freeze_layers: int | None = None
    """Lower layers frozen, with the embeddings, after the warm-up; 0 freezes nothing. None means 5 of every 12,
    or under --edits, none."""

    edits: int | None = None
    """Attack real text with up to so many edits to an example, in training and in evaluation. With none of
    --edits, --evasions and --eps, train attacks word embeddings; audit and harden make 2 edits, and with an attacked
    class every evasion."""
    evasions: tuple[str, ...] = ()
    """What may be done to a whole message of the attacked class, beside the edits: all, none, or any of restyle,
    space, hide, bury, interleave, trigger, and your own as module:function. They count in the figure. A report
    measures the others too."""
    harmless: tuple[str, ...] = ()
    """Further files of harmless texts, each of which gets its own count of false positives."""
    edit_kinds: tuple[str, ...] = ()
    """Any of typos, disguises, characters, synonyms and padding. None given means the first two, and synonyms if
    there is a list."""
    synonyms: str | None = None
    """For the kind synonyms: a text file with a group of words on each line."""
    attacked_class: str | None = None
    """On real text, the only class whose texts are attacked, such as spam. None means all. Of a multi-label model,
    the label that is measured."""
    attacked_text: str | None = None
    """On real text, the only column of a pair that is attacked. None means both."""
    edit_candidates: int = 4
    """Training takes the worst of so many random versions of each text. With 1, it trains on random edits."""

    window: int | None = None
    """Words in each of the guard's windows. None tries the length of a usual text of the attacked class, and twice
    that."""
    max_characters: int = 100_000
    """The guard reads no longer text: it flags one unread."""

    task_name: ClassVar = "nlp"
    task_path: ClassVar = "sparring_nlp.runs.train:TEXT_TASK"
    audit_path: ClassVar = "sparring_nlp.runs.audit:TEXT_AUDIT"
    harden_path: ClassVar = "sparring_nlp.runs.harden:TEXT_HARDENING"
    harden_only: ClassVar = (*Settings.harden_only, "window", "max_characters")
    harden_defaults: ClassVar = {
        "method": "at", "edit_candidates": 2, "epochs": DefaultCount(2), "lr": DefaultAmount(2e-5),
    }  # fmt: skip
    audit_flags: ClassVar = (
        *Settings.audit_flags, *vars(FileLayout()), "eps_unit", "text", "label", "max_length", "edits", "edit_kinds",
        "synonyms", "attacked_class", "attacked_text", "evasions", "harmless",
    )  # fmt: skip
    audited_models: ClassVar = (
        "A transformers name or folder; a run, or its export; an ONNX file; a scikit-learn pipeline in a joblib, "
        "pickle or skops file; or a module:function from a list of strings to their scores. A joblib or pickle file, "
        "and an exported folder, run the code in them, so give only one that you trust."
    )
    paths: ClassVar = (*Settings.paths, "synonyms")
    names: ClassVar = ("cola", "sst2", "mrpc", "rte", "qnli", "qqp", "mnli")
    warmup_share: ClassVar = 0.5
    default_clean_weight: ClassVar = 1.0
    attack_reach: ClassVar = 1.5
    sigma_share: ClassVar = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.text) <= 2, f"--text takes one column, or the two of a pair; not {len(self.text)}.")
        require(
            not 0 < self.max_length < 8, f"--max-length counts tokens, and must be 8 or more, not {self.max_length}."
        )
        require(self.window is None or self.window >= 2, "--window counts words, and must be 2 or more.")
        require(self.max_characters >= 1, "--max-characters must be 1 or more.")
        require(self.edit_candidates >= 1, "--edit-candidates must be 1 or more.")
        object.__setattr__(self, "harmless", tuple(str(Path(each).resolve()) for each in self.harmless))
        require(
            all(isinstance(each, str) for each in self.evasions),
            "Settings are stored, so an evasion of your own is named here as 'module:function'.",
        )
        has_evasions = bool(checked_evasions(self.evasions))
        if has_evasions and self.edits is None:
            object.__setattr__(self, "edits", 0)
        if self.edits is not None:
            check_edits(self.edits, has_evasions=has_evasions)
            object.__setattr__(self, "edit_kinds", checked_kinds(self.edit_kinds, bool(self.synonyms)))
        require(
            self.data.lower().replace("-", "") != "stsb",
            "STS-B is a regression task, and only classification is supported. Choose another GLUE task.",
        )

    @classmethod
    def model_files(cls) -> tuple[str, ...]:
        return MODEL_FILES

    @property
    def real_text(self) -> bool:
        """Whether the attacker changes the text, and not its embeddings."""
        return self.edits is not None

    @property
    def asks_about_embeddings(self) -> bool:
        """Whether a flag is given that means nothing on real text."""
        has_budget = is_stated(self.eps) or is_stated(self.norm) or self.eps_unit == "relative"
        return has_budget or self.attack in ("pgd", "fgsm", "autoattack")

    def with_usual_threat(self) -> Self:
        """For an audit or a hardening that states no threat: two edits, and with an attacked class every evasion."""
        if self.real_text or self.asks_about_embeddings:
            return self
        usual_evasions = ("all",) if self.attacked_class is not None else ()
        return replace(self, edits=USUAL_EDITS, evasions=self.evasions or usual_evasions)

    def for_hardening(self) -> Self:
        require(
            self.real_text or not self.asks_about_embeddings,
            "A guard works on real text, so drop --eps. To train on embeddings, use sparring train nlp.",
        )
        return super().for_hardening().with_usual_threat()

    def check_threat(self) -> None:
        """Once nothing is left to a default, or to a run's own threat."""
        for name in ABOUT_REAL_TEXT:
            require(self.real_text or not getattr(self, name), f"{flag_of(name)} is about real text: add --edits 1.")
        require(self.real_text or self.attack != "exhaustive", "The attack exhaustive tries real edits: add --edits 1.")
        for flag, is_given in (("--evasions", checked_evasions(self.evasions)), ("--harmless", self.harmless)):
            require(
                not is_given or self.attacked_class is not None,
                f"{flag} needs the class that the filter is there to catch, as in --attacked-class spam.",
            )

    @property
    def clean_epochs(self) -> int:
        return (self.warmup_epochs or 0) if self.real_text else super().clean_epochs

    @property
    def budget_name(self) -> str | None:
        if not self.real_text:
            return None
        return f"edits{self.edits}-evasions" if checked_evasions(self.evasions) else f"edits{self.edits}"

    def check_method(self, method: "Method") -> None:
        from sparring.methods import IBP
        from sparring_nlp.methods import check_trains_on_edits

        require(not isinstance(method, IBP), "The method ibp is for ReLU networks, and not for text. Choose at or a3t.")
        self.check_threat()
        if self.real_text:
            check_trains_on_edits(method)
            for name in ("eps_ramp", "eps_ramp_epochs", "noise", "guard", "test_eps"):
                require(not getattr(self, name), f"{flag_of(name)} is about embeddings, and --edits is not: drop one.")
