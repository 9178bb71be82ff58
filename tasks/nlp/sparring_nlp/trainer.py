"""Adversarial training inside an existing `transformers.Trainer` script."""

import warnings
from pathlib import Path
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from sparring.adversary import PGD
from sparring.adversary.calling import unwrapped
from sparring.adversary.checks import check_labels, class_numbers
from sparring.core.batches import Batch, Strings
from sparring.core.errors import require
from sparring.evaluation.multi_label import refuse_multi_label
from sparring.methods import Method, Standard
from sparring.methods.names import make_method
from sparring.methods.radii import Radii
from sparring.methods.step import Course
from sparring.storage.tensors import load_state, save_state
from sparring.training.criterion import gather_everywhere, memory_entries, restore_memory
from sparring.training.objective import Objective
from sparring_nlp.data.tokens import decoded
from sparring_nlp.edits.adapter import EditAdapter
from sparring_nlp.edits.allowed import AllowedEdits, attacked_number
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.evasions.noise import NoiseAdapter
from sparring_nlp.methods import check_trains_on_edits
from sparring_nlp.models.adapter import TokenAdapter
from sparring_nlp.models.anatomy import classes_of, embedding_scale, window_of
from sparring_nlp.models.half_precision import train_in_fp32
from sparring_nlp.settings import TextSettings
from sparring_nlp.threat import TextThreat

DEFAULT_RELATIVE_EPS = 0.04
INDEX = "index"
RADII = "radii.safetensors"


