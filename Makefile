# Each target sets up what it needs in $(VENV). Only Python 3.14 or newer is required.
# The extras `atari` and `ray`, and so the tests, need the version in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test test-learning lint docs benchmark compatibility gpu

train: $(VENV)/.installed
	$(BIN)/outrider train four-rooms

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m "not learning" $(ARGS)

test-learning: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m learning $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate_settings.py
	$(BIN)/python docs/generate_results.py $(ARGS)

benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/speed.py $(ARGS)

compatibility: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet "gymnasium[box2d,jax]" popgym
	$(BIN)/python benchmarks/compatibility.py $(ARGS)

GPU_TESTS := networks replay learners agents training api/test_resume.py envs/test_atari.py
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/.installed-gpu
	$(BIN)/python -c "import jax; print(jax.devices('gpu'))"
	$(BIN)/pytest -n 2 $(GPU_TESTS:%=tests/%)
	$(BIN)/python benchmarks/speed.py --only pong --scale 5 $(ARGS)
	$(BIN)/python benchmarks/speed.py --only seeds $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable ".[dev]"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-gpu: $(VENV)/.installed-dev
	$(BIN)/pip install --editable ".[gpu]"
	touch $@
