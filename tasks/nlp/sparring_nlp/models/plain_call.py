"""A check that Sparring's batching gives the answers of transformers' own call, one text at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch
from sparring.core.errors import UsageError
from sparring.core.model_errors import model_failed
from sparring.runtime.models import device_of, eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import seeded
from sparring_nlp.data.texts import fields_of
from sparring_nlp.data.tokens import Tokenised

if TYPE_CHECKING:
    from transformers import PreTrainedModel

LEAST_TOLERANCE = 1e-3  # As a share of 1 + the largest logit.
ROUNDINGS = 16  # In half precision, so many roundings of a logit are allowed.


def check_against_plain_call(logits: Callable[[Batch], Tensor], model: "PreTrainedModel", examples: Tokenised) -> None:
    """On the shortest example, the longest, and one between."""
    device = device_of(model)
    order = examples.lengths.argsort(stable=True)
    rows = order[[0, len(order) // 2, -1]].unique()
    with eval_mode(model), torch.no_grad(), seeded(device, "plain call"), full_precision(device):
        with failures_explained():
            ours = logits(examples.batch(rows).to(device))
            theirs = [_plain_call(model, examples, row) for row in rows.tolist()]
        for row, own, plain in zip(rows.tolist(), ours, theirs, strict=True):
            if plain is None:
                continue
            difference = float((own - plain).abs().max())
            if difference > _tolerance(model, plain) and _is_steady(model, examples, row, plain):
                raise UsageError(_message(model, row, difference))


@contextmanager
def failures_explained() -> Iterator[None]:
    """Around a model's first passes."""
    try:
        yield
    except UsageError:
        raise
    except (IndexError, RuntimeError, ValueError) as error:
        advice = "If it cannot take the longest example, give a lower maximum length."
        raise model_failed(error, "these texts", advice) from error


def _tolerance(model: "PreTrainedModel", logits: Tensor) -> float:
    precision = max(torch.finfo(weight.dtype).eps for weight in model.parameters() if weight.is_floating_point())
    return max(LEAST_TOLERANCE, ROUNDINGS * precision) * (1 + float(logits.abs().max()))


def _plain_call(model: "PreTrainedModel", examples: Tokenised, row: int) -> Tensor | None:
    """None for a text without tokens, which no model takes."""
    window = examples.window
    fields = fields_of(examples.texts.example(row))
    tokens = window.tokenizer(*([text] for text in fields), truncation=True, max_length=window.length)
    if not tokens["input_ids"][0]:
        return None
    inputs = {name: torch.tensor(ids, device=device_of(model)) for name, ids in tokens.items()}
    return scores_in(model(**inputs), 1)[0].float()


def _is_steady(model: "PreTrainedModel", examples: Tokenised, row: int, first: Tensor) -> bool:
    """A random model agrees with nothing. The evaluator knows how to measure one."""
    again = _plain_call(model, examples, row)
    return again is not None and torch.allclose(first, again, atol=1e-6)


def _message(model: "PreTrainedModel", row: int, difference: float) -> str:
    return (
        f"For text {row + 1}, the logits of {type(model).__name__} in a batch differ by {difference:.3g} from those of "
        "model(**tokenizer(text)), so the figures would be another model's. Give evaluate_text a function from strings "
        "to scores, with tokenizer=None."
    )
