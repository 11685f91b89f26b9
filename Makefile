PYTHON ?= python3
VENV ?= .venv
# DVC runs each stage with the `python` on PATH.
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Relative, because the shell would split an absolute path at its spaces.
BIN := $(VENV)/bin

.PHONY: repro install test test-slow lint bench constraints

repro: install .git
	$(BIN)/dvc repro

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# A source archive has no repository, and DVC needs one with a commit.
.git:
	git init --quiet
	git add --all
	git -c user.name=czsl -c user.email= commit --quiet --message 'Import the source archive'

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(BENCH)

constraints: install
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
