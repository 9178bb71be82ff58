PYTHON ?= python3
BIN := .venv/bin
BENCH := PYTHONPATH=.venv-peers $(BIN)/python benchmarks

.PHONY: demo test bench bench-gpu bench-evaluation bench-trees bench-harden bench-proofs bench-text race

demo: .venv/installed
	$(BIN)/sparring demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

bench: .venv/installed .venv-peers/installed
	for name in startup training_step aroid tables text scale files; do $(BENCH)/$$name.py --device cpu || exit; done

bench-gpu: .venv/installed .venv-peers/installed
	$(BENCH)/training_step.py --device cuda --compile
	$(BENCH)/aroid.py --device cuda

bench-evaluation: .venv/installed .venv-peers/installed
	$(BENCH)/evaluation.py
	$(BENCH)/cheapest.py
	$(BENCH)/image_threats.py --device cpu
	$(BENCH)/evidence.py --device cpu

bench-trees: .venv/installed .venv-peers/installed
	$(BENCH)/trees.py
	$(BENCH)/black_box.py

bench-harden: .venv/installed
	$(BENCH)/hardening.py

bench-proofs: .venv/installed
	$(BENCH)/table_proofs.py
	$(BENCH)/proofs.py
	$(BENCH)/verdicts.py

bench-text: .venv/installed .venv-peers/installed
	$(BENCH)/typos.py
	$(BENCH)/text_audit.py
	$(BENCH)/text_peers.py

race: .venv/installed .venv-peers/installed
	$(BENCH)/race.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[all,dev]"
	touch $@

# The peers pin old libraries, so they live apart and borrow the project's torch, which also keeps the race fair.
.venv-peers/installed: benchmarks/peers.txt
	$(BIN)/pip install --no-deps --upgrade --target .venv-peers --requirement $<
	touch $@
