"""The one training loop. It knows no modality and no particular method."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.core.settings import Settings
from sparring.methods.base import Method
from sparring.methods.basic import Standard
from sparring.runtime.memory import keep_freed_memory
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import reseed
from sparring.training.augmenter import Augmenter
from sparring.training.batches import batch_sizes, shuffled_batches
from sparring.training.objective import Objective
from sparring.training.schedules import budget_share, learning_rate, ramped
from sparring.training.swa import WeightAverage
from sparring.training.updates import Updater

BAD_STEPS_ALLOWED = 10
STEPS_BETWEEN_CHECKS = 50  # Looking at the loss stalls a GPU.
CALIBRATION_BATCHES = 50


class Diverged(UsageError):
    def __init__(self, epoch: int) -> None:
        super().__init__(
            f"Training stopped in epoch {epoch}, because the loss stayed non-finite (NaN or infinite). The last good "
            "checkpoint, if there is one, is kept. Start again with a lower --lr, or with --clip-norm 1."
        )


class Loop:
    """Trains an adapter's model on some examples, an epoch at a time.

    Args:
        end_warmup: called before every epoch after the clean warm-up; a task freezes its lower layers here.
    """

    def __init__(
        self,
        adapter: Adapter,
        examples: Examples,
        settings: Settings,
        *,
        method: Method,
        adversary: PGD,
        processes: Processes,
        augmenter: Augmenter | None = None,
        class_weight: Tensor | None = None,
        end_warmup: Callable[[], None] = lambda: None,
    ) -> None:
        self.adapter = adapter
        self.examples = examples
        self.settings = settings
        self.processes = processes
        self.method = method
        self.adversary = adversary
        self.end_warmup = end_warmup
        self.augmenter = augmenter or Augmenter()
        self.device = processes.device
        self.check(settings, len(examples), processes)
        self.sizes = batch_sizes(len(examples), settings.batch_size, least=2 * processes.count * settings.accumulate)
        examples.hold_on(self.device)
        keep_freed_memory()
        self.objective = Objective(
            adapter,
            precision=settings.precision,
            awp=settings.awp,
            rwp=settings.rwp,
            class_weight=class_weight,
            compile=settings.compile,
            share=processes.gather if processes.count > 1 else None,
        )
        self.objective.radii.reserve(len(examples), self.device)
        self.updater = Updater(adapter, settings, processes, bf16=self.objective.bf16)
        self.average = (
            WeightAverage(adapter, decay=settings.swa, statistics=settings.swa_statistics) if settings.swa else None
        )
        self.epoch = self.step = 0  # Finished epochs and steps.
        self.totals = torch.zeros(3, device=self.device)  # This epoch's loss, right answers and examples.
        self.bad_steps = torch.zeros((), device=self.device)  # Steps skipped in a row.

    @staticmethod
    def check(settings: Settings, examples: int, processes: Processes) -> None:
        size = min(settings.batch_size, examples)
        pieces = processes.count * settings.accumulate
        require(
            size >= pieces,
            f"A batch of {size} cannot be cut into {pieces} parts, for {processes.count} process(es) and "
            f"--accumulate {settings.accumulate}. Raise --batch-size, which is the total.",
        )

    @property
    def total_steps(self) -> int:
        return self.settings.epochs * len(self.sizes)

    def epochs(self, after_step: Callable[[], None] = lambda: None) -> Iterator[dict[str, Any]]:
        """Train, and yield each epoch's figures. The state may be saved in `after_step` and at each yield."""
        while self.epoch < self.settings.epochs:
            warmup = self.epoch < self.settings.clean_epochs
            if not warmup:
                self.end_warmup()
            self.adapter.train()
            self.augmenter.start_epoch(self.epoch)
            batches = shuffled_batches(self.examples, self.sizes, self.settings.seed, self.epoch)
            for position in range(self.step - self.epoch * len(batches), len(batches)):
                reseed(self.device, self.settings.seed, self.step, self.processes.rank)
                self.augmenter.before_step(position, self._fresh_batch)
                self._train_on(batches[position], Standard() if warmup else self.method)
                self.step += 1
                if self.step % STEPS_BETWEEN_CHECKS == 0 and self.bad_steps >= BAD_STEPS_ALLOWED:
                    raise Diverged(self.epoch + 1)
                after_step()
            yield self._end_epoch(warmup)

    def _train_on(self, rows: Tensor, method: Method) -> None:
        share = 1.0 if self.epoch < self.settings.clean_epochs else budget_share(*self._position())
        adversary = ramped(self.adversary, share, self.settings)
        course = self.objective.course
        first = self.settings.clean_epochs * len(self.sizes)
        course.progress = max(0, self.step - first) / (self.total_steps - first)
        course.lr = learning_rate(*self._position())
        whole = self.augmenter(self.examples.batch(self._own(rows)).to(self.device))
        parts = self.settings.accumulate
        self.updater.begin()
        tally = None
        for batch in [whole] if parts == 1 else [whole.select(slice(part, None, parts)) for part in range(parts)]:
            loss = self.objective(batch, method, adversary)
            (loss if len(batch) == len(rows) else loss * (len(batch) / len(rows))).backward()
            logits = self.objective.logits
            right = loss.new_zeros(()) if logits is None else (logits.argmax(1) == batch.labels).sum()
            own = torch.stack([loss.detach() * len(batch), right, loss.new_full((), len(batch))])
            tally = own if tally is None else tally + own
        assert tally is not None
        sound = self.updater.finish(course.lr, tally)
        self.totals = torch.where(sound, self.totals + tally, self.totals)
        self.bad_steps = torch.where(sound, 0.0, self.bad_steps + 1)
        if self.average:
            self.average.update()

    def _end_epoch(self, warmup: bool) -> dict[str, Any]:
        loss, right, seen = self.totals.tolist()
        if not seen or self.bad_steps >= BAD_STEPS_ALLOWED:
            raise Diverged(self.epoch + 1)
        figures = {
            "epoch": self.epoch + 1,
            "warmup": warmup,
            "lr": learning_rate(self.step - 1, len(self.sizes), self.settings),
            "train_loss": loss / seen,
            "train_accuracy": right / seen,
            **self.augmenter.end_epoch(self.epoch),
        }
        if seen < len(self.examples) <= 2**24:  # Beyond that, float32 cannot count.
            figures["skipped_examples"] = len(self.examples) - round(seen)
        if len(radii := self.radii()):
            figures |= {"radius_mean": radii.mean().item(), "radius_max": radii.max().item()}
        self.epoch += 1
        self.totals = torch.zeros_like(self.totals)
        return figures

    def radii(self) -> Tensor:
        """The radii that the method has stored, in the unit of ε."""
        return self.objective.radii.known() * self.adversary.eps

    def candidate(self) -> Adapter:
        """The model as it would be delivered now: the live one, or the average with BatchNorm estimated afresh."""
        if self.average is None:
            return self.adapter
        reseed(self.device, self.settings.seed, "calibration", self.epoch)  # The same in every process.
        batches = shuffled_batches(self.examples, self.sizes, self.settings.seed, -1)[:CALIBRATION_BATCHES]
        self.average.calibrate(self.augmenter(self.examples.batch(rows).to(self.device)) for rows in batches)  # type: ignore[misc]
        return self.average.model  # type: ignore[return-value]

    def _position(self) -> tuple[int, int, Settings]:
        return self.step, len(self.sizes), self.settings

    def _own(self, rows: Tensor) -> Tensor:
        return rows if self.processes.count == 1 else rows[self.processes.rank :: self.processes.count]

    def _fresh_batch(self) -> Batch:
        return self.examples.batch(self._own(torch.randperm(len(self.examples))[: self.sizes[0]])).to(self.device)

    def _parts(self) -> dict[str, Any]:
        """Everything with a state. Data order, schedules and random numbers follow from the step."""
        parts = {
            "model": self.adapter,
            "optimizer": self.updater,
            "radii": self.objective.radii,
            "augmenter": self.augmenter,
        }
        return parts | ({"average": self.average} if self.average else {})

    def state_dict(self) -> dict[str, Any]:
        counters = {"epoch": self.epoch, "step": self.step, "totals": self.totals, "bad_steps": self.bad_steps}
        counters |= {"steps_per_epoch": len(self.sizes), "memory": self.objective.course.state_dict()}
        return counters | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Another number of processes may cut an epoch into one batch more, or one fewer.
        self.epoch = state["epoch"]
        steps = len(self.sizes)
        self.step = self.epoch * steps + min(state["step"] - self.epoch * state.get("steps_per_epoch", steps), steps)
        self.totals = state["totals"].to(self.device)
        self.bad_steps = state["bad_steps"].to(self.device)
        self.objective.course.load_state_dict(state["memory"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
