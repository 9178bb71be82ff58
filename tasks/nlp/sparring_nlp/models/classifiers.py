"""Models as classifiers of strings. This module has their base, and the one for a transformers model."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import scores_in
from sparring.core.batches import Batch, Strings
from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.evaluation.classifier import Classifier, Inputs
from sparring.evaluation.multi_label import OneLabel, is_multi_label
from sparring.methods.losses import margin
from sparring.runtime.models import device_of, eval_mode
from sparring.runtime.precision import full_precision
from sparring_nlp.data.texts import Example, Texts, Written, columns_of, fields_of
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.data.window import Tokens, Window
from sparring_nlp.models.adapter import ONE_OUTPUT
from sparring_nlp.models.anatomy import classes_of, embedding_table, pad_id_of, padding_lent
from sparring_nlp.models.first_token import encoder_layers, first_token_only
from sparring_nlp.models.plain_call import check_against_plain_call

if TYPE_CHECKING:
    from transformers import PreTrainedModel

TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}
CHARACTERS_PER_TOKEN = 20  # A longer text is mostly unread, and is tokenised only once however often it is scored.
PADDING_OF_A_PASS = 64  # Tokens. In a search, one more pass takes about as long as so many.
PROBES = ("The film was very good, but call 0800 now!", "A poor plot")
NAME_ONE_LABEL = (
    "Measure one label at a time, on real text: --edits 1 --attacked-class LABEL, or in Python "
    "TextThreat(attacked_class=LABEL)."
)


class TextClassifier(Classifier):
    """Scores the strings that a batch holds under "text". It starts with the model's own decision.

    Attributes:
        window: what it reads of a text, where that is known.
        label: of a multi-label model, the one that is measured.
    """

    at_once = 16
    window: Window | None = None
    label: OneLabel | None = None

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def examples(self, texts: Texts) -> Written:
        return Written(texts)

    def check(self, examples: Written) -> None:
        """Stop if its answers on a few of these are not the model's own."""

    def searching(self) -> AbstractContextManager[object]:
        """A context in which it may answer faster, with scores that differ by rounding."""
        return nullcontext()

    def token_values(self, example: Example, label: int) -> np.ndarray | None:
        """How much each token of the vocabulary speaks against the label in this text; None if no gradient says."""
        return None

    def raw(self, batch: Batch) -> list[Example]:
        return list(batch.inputs["text"])

    def read(self, raw: Sequence[str | Sequence[str]], batch: Batch) -> Inputs:
        texts = Strings(each if isinstance(each, str) else tuple(each) for each in raw)
        require(len(texts) == len(batch), f"The attack gave {len(texts)} texts for {len(batch)} examples.")
        return {"text": texts}


