PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: install demo test test-all lint sweep bench reference notebooks

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt install.py
	$(PYTHON) install.py $(VENV)
	@touch $@

demo: install
	$(BIN)/heedful train experiment=numbers

test: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not slow"

test-all: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sweep: install
	$(BIN)/heedful train experiment=study/heads_by_layers

bench: install
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/decoding.py

reference: install
	$(BIN)/python scripts/generate_reference.py

notebooks: install
	$(BIN)/python scripts/run_notebooks.py
