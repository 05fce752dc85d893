PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
BENCH ?= overhead felt_wait execute batch

.PHONY: demo test test-slow bench lint schemas pins

demo: .venv/ready
	$(BIN)/runner demo

test: .venv/dev
	$(BIN)/python -m evals.deterministic --quick

# All that `make test` leaves out. Tests also wait, for disks and deadlines, so there are more workers than CPUs.
test-slow: .venv/dev
	$(BIN)/pytest -q -m slow -n $$(($$(getconf _NPROCESSORS_ONLN) + 2)) --dist loadgroup

# One benchmark alone: make bench BENCH=proxy
bench: .venv/dev
	for name in $(BENCH); do $(BIN)/python -m evals.bench.$$name || exit; done

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/dev
	$(BIN)/python schemas/generate.py schemas
	$(BIN)/python -m evals.decisions schema > schemas/plan.schema.json

# After a change to the dependencies in pyproject.toml, record the versions that are installed.
pins: .venv/dev
	$(BIN)/pip freeze --exclude-editable | grep '==' > constraints.txt

.venv/ready: pyproject.toml constraints.txt
	[ -x $(BIN)/python ] || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml constraints.txt
	[ -x $(BIN)/python ] || $(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@ .venv/ready
