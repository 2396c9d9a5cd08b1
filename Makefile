# Each target sets up all that it needs, in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: train test test-peers lint bench clean

train: .venv/built
	$(BIN)/minirnn train $(ARGS)

test: .venv/built
	$(BIN)/python -m pytest -q

test-peers: .venv/built .venv/peers
	$(BIN)/python -m pytest -q tests/peers

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pyx/*.pyx pyx/*.pxi
	$(BIN)/mypy
	$(BIN)/lint-imports

# Those two variables, where a machine sets them, hold the peers' BLAS to slower code.
bench: .venv/built .venv/peers
	for name in $(or $(ONLY),grid step options conv memory); do \
	    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python tests/benchmarks/$$name.py $(ARGS) || exit; done

clean:
	rm -rf .venv build minirnn/kernels/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(wildcard pyx/*) | $(BIN)/python
	@echo "Installing minirnn and compiling its kernels, which takes a minute or so."
	$(PIP) --editable ".[test]"
	touch $@

# An extra's packages alone, so that the kernels are not compiled again.
.venv/peers .venv/lint: .venv/%: pyproject.toml | .venv/built
	$(PIP) $$($(BIN)/python -c "import tomllib; \
	    print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'])")
	touch $@