class AdversarialTrainer(Trainer):
    """A Trainer that attacks each training batch: its word embeddings, or its text. Evaluation stays clean.

    Args:
        method: a `Method`, or the name of one. A name also adds the clean loss, as `sparring train nlp` does.
        attack: the adversary, with ε in raw embedding values. By default three steps within 4% of the model's
            `embedding_scale`.
        awp: adversarial weight perturbation's γ; 0 is off.
        rwp: robust weight perturbation's γ, in its place.
        threat: train on real edits and evasions, in place of `attack`. The Trainer's `processing_class` must be the
            tokenizer. The texts that are edited are what the examples' tokens decode to.
        edit_candidates: under a threat, each text gives way to the worst of so many random versions of itself.

    All other arguments are the Trainer's. Methods with per-example radii need an `index` in each example, which is
    added to a `datasets.Dataset`; the radii are saved with the Trainer's checkpoints.
    """

    train_dataset: Any

    def __init__(
        self,
        *args: Any,
        method: Method | str = "a3t",
        attack: PGD | None = None,
        awp: float = 0.0,
        rwp: float = 0.0,
        threat: TextThreat | None = None,
        edit_candidates: int = TextSettings.edit_candidates,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        require(
            attack is None or isinstance(attack, PGD), f"attack must be a PGD, such as PGD(eps=0.002), not {attack!r}."
        )
        self.awp = awp
        self.rwp = rwp
        self.method = make_method(method)
        if isinstance(method, str) and not self.method.has_clean_term:
            self.method = make_method(method, {"clean_weight": 1.0})
        self.method = self.method.for_run(max(1, round(self.args.num_train_epochs)))
        self.threat = threat
        self.edit_candidates = edit_candidates
        require(attack is None or threat is None, "attack moves embeddings, and threat edits real text: give only one.")
        self._edits = None if threat is None else self._allowed_edits(threat)
        eps = DEFAULT_RELATIVE_EPS * embedding_scale(self.model)
        self.attack = attack or PGD(eps, steps=3, step_size=eps / 2, sigma=eps / 2)
        self.radii = Radii()
        self._course = Course()
        self._objective: Objective | None = None
        self._trained: nn.Module | None = None
        self._plain = type(self.method) is Standard and not (awp or rwp)
        if self._plain:
            return
        config: PreTrainedConfig = unwrapped(self.model)[0].config
        self._class_count = config.num_labels
        refuse_multi_label(config, "The model", "The methods need one class for each example: use the plain Trainer.")
        require(not self.args.fp16, "fp16 zeroes the input gradients that the attack needs: use bf16=True, or neither.")
        require(
            self.label_smoother is None and self.compute_loss_func is None,
            "The method sets the loss, so label_smoothing_factor and compute_loss_func would be ignored: drop them.",
        )
        train_in_fp32(self.model)
        # The loss is a plain mean, which the Trainer must divide by the accumulation steps.
        self.model_accepts_loss_kwargs = self.loss_is_scaled_for_ga = False
        self.add_callback(_KeepState(self.radii, self._course))
        if self.method.uses_radii and INDEX not in (getattr(self.train_dataset, "column_names", None) or [INDEX]):
            self.train_dataset = self.train_dataset.add_column(INDEX, range(len(self.train_dataset)))

    def _allowed_edits(self, threat: TextThreat) -> AllowedEdits:
        require(isinstance(threat, TextThreat), f"threat must be a TextThreat, not {threat!r}.")
        require(callable(self.processing_class), "Training on edits needs the tokenizer: give processing_class.")
        require(self.edit_candidates >= 1, f"edit_candidates must be 1 or more, not {self.edit_candidates}.")
        check_trains_on_edits(self.method)
        model = unwrapped(self.model)[0]
        attacked = attacked_number(threat.attacked_class, classes_of(model))
        return AllowedEdits.of(threat, attacked, window_of(model, self.processing_class))

    def _set_signature_columns_if_needed(self) -> None:
        super()._set_signature_columns_if_needed()
        if self.method.uses_radii and INDEX not in self._signature_columns:  # The Trainer would drop it.
            self._signature_columns.append(INDEX)

    def prediction_step(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        without_index = {name: value for name, value in inputs.items() if name != INDEX}
        return super().prediction_step(model, without_index, *args, **kwargs)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._plain or return_outputs or not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        require("labels" in inputs and "input_ids" in inputs, "Each training example needs `input_ids` and a `label`.")
        tokens = {name: value for name, value in inputs.items() if name not in ("labels", INDEX)}
        labels = class_numbers(inputs["labels"], len(inputs["input_ids"]))
        check_labels(labels, self._class_count)
        index = inputs.get(INDEX)
        require(
            index is not None or not self.method.uses_radii,
            f"{type(self.method).__name__} keeps a radius for each example: give each its position as `index`.",
        )
        if self.threat is not None:
            tokens["text"] = Strings(decoded(self.processing_class, tokens))
        if index is not None:
            self.radii.reserve(int(index.max()) + 1, labels.device)
        self._course.progress = self.state.global_step / max(1, self.state.max_steps)
        self._course.lr = self.optimizer.param_groups[0]["lr"] if self.optimizer else self.args.learning_rate
        return self._objective_for(model)(Batch(tokens, labels, index), self.method, self.attack)

    def _objective_for(self, wrapped: nn.Module) -> Objective:
        if self._objective is None or self._trained is not wrapped:
            inner, parallel = unwrapped(wrapped)
            model = unwrapped(self.model)[0]
            require(
                inner is model and (parallel is not None or self.args.world_size == 1),
                f"The Trainer wrapped the model in a {type(wrapped).__name__}, so processes would not share "
                "gradients. Use DistributedDataParallel, as torchrun and `accelerate launch` do by default.",
            )
            if self.args.n_gpu > 1:
                warnings.warn(
                    "AdversarialTrainer does not use DataParallel, so the whole batch trains on one GPU. To use all "
                    f"{self.args.n_gpu}, start the script with torchrun or `accelerate launch`.",
                    stacklevel=2,
                )
            self._objective = Objective(
                self._adapter(model),
                precision="bf16" if self.args.bf16 else "fp32",
                awp=self.awp,
                rwp=self.rwp,
                learner=None if parallel is None else self._adapter(model, parallel),
                parallel=parallel,
                share=None if parallel is None else gather_everywhere,
            )
            self._trained = wrapped
            self._course.share = self._objective.share
            self._objective.radii = self.radii
            self._objective.course = self._course
        return self._objective

    def _adapter(self, model: nn.Module, wrapper: nn.Module | None = None) -> TokenAdapter:
        if self._edits is None:
            return EmbeddingAdapter(model, wrapper)
        kind = NoiseAdapter if self._edits.stated.evasions else EditAdapter
        return kind(model, self._edits, self.edit_candidates, wrapper)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None and Path(checkpoint, RADII).is_file():
            state = load_state(Path(checkpoint, RADII))
            self.radii.load_state_dict(state)
            restore_memory(self._course, state)


class _KeepState(TrainerCallback):
    def __init__(self, radii: Radii, course: Course) -> None:
        self.radii = radii
        self.course = course

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object) -> None:
        if args.should_save and (len(self.radii.values) or self.course.memory):
            path = Path(args.output_dir, f"checkpoint-{state.global_step}", RADII)
            save_state(path, self.radii.state_dict() | memory_entries(self.course))
