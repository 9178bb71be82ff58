import os
import random
from pathlib import Path

import pandas as pd
import pytest
import torch

from sparring.cli.main import main

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
if os.environ.get("SPARRING_DATA"):  # Some tests change folder.
    os.environ["SPARRING_DATA"] = str(Path(os.environ["SPARRING_DATA"]).resolve())

GOOD, BAD, OTHER = ["good", "great", "fine"], ["bad", "awful", "poor"], ["the", "film", "was", "very", "quite", "plot"]
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
ARCHITECTURES = {
    "bert": TINY,
    "roberta": TINY,
    "deberta": TINY | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "pooler_hidden_size": 16},
    "deberta-v2": TINY | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "pooler_hidden_size": 16},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32},
    "bart": {
        "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
        "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "eos_token_id": 3,
    },
}  # fmt: skip


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """Gives a path under SPARRING_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("SPARRING_DATA") or "/nowhere", name)
        if not path.exists():
            pytest.skip(f"needs the real data: {name} under SPARRING_DATA")
        return path

    return find


@pytest.fixture(scope="session")
def tiny_text_model(tmp_path_factory):
    """Gives the folder of a tiny random model of a real transformers class, with a tokenizer."""
    folders = {}

    def make(architecture="bert", dtype=torch.float32, **changes):
        from transformers import AutoConfig, AutoModelForSequenceClassification, BertTokenizer

        key = architecture, dtype, repr(changes)
        if key not in folders:
            words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *OTHER]
            sizes = ARCHITECTURES[architecture] | {
                "vocab_size": len(words),
                "max_position_embeddings": 132,
                "pad_token_id": 0,
            }
            if architecture == "xlnet":  # Its positions are relative.
                del sizes["max_position_embeddings"]
            folders[key] = tmp_path_factory.mktemp("models") / architecture
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                config = AutoConfig.for_model(
                    architecture, **sizes | {"num_labels": 2, "initializer_range": 0.1} | changes
                )
                AutoModelForSequenceClassification.from_config(config).to(dtype).save_pretrained(folders[key])
            names = ["input_ids", "attention_mask"]
            tokenizer = BertTokenizer(
                vocab={word: number for number, word in enumerate(words)}, model_input_names=names
            )
            tokenizer.save_pretrained(folders[key])
        return folders[key]

    return make


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """A CSV of made-up reviews, whose label follows from one word."""
    draw, rows = random.Random(0), []
    for number in range(200):
        words = [*draw.choices(OTHER, k=draw.randint(2, 7)), draw.choice([BAD, GOOD][number % 2])]
        rows.append({"text": " ".join(draw.sample(words, len(words))), "label": ["dislike", "like"][number % 2]})
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.fixture
def command(capsys):
    """Runs `sparring` in this process, checks its exit status, and gives what it printed."""

    def run(line, *more, status=0):
        try:
            main([*line.split(), *map(str, more)])
            ended = 0
        except SystemExit as stop:
            ended = stop.code
        printed = "".join(capsys.readouterr())
        assert ended == status, printed
        return printed

    return run
