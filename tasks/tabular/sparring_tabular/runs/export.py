"""A table network as an ONNX graph, with the reading of its cells inside."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from sparring.core.errors import require
from sparring.core.optional import optional
from sparring.files.names import folded
from sparring.runs.onnx_models import OUTPUT, Export
from sparring_tabular.estimator import AdversarialClassifier
from sparring_tabular.schema import Categorical, Schema

OPSET = 20  # The first with regular expressions.
IR_VERSION = 9


class _Graph:
    def __init__(self) -> None:
        self.onnx = optional("onnx", "Exporting")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: Any, dtype: type = np.float64) -> str:
        self.constants.append(
            self.onnx.numpy_helper.from_array(np.asarray(values, dtype), f"/constant{len(self.constants)}")
        )
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"/value{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def cast(self, values: str, kind: str = "DOUBLE", output: str | None = None) -> str:
        return self("Cast", values, output=output, to=getattr(self.onnx.TensorProto, kind))

    def column(self, values: str) -> str:
        return self("Unsqueeze", values, self.constant([1], np.int64))


def _pattern(category: str) -> str:
    """The spellings of a category that Sparring reads alike: any case and spacing, a final full stop, 1.0 for 1."""
    forms = (unicodedata.normalize(form, category).removesuffix(".") for form in ("NFC", "NFD"))
    stems = sorted({folded(category), category.removesuffix("."), *forms})
    full_stop = r"\." if folded(category).endswith(".") else r"\.?"  # Only one is ever taken off.
    choices = [r"[\s\pZ]+".join(map(_escaped, stem.split())) + full_stop for stem in stems]
    if re.fullmatch(r"[-+]?\d+", category):  # Three zeros may be thousands, so 1,000 is another category than 1.
        choices.append(_escaped(category) + r"[.,](?:0{1,2}|0{4,})")
    return "|".join(choices)


def _escaped(word: str) -> str:
    """For RE2, which refuses a backslash before anything but ASCII punctuation."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", word)


def _one_hot(graph: _Graph, block: Categorical) -> str:
    """One regular expression for each bit of the category's number. No match gives 0, which is no category."""
    numbers = np.arange(1, len(block.categories) + 1)
    number = graph.constant(0)
    for bit in (1 << place for place in range(len(numbers).bit_length())):
        choices = "|".join(_pattern(name) for name, each in zip(block.categories, numbers, strict=True) if each & bit)
        found = graph("RegexFullMatch", block.name, pattern=rf"(?i)[\s\pZ]*(?:{choices})[\s\pZ]*")
        number = graph("Add", number, graph("Mul", graph.cast(found), graph.constant(bit)))
    return graph.cast(graph("Equal", graph.column(number), graph.constant(numbers)))


def _encoded(graph: _Graph, schema: Schema) -> str:
    """As `Encoder` makes it: standardised numbers, a flag for each column that had gaps, then one-hot blocks."""
    parts = []
    if schema.numeric:
        numbers = graph("Concat", *(graph.column(column.name) for column in schema.numeric), axis=1)
        fill = graph.constant([column.fill for column in schema.numeric])
        mean = graph.constant([column.mean for column in schema.numeric])
        std = graph.constant([column.std for column in schema.numeric])
        filled = graph("Where", graph("IsNaN", numbers), fill, numbers)
        parts.append(graph.cast(graph.cast(graph("Div", graph("Sub", filled, mean), std), "FLOAT")))
        parts += [graph.column(graph.cast(graph("IsNaN", column.name))) for column in schema.numeric if column.gaps]
    return graph("Concat", *parts, *(_one_hot(graph, block) for block in schema.categorical), axis=1)


def _model(graph: _Graph, schema: Schema, classes: int) -> Any:
    """With an input for each column that is used."""
    helper = graph.onnx.helper
    kinds = graph.onnx.TensorProto
    texts = {block.name for block in schema.categorical}
    inputs = [
        helper.make_tensor_value_info(name, kinds.STRING if name in texts else kinds.DOUBLE, ["rows"])
        for name in schema.columns
        if name in schema.used
    ]
    output = helper.make_tensor_value_info(OUTPUT, kinds.FLOAT, ["rows", classes])
    return helper.make_model(
        helper.make_graph(graph.nodes, "table", inputs, [output], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )


def exported(estimator: AdversarialClassifier) -> Export:
    schema = estimator.schema_
    require(
        OUTPUT not in schema.used,
        f"A column is named {OUTPUT!r}, as the graph's output is. Rename it, and train again.",
    )
    graph = _Graph()
    values = _encoded(graph, schema)
    for layer in estimator.network_:
        if isinstance(layer, nn.Linear):
            weight = graph.constant(layer.weight.T.detach().numpy())
            values = graph("Add", graph("MatMul", values, weight), graph.constant(layer.bias.detach().numpy()))
        else:
            values = graph("Max", values, graph.constant(0))
    graph.cast(graph("Softmax", values, axis=1), "FLOAT", OUTPUT)
    model = _model(graph, schema, len(estimator.classes_))
    batches = _trial_batches(schema)
    checks = [(rows, estimator._probabilities(schema.read(pd.DataFrame(rows), lambda text: None))) for rows in batches]
    return Export(model, estimator.class_names_, checks)


def trial_frames(schema: Schema) -> list[pd.DataFrame]:
    """Made-up rows, on which an export is checked."""
    return [pd.DataFrame(rows) for rows in _trial_batches(schema)]


def _trial_batches(schema: Schema) -> list[dict[str, np.ndarray]]:
    most = max([200, *(len(block.categories) * 3 + 2 for block in schema.categorical)])
    return [_trial_rows(schema, 1), _trial_rows(schema, most)]


def _trial_rows(schema: Schema, count: int) -> dict[str, np.ndarray]:
    """With gaps, every category in several spellings, and one that is new."""
    random = np.random.default_rng(0)
    rows = {}
    for column in schema.numeric:
        rows[column.name] = np.where(random.random(count) < 0.1, np.nan, random.normal(column.mean, column.std, count))
    for block in schema.categorical:
        names = [*block.categories, "", "a new category", *(f" {name} " for name in block.categories)]
        names += [name.upper() for name in block.categories if name.isascii()]
        rows[block.name] = random.permutation(np.resize(np.array(names, object), count))
    return rows