class TransformerClassifier(TextClassifier):
    """Texts that tokenise alike are scored once. Outside a search, each pass takes texts of one length, unpadded.

    Args:
        attacked: the label to measure, by name or number, if the model is a multi-label one.
    """

    window: Window

    def __init__(self, model: "PreTrainedModel", window: Window, attacked: object = None) -> None:
        self.model = model
        self.window = window
        classes = classes_of(model)
        if is_multi_label(model.config):
            self.label = OneLabel.named(attacked, classes, model.name_or_path or "The model", NAME_ONE_LABEL)
            classes = self.label.classes
        require(len(classes) > 1, ONE_OUTPUT)
        self.decision = Decision(classes)
        self._is_shortened = False
        self._remembered = lru_cache(256)(self._tokenised)

    @property
    def device(self) -> torch.device:
        return device_of(self.model)

    def examples(self, texts: Texts, with_text: bool = True) -> Tokenised:
        return Tokenised(texts, self.window, pad_id_of(self.model), with_text)

    def check(self, examples: Written) -> None:
        assert isinstance(examples, Tokenised)
        check_against_plain_call(self._outputs, self.model, examples)

    def scores(self, batch: Batch) -> Tensor:
        return self._measured(self._outputs(batch))

    def _measured(self, outputs: Tensor) -> Tensor:
        return outputs if self.label is None else self.label.logits(outputs)

    def _outputs(self, batch: Batch) -> Tensor:
        tokens = self._tokens(batch.inputs["text"])
        first_with: dict[tuple[int, ...], int] = {}
        firsts = [
            first_with.setdefault(tuple(itertools.chain(*inputs)), row)
            for row, inputs in enumerate(zip(*tokens.values(), strict=True))
        ]
        lengths = [len(ids) for ids in tokens["input_ids"]]
        order = sorted(first_with.values(), key=lengths.__getitem__)
        parts = [self._one_pass(tokens, rows) for rows in self._passes(order, lengths)]
        place = {row: at for at, row in enumerate(order)}
        return torch.cat(parts)[[place[row] for row in firsts]].to(batch.labels.device)

    def _passes(self, order: list[int], lengths: list[int]) -> Iterator[list[int]]:
        """The rows of each pass, from all in the order of their lengths."""
        most_tokens = TOKENS_AT_ONCE.get(self.device.type, 8192)
        most_padding = PADDING_OF_A_PASS if self._is_shortened else 0
        rows: list[int] = []
        real = 0
        for row in order:
            padding = len(rows) * lengths[row] - real
            if rows and (padding > most_padding or (len(rows) + 1) * lengths[row] > most_tokens):
                yield rows
                rows = []
                real = 0
            rows.append(row)
            real += lengths[row]
        yield rows

    def _tokens(self, texts: Sequence[Example]) -> Tokens:
        longest = max(len(text) for example in texts for text in fields_of(example))
        if longest <= CHARACTERS_PER_TOKEN * self.window.length:
            return self._tokenised(tuple(texts))
        each = [self._remembered((example,)) for example in texts]
        return {name: [tokens[name][0] for tokens in each] for name in each[0]}

    def _tokenised(self, texts: tuple[Example, ...]) -> Tokens:
        return self.window.tokens(columns_of(texts), max(0, pad_id_of(self.model) or 0))

    def _one_pass(self, tokens: Tokens, rows: list[int]) -> Tensor:
        lengths = np.array([len(tokens["input_ids"][row]) for row in rows])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        arrays = {"attention_mask": is_real.astype(np.int64)}
        for name, values in tokens.items():
            padding = max(0, pad_id_of(self.model) or 0) if name == "input_ids" else 0
            arrays[name] = np.full(is_real.shape, padding, np.int64)
            arrays[name][is_real] = list(itertools.chain.from_iterable(values[row] for row in rows))
        inputs = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        with padding_lent(self.model, inputs) as padded:
            return scores_in(self.model(**padded), len(rows)).float()

    @contextmanager
    def searching(self) -> Iterator[None]:
        layers = None if self._is_shortened else self._shortened_layers
        if layers is None:
            yield
            return
        self._is_shortened = True
        try:
            with first_token_only(layers):
                yield
        finally:
            self._is_shortened = False

    @cached_property
    def _shortened_layers(self) -> nn.ModuleList | None:
        """Its encoder's layers, if its answer is seen to need only the first token of the last, with padding or not."""
        layers = encoder_layers(self.model)
        if layers is None:
            return None
        tokens = self._tokens(PROBES)
        with torch.no_grad():
            whole = torch.cat([self._one_pass(tokens, [row]) for row in (0, 1)])
            try:
                with first_token_only(layers):
                    short = self._one_pass(tokens, [0, 1])
            except (IndexError, RuntimeError):  # A head that reads other tokens finds them missing.
                return None
        return layers if torch.allclose(short, whole, rtol=1e-4, atol=1e-5) else None

    def token_values(self, example: Example, label: int) -> np.ndarray | None:
        table = embedding_table(self.model)
        if table is None or not isinstance(table.weight, Tensor):  # A quantised table has a method of that name.
            return None
        looked_up: list[Tensor] = []

        def keep(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            looked_up.append(output.detach().requires_grad_())
            return looked_up[-1].clone()

        with torch.enable_grad(), table.register_forward_hook(keep):
            scores = self._measured(self._one_pass(self._tokens([example]), [0]))
            lead = margin(scores, torch.tensor([label], device=self.device))
            if not (looked_up and lead.requires_grad):
                return None
            (gradient,) = torch.autograd.grad(lead.sum(), looked_up[0], materialize_grads=True)
        weights = table.weight.detach()
        return (
            (weights @ gradient.flatten(0, -2).sum(0) / weights.norm(dim=1)).nan_to_num(0, 0, 0).float().cpu().numpy()
        )

    @contextmanager
    def running(self, device: torch.device) -> Iterator[None]:
        with eval_mode(self.model), full_precision(self.device):
            yield

    def operations(self, batch: Batch) -> float:
        with self.running(batch.labels.device), autograd_on(), FlopCounterMode(display=False) as counter:
            self.scores(batch)
        return max(1e5, counter.get_total_flops() / len(batch))


def clean_answers(classifier: Classifier, examples: Examples, device: torch.device, at_once: int = 32) -> Tensor:
    """The class that it gives each example."""
    with classifier.running(device), torch.no_grad():
        batches = (examples.batch(rows).to(device) for rows in torch.arange(len(examples)).split(at_once))
        return torch.cat([classifier.logits(batch).argmax(1).cpu() for batch in batches])
