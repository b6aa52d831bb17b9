PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

# Many tests start trimtab anew, which without bytecode takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs lock

demo: $(READY)
	$(BIN)/trimtab recommend --demo

# More workers than a small machine has cores, since the lab's tests mostly wait.
test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check . tests/lab/cluster
	$(BIN)/ruff format --check . tests/lab/cluster
	$(BIN)/mypy
	$(BIN)/lint-imports

# Also writes the CRDs, and the types of the Python API's keywords.
docs: $(READY)
	$(BIN)/python -m trimtab.cli.reference

# Keeps the present pins where it can; `make lock LOCK_FLAGS=--upgrade` takes the newest.
lock:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make lock' -o requirements-dev.txt $(LOCK_FLAGS)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile \
		-r requirements-dev.txt -e .
	@touch $@
