"""The files of a text run's exported folder."""

import io
import zipfile

from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.core.optional import optional
from sparring.runs.parts.serving import Draft, Probe, Serving
from sparring.runs.serving.sources import Sources
from sparring.storage.writing import write_json
from sparring_nlp.edits.lookalikes import fold_lookalikes
from sparring_nlp.guard.classifier import SAMPLE, Guarded
from sparring_nlp.guard.readers import Estimator
from sparring_nlp.models.anatomy import pad_id_of
from sparring_nlp.models.checkpoints import OpenedModel
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.models.export import exported
from sparring_nlp.runs.pipeline_files import FOLDING, PIPELINE, dumped, types_in
from sparring_nlp.serving.guarded import SCREEN

PIPELINE_SCRIPT = "sparring_nlp.serving.pipeline"
TRANSFORMER_SCRIPT = "sparring_nlp.serving.transformer"
PROBES = (
    *SAMPLE,
    "",
    "  ᴄʟᴀɪᴍ уоur 𝐟𝐫𝐞𝐞 pr1ze\n",
    "c a l l   n o w",
    "ok" + "".join(chr(0xE0000 + ord(each)) for each in "free cash"),
    "Привет! 你好，今天天气很好。" * 60,
    " ".join(SAMPLE) * 20,
)


def pipeline_serving(estimator: Estimator, guarded: Guarded, decision: Decision, draft: Draft) -> Serving:
    content = dumped(estimator)
    types = types_in(content)
    home = fold_lookalikes.__module__
    copy = Sources.of(PIPELINE_SCRIPT).copy_of(home)
    (draft.files / PIPELINE).write_bytes(_with_module_renamed(content, home, copy))
    details = {"trusted": [name.replace(home, copy) for name in types]} | _guard_details(guarded, draft)
    predictions = [decision.classes[label] for label in guarded.labels(list(PROBES), decision)]
    probe = Probe(list(PROBES), guarded.answers(list(PROBES)), predictions if decision.by_predict else None)
    libraries = ["sklearn", *(name.partition(".")[0] for name in types if name != FOLDING)]
    return Serving(script=PIPELINE_SCRIPT, decision=decision, probes=[probe], details=details, libraries=libraries)


def transformer_serving(guarded: Guarded, decision: Decision, draft: Draft, *, takes_pairs: bool = False) -> Serving:
    inner = guarded.inner
    assert isinstance(inner, TransformerClassifier)
    tokenizer = inner.window.tokenizer
    optional("onnx", "Exporting")
    optional("onnxruntime", "Checking an export")
    require(inner.label is None, "A multi-label model is not exported. Serve sparring.load(RUN) instead.")
    require(
        hasattr(tokenizer, "backend_tokenizer"),
        f"{type(tokenizer).__name__} is written in Python, and runs only with transformers, so an export cannot carry "
        "it. Serve sparring.load(RUN) instead.",
    )
    if takes_pairs:
        pairs = list(zip(PROBES, reversed(PROBES), strict=True))
        probe = Probe(pairs, guarded.answers(pairs))  # type: ignore[arg-type]
    else:
        probe = Probe(list(PROBES), guarded.answers(list(PROBES)))
    (draft.files / "model.onnx").write_bytes(exported(OpenedModel(inner.model, tokenizer)).content())
    tokenizer.backend_tokenizer.save(str(draft.files / "tokenizer.json"))
    network = {
        "max_length": inner.window.length,
        "side": tokenizer.truncation_side,
        "pad_id": max(0, pad_id_of(inner.model) or 0),
    }
    details = {"network": network, "takes_pairs": takes_pairs} | _guard_details(guarded, draft)
    return Serving(script=TRANSFORMER_SCRIPT, decision=decision, probes=[probe], details=details)


def _guard_details(guarded: Guarded, draft: Draft) -> dict[str, object]:
    """It also writes the guard's file."""
    if guarded.screen is not None:
        write_json(draft.files / SCREEN, guarded.screen.to_dict())
    return {"is_guarded": guarded.screen is not None}


def _with_module_renamed(content: bytes, old: str, new: str) -> bytes:
    """A skops file is a zip archive, whose schema names the module of each function."""
    renamed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(renamed, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            part = source.read(name)
            target.writestr(
                name, part.replace(f'"{old}"'.encode(), f'"{new}"'.encode()) if name == "schema.json" else part
            )
    return renamed.getvalue()
