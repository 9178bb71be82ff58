"""The flags of `sparring train nlp`. The defaults are the A3T paper's."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from sparring.core.errors import require
from sparring.core.settings import Amount, Settings
from sparring.files.layout import FileLayout


@dataclass(frozen=True, kw_only=True)
class TextSettings(FileLayout, Settings):
    """Fine-tune a text classifier: first clean, then against perturbed word embeddings with its lower layers frozen."""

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
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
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
    max_length: int = 128
    """Tokens beyond which an example is cut short."""
    freeze_layers: int | None = None
    """Lower layers frozen, with the embeddings, after the warm-up; 0 freezes nothing. None means 5 of every 12."""

    task_name: ClassVar = "nlp"
    task_path: ClassVar = "sparring_nlp.task:TextTask"
    names: ClassVar = ("cola", "sst2", "mrpc", "rte", "qnli", "qqp", "mnli")
    warmup_share: ClassVar = 0.5
    default_clean_weight: ClassVar = 1.0
    attack_reach: ClassVar = 1.5
    sigma_share: ClassVar = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.text) <= 2, f"--text takes one column, or the two of a pair; not {len(self.text)}.")
        require(self.max_length >= 8, f"--max-length counts tokens, and must be 8 or more, not {self.max_length}.")
        require(
            self.data.lower().replace("-", "") != "stsb",
            "STS-B is a regression task, and only classification is supported. Choose another GLUE task.",
        )
