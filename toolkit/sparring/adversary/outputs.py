"""What a model's output means, and how to get logits from it.

The rule goes by values. Scores that stay within [0, 1], on the real inputs and on wildly changed ones, are
probabilities. All others are logits. A single score is that of the second of two classes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sparring.adversary.calling import MODEL_ERRORS, Reader, find_workarounds, with_workarounds
from sparring.core.errors import UsageError, require, unknown

Outputs = Literal["auto", "logits", "probabilities"]

FEW = 8  # Examples for the trial calls.
MANY = 64  # Examples for judging a single score.
ROUNDED = 0.02  # By so much, probabilities that were rounded may miss a sum of 1.
SAY_WHICH = 'Say which it is: outputs="logits" or outputs="probabilities".'
SEVERAL_SIGMOIDS = (
    "The model's scores lie between 0 and 1 but do not add up to 1, and the largest is taken for its answer. If each "
    "label is flagged on its own, that is another model: return only the score of the label to measure. If the largest "
    'does decide, say so with outputs="probabilities".'
)


def scores_in(output: Any, examples: int) -> Tensor:
    """The class scores, [examples, outputs], in what a model returned: a tensor, a tuple, or its `logits`."""
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())) if len(output) == 1 else output)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        output = next((part for part in output if isinstance(part, Tensor) and part.ndim > 0), output)
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = f"a tensor of {output.dtype}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UsageError(f"The model returned {kind}. It must return logits, alone, first in a tuple or as `logits`.")
    if output.ndim == 2 and output.shape[0] == examples:
        return output
    if (examples > 1 and output.shape[:1] != (examples,)) or sum(size > 1 for size in output.shape[1:]) > 1:
        raise UsageError(f"The model returned shape {tuple(output.shape)}; it must be ({examples}, classes).")
    return output.reshape(examples, -1)


class _Watch(TorchFunctionMode):
    """Keeps what went into the last sigmoid or softmax, and what came out of the last linear layer."""

    squashed: Tensor | None = None
    linear: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        result = func(*args, **(kwargs or {}))
        if args and name in ("sigmoid", "softmax", "special_expit"):
            self.squashed = args[0]
        elif name in ("linear", "conv1d", "conv2d"):
            self.linear = result
        return result


def _scores(model: nn.Module, x: Tensor) -> Tensor:
    return scores_in(model(x), x.shape[0]).float()  # With `len`, an export would take only this size of batch.


def _two_or_more(scores: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def plain_logits(model: nn.Module, x: Tensor) -> Tensor:
    return _two_or_more(_scores(model, x))


def log_of(chances: Tensor) -> Tensor:
    """Logits, [examples, two or more], that give these probabilities."""
    return (torch.cat([1 - chances, chances], dim=1) if chances.shape[1] == 1 else chances).clamp(min=1e-38).log()


def _log_probabilities(model: nn.Module, x: Tensor) -> Tensor:
    return log_of(_scores(model, x))


def _before_squashing(model: nn.Module, x: Tensor) -> Tensor:
    """A confident probability rounds to 1 and has no gradient, so attacks take the logits that it came from."""
    with _Watch() as seen:
        scores = _scores(model, x)
    fits = seen.squashed is not None and seen.squashed.shape[:1] == x.shape[:1]
    return _two_or_more(seen.squashed.reshape(x.shape[0], -1).float() if fits else scores)


def _last_linear(model: nn.Module, x: Tensor) -> Tensor:
    with _Watch() as seen:
        model(x)
    fits = seen.linear is not None and seen.linear.numel() == len(x)
    return seen.linear.reshape(-1, 1).float() if fits else x.new_full((len(x), 1), torch.nan)


def _wild_inputs(x: Tensor) -> Iterator[Tensor]:
    """Inputs that drive a logit out of [0, 1], and to both sides of 0."""
    generator = torch.Generator().manual_seed(0)
    size = float(x.abs().max()) or 1.0
    for factor in (0.3, 3.0, 300.0):
        noise = (torch.randn(x.shape, generator=generator) * factor * size).to(x)
        yield from (x + noise, x - noise)


def _within_unit(scores: Tensor) -> bool:
    return not ((scores < -1e-5) | (scores > 1 + 1e-5)).any()


class LogitsReading(NamedTuple):
    """The way to get logits, [examples, two or more], from a model, and any doubt about it."""

    read: Reader
    doubt: str | None = None


Call = Callable[[Reader, Tensor], Tensor]
"""Reads one model in some way, on some inputs."""


@dataclass(frozen=True)
class _Trial:
    """A model's scores for real inputs, and then for wildly changed ones."""

    inputs: list[Tensor]
    scores: list[Tensor]
    real: Tensor

    @property
    def every(self) -> Tensor:
        return torch.cat(self.scores)

    @property
    def single(self) -> bool:
        return self.real.shape[1] == 1

    def doubt(self, reading: str) -> str:
        span = f"{self.real.min():.3g} to {self.real.max():.3g}"
        return f"The model has one output, which spans {span} on these inputs. It is read as {reading}. {SAY_WHICH}"


