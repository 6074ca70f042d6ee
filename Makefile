# Each target installs what it needs into $(VENV). For another Python: make test PYTHON=python3.15 VENV=.venv-3.15
PYTHON ?= python3
VENV ?= .venv
PEERS_PYTHON ?= python3.12
PEERS_VENV ?= .venv-peers
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-all lint docs notebooks bench bench-defaults bench-gpu check-wheel
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-all: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Builds the manual in build/site. Any warning fails it.
docs: $(VENV)/has-docs
	$(BIN)/mkdocs build

# Executes every notebook. To store the new outputs in them: make notebooks ARGS=--inplace
notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter-execute --timeout=300 $(ARGS) notebooks/*.ipynb

# Run it with Python 3.14, since glum and OSQP have no builds for 3.15.
# PyTorch is a peer too, but its default build is several GB: install the CPU build by hand.
bench: $(VENV)/has-bench $(PEERS_VENV)/installed
	$(PEERS_VENV)/bin/python -m benchmarks --peers $(ARGS)
	$(BIN)/python -m benchmarks $(ARGS)

bench-defaults: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.defaults $(ARGS)

# Needs no network, so it uses the Python that has JAX for this machine's accelerator. ARGS=--small runs anywhere.
bench-gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

# Installs a built wheel in a new environment, and runs the demo where the checkout cannot be imported.
check-wheel:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(PYTHON) -m venv "$$away/venv"; cp examples/demo.py "$$away"; cd "$$away"; \
	venv/bin/pip wheel --quiet --disable-pip-version-check --no-deps "$(CURDIR)"; \
	venv/bin/pip install --quiet --disable-pip-version-check --no-compile "$$(echo jaxerm-*.whl)[demo]"; \
	venv/bin/python demo.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("jaxerm needs Python 3.14 or newer: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@

# adelie and python-glmnet have builds for Python 3.12, but not 3.14. adelie asks for an old NumPy, but works with a new
# one, and imports ipython and matplotlib.
$(PEERS_VENV)/installed:
	$(PEERS_PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/pip install --quiet --disable-pip-version-check ipython matplotlib pandas scikit-learn
	$(PEERS_VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: adelie python-glmnet
	touch $@
