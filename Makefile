PYTHON ?= python3
BIN := .venv/bin
TESTS ?= tests

.PHONY: demo test lint schemas pins

demo: .venv/ready
	$(BIN)/runner demo

test: .venv/ready
	$(BIN)/pytest -q -n auto --dist worksteal $(TESTS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/ready
	$(BIN)/python schemas/generate.py schemas

# After a change to the dependencies in pyproject.toml, record the versions that are installed.
pins: .venv/ready
	$(BIN)/pip freeze --exclude-editable --exclude uv | grep '==' > constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@
