PYTHON ?= python3
VENV ?= .venv
# TORCH names another build of torch, such as cpu or cu126. See docs/first-run.md.
TORCH_INDEX ?= https://download.pytorch.org/whl/$(TORCH)
# DVC runs each stage with the `python` on PATH.
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Relative, because the shell would split an absolute path at its spaces.
BIN := $(VENV)/bin

.PHONY: repro install test test-slow test-floors lint bench gpu-check constraints

repro: install .git
	$(BIN)/dvc repro

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
ifdef TORCH
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps \
		--index-url $(TORCH_INDEX) torch torchvision
endif
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# A source archive has no repository, and DVC needs one with a commit.
.git:
	git init --quiet
	git add --all
	git -c user.name=czsl -c user.email= commit --quiet --message 'Import the source archive'

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist worksteal
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest --pretend-gpu --numprocesses 2 tests/test_gpu.py

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 3 --dist worksteal  # three, since DVC often waits

# The lowest versions that pyproject.toml allows, and then those under the latest torch.
FLOORS := $(VENV)/floors
test-floors: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(FLOORS) grimp hypothesis playwright pytest pytest-xdist
	$(FLOORS)/bin/pytest -m 'not slow' --numprocesses 2 --dist worksteal $(TESTS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) $$(grep -E '^torch(vision)?==' constraints.txt)
	$(FLOORS)/bin/pytest tests/serving/test_bundle.py -k its_script

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(BENCH)

# It installs nothing, so that it runs with no network: in $(VENV) if that exists, else with PYTHON.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# Without CUDA's libraries, which each build of torch chooses for itself.
constraints: install
	$(BIN)/python -m pip freeze --exclude-editable \
		| grep -Ev '^(nvidia-|cuda-|triton)' | sed 's/+.*//' > constraints.txt