def logits_reader(model: nn.Module, x: Tensor, outputs: Outputs = "auto") -> LogitsReading:
    """How to read this model on inputs like `x`."""
    if outputs not in get_args(Outputs):
        raise unknown("outputs", outputs, get_args(Outputs))
    workarounds = find_workarounds(_scores, model, x[:FEW])

    def call(read: Reader, inputs: Tensor) -> Tensor:
        return with_workarounds(read, workarounds)(model, inputs.clone())

    with torch.no_grad():
        reading = _meaning(call, x, outputs)
    return LogitsReading(with_workarounds(reading.read, workarounds), reading.doubt)


def _meaning(call: Call, x: Tensor, outputs: Outputs) -> LogitsReading:
    first = call(_scores, x[:FEW])
    single = first.shape[1] == 1
    plainly_logits = outputs == "auto" and not single and not _within_unit(first)
    if outputs == "logits" or plainly_logits:
        return LogitsReading(plain_logits)
    trial = _trial(call, x[: MANY if single else FEW])
    if outputs == "probabilities":
        real = trial.real
        require(
            _within_unit(real),
            f"The model's outputs span {real.min():.3g} to {real.max():.3g}, so they are not probabilities. "
            f"{SAY_WHICH}",
        )
        return LogitsReading(_as_probabilities(call, trial).read)
    # A bounded layer, such as tanh, can keep a logit within [0, 1]; but it then comes straight from a linear layer.
    from_linear = single and torch.equal(call(_last_linear, trial.inputs[0]), trial.scores[0])
    if from_linear or not _within_unit(trial.every):
        return _as_logits(trial, from_linear)
    reading = _as_probabilities(call, trial)
    adds_up = single or ((trial.every.sum(1) - 1).abs() <= ROUNDED).all()
    is_constant = (trial.every == trial.every[0]).all()  # As behind a head of zeros, which says nothing of sigmoids.
    return reading if adds_up or is_constant else reading._replace(doubt=SEVERAL_SIGMOIDS)


def _trial(call: Call, x: Tensor) -> _Trial:
    inputs = list(x.split(FEW))
    scores = [call(_scores, part) for part in inputs]
    real = torch.cat(scores)
    for wild in _wild_inputs(x[:FEW]):
        with suppress(Exception):  # A model may refuse such inputs, in any way.
            found = call(_scores, wild)
            if found.isfinite().all():
                inputs.append(wild)
                scores.append(found)
    return _Trial(inputs, scores, real)


def _as_logits(trial: _Trial, from_linear: bool) -> LogitsReading:
    every = trial.every
    one_class_only = (every >= 0).all() or (every <= 0).all()
    like_probabilities = len(trial.real) >= 2 * FEW and _within_unit(trial.real)
    small_logit = from_linear and not (every > 0.5).any()
    doubtful = trial.single and (one_class_only or like_probabilities) and not small_logit
    return LogitsReading(plain_logits, trial.doubt("a logit, so the second class begins above 0") if doubtful else None)


def _as_probabilities(call: Call, trial: _Trial) -> LogitsReading:
    every = trial.every
    inner = torch.cat([call(_before_squashing, part) for part in trial.inputs])
    outer = log_of(every).exp()
    # With several outputs, a sigmoid scores each class alone. Compiled code hides its inner values.
    if inner.shape == outer.shape and any(
        torch.allclose(chances, outer, atol=1e-4) for chances in (inner.softmax(1), inner.sigmoid())
    ):
        return LogitsReading(_before_squashing)
    one_class_only = (every >= 0.5).all() or (every <= 0.5).all()
    doubt = trial.doubt("a probability, so the second class begins above 0.5")
    return LogitsReading(_log_probabilities, doubt if trial.single and one_class_only else None)


def misplaced_logits(model: nn.Module, x: Tensor, least_classes: int) -> str | None:
    """A doubt, if a later tensor in the tuple that the model returns looks more like logits than the first does."""
    try:
        output = model(x.clone())
    except MODEL_ERRORS:
        return None
    if not isinstance(output, tuple | list) or hasattr(output, "logits"):
        return None
    first, *later = (part for part in output if isinstance(part, Tensor) and part.ndim > 0)
    width = first.numel() // len(x)
    for part in later:
        other = part.numel() // len(x)
        shaped_like_logits = part.is_floating_point() and part.ndim <= 2 and len(part) == len(x)
        if shaped_like_logits and least_classes <= max(2, other):
            narrower = max(2, other) < width
            if narrower or (other > width > 1 and _computed_from(part, first)):
                return (
                    f"The model returns a tuple, whose first tensor ({width} values per example) is taken for the "
                    f"logits, but a later one ({other} values) looks more like them. Return the logits first or "
                    'alone; or if the first is right, say so with outputs="logits".'
                )
    return None


def _computed_from(result: Tensor, source: Tensor) -> bool:
    if not (result.requires_grad and source.requires_grad):
        return False
    return torch.autograd.grad(result.sum(), source, allow_unused=True, retain_graph=True)[0] is not None
