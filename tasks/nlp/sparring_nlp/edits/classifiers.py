"""Models as classifiers of strings: a transformers model with its tokenizer, a pipeline, or a function."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch, Strings
from sparring.core.errors import UsageError, first_line, require
from sparring.evaluation.classifier import Classifier, Inputs, ProbabilityClassifier, checked_probabilities
from sparring.runtime.models import device_of, eval_mode
from sparring.runtime.precision import full_precision
from sparring_nlp.data.tokens import encoded, pad_id_of
from sparring_nlp.edits.neighbours import Example, Neighbours, fields_of
from sparring_nlp.edits.ranking import Guide, guide_by, token_values

TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}


class TextClassifier(Classifier):
    def raw(self, batch: Batch) -> list[Example]:
        return list(batch.inputs["text"])

    def read(self, raw: Any, batch: Batch) -> Inputs:
        texts = Strings(each if isinstance(each, str) else tuple(each) for each in raw)
        require(len(texts) == len(batch), f"The attack gave {len(texts)} texts for {len(batch)} examples.")
        return {"text": texts}

    def read_spans(self, example: Example) -> list[range]:
        """For each text of an example, the characters that the model reads."""
        return [range(len(text) + 1) for text in fields_of(example)]

    def guide(self, around: Neighbours, label: int) -> Guide | None:
        """For a model that can tell which edits are worth trying first."""
        return None


class TransformerClassifier(TextClassifier):
    """Texts that tokenise alike are scored once. Each pass takes texts of one length, so nothing is padded."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        self.model, self.tokenizer, self.max_length = model, tokenizer, max_length

    def _tokens(self, texts: Sequence[Example]) -> dict[str, list[list[int]]]:
        columns = [list(column) for column in zip(*map(fields_of, texts), strict=True)]
        return encoded(self.tokenizer, columns, self.max_length, max(0, pad_id_of(self.model) or 0))

    def scores(self, batch: Batch) -> Tensor:
        tokens, distinct = self._tokens(batch.inputs["text"]), dict[tuple[int, ...], int]()
        firsts = [distinct.setdefault(tuple(ids), row) for row, ids in enumerate(tokens["input_ids"])]
        order, device, parts = (
            sorted(distinct.values(), key=lambda row: len(tokens["input_ids"][row])),
            device_of(self.model),
            [],
        )
        for length, alike in itertools.groupby(order, lambda row: len(tokens["input_ids"][row])):
            while rows := [*itertools.islice(alike, max(1, TOKENS_AT_ONCE.get(device.type, 8192) // length))]:
                inputs = {
                    name: torch.from_numpy(np.array([values[row] for row in rows], np.int64)).to(device)
                    for name, values in tokens.items()
                }
                output = self.model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]))
                parts.append(scores_in(output, len(rows)).float())
        require(parts[0].shape[1] > 1, "The model has one output, as for regression. Only classification is supported.")
        place = {row: at for at, row in enumerate(order)}
        return torch.cat(parts)[[place[row] for row in firsts]].to(batch.labels.device)

    def guide(self, around: Neighbours, label: int) -> Guide | None:
        device = device_of(self.model)
        tokens = {name: torch.tensor(rows, device=device) for name, rows in self._tokens([around.example]).items()}
        tokens["attention_mask"] = torch.ones_like(tokens["input_ids"])
        values = token_values(self.model, tokens, torch.tensor([label], device=device))
        return None if values is None else guide_by(values, self.tokenizer, around)

    @contextmanager
    def running(self, device: torch.device) -> Iterator[None]:
        """A decoder with no pad id takes one text at a time, so it is lent one that no text holds."""
        config = self.model.config
        lent = hasattr(config, "pad_token_id") and config.pad_token_id is None
        try:
            if lent:
                config.pad_token_id = -1
            with eval_mode(self.model), full_precision(device_of(self.model)):
                yield
        finally:
            if lent:
                config.pad_token_id = None

    def operations(self, batch: Batch) -> float:
        with self.running(batch.labels.device), autograd_on(), FlopCounterMode(display=False) as counter:
            self.scores(batch)
        return max(1e5, counter.get_total_flops() / len(batch))

    def read_spans(self, example: Example) -> list[range]:
        fields = fields_of(example)
        if not getattr(self.tokenizer, "is_fast", False) or sum(map(len, fields)) < self.max_length:
            return super().read_spans(example)
        found = self.tokenizer(*fields, truncation=True, max_length=self.max_length, return_offsets_mapping=True)
        if len(found["input_ids"]) < self.max_length:
            return super().read_spans(example)
        pairs = list(zip(found.sequence_ids(), found["offset_mapping"], strict=True))
        ends = ([end for own, span in pairs if own == field for end in span] or [0] for field in range(len(fields)))
        return [range(min(each), max(each) + 1) for each in ends]


def _called(function: Any, texts: Sequence[Example]) -> np.ndarray:
    try:
        answer = function(list(texts))
        return np.asarray(answer.detach().cpu().double() if isinstance(answer, Tensor) else answer, float)
    except UsageError:
        raise
    except Exception as error:  # It is the user's code.
        raise UsageError(
            f"The model fails on these texts ({first_line(error)}). It must be fitted, take a list of strings, and "
            "give an array with a score for each class."
        ) from error


class _Probabilities(TextClassifier, ProbabilityClassifier):
    def __init__(self, function: Any) -> None:
        self.function = function

    def probabilities(self, batch: Batch) -> np.ndarray:
        answer = _called(self.function, batch.inputs["text"])
        return checked_probabilities(answer, len(batch), len(self.classes or ()) or None)


class _Logits(TextClassifier):
    def __init__(self, function: Any) -> None:
        self.function = function

    def scores(self, batch: Batch) -> Tensor:
        values = _called(self.function, batch.inputs["text"])
        require(
            values.ndim in (1, 2) and len(values) == len(batch),
            f"The model gave an array of shape {values.shape} for {len(batch)} texts. It must give a row for each.",
        )
        values = np.column_stack([np.zeros(len(batch)), values]) if values.size == len(batch) else values
        return torch.from_numpy(values - np.nanmax(values, axis=1, keepdims=True)).to(
            batch.labels.device, torch.float32
        )


def scoring_classifier(model: Any, texts: Sequence[Example]) -> TextClassifier:
    """For a scikit-learn pipeline, or a function whose answers to these texts show whether they are probabilities."""
    function = getattr(model, "predict_proba", None) or getattr(model, "decision_function", model)
    require(
        callable(function) and not hasattr(getattr(model, "config", None), "id2label"),
        f"With no tokenizer, the model is a scikit-learn pipeline, or a function from a list of strings to scores; "
        f"not a {type(model).__name__}.",
    )
    values = np.atleast_1d(_called(function, texts))
    single = values.size == len(texts)
    within = ((values >= 0) & (values <= 1)).all() and (single or np.allclose(values.sum(-1), 1, atol=1e-3))
    is_function = function is model
    classifier = (_Probabilities if (within if is_function else hasattr(model, "predict_proba")) else _Logits)(function)
    count = classifier.scores(Batch({"text": Strings(texts[:2])}, torch.zeros(len(texts[:2])))).shape[1]
    classifier.classes = [str(name) for name in getattr(model, "classes_", range(count))]
    require(len(classifier.classes) == count, f"The model gives {count} scores for the classes {classifier.classes}.")
    return classifier
