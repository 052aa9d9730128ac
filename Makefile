PYTHON ?= python3
VENV ?= .venv

.PHONY: install fuzz test test-all lint planted benchmark

install: $(VENV)/installed

# Exit code 1 means that a bug was found, which is a success here.
fuzz: $(VENV)/installed
	$(VENV)/bin/gradsift fuzz --max-time 30 || [ $$? -eq 1 ]

test: $(VENV)/installed
	$(VENV)/bin/pytest -n auto -m 'not slow'

test-all: $(VENV)/installed
	$(VENV)/bin/pytest -n auto $(PYTEST_ARGS)

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-logo
	$(VENV)/bin/pyright --pythonpath $(VENV)/bin/python

planted: $(VENV)/installed
	$(VENV)/bin/python ci/planted.py

benchmark: $(VENV)/installed
	$(VENV)/bin/python ci/benchmark.py

$(VENV)/installed: pyproject.toml ci/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint ci/constraints.txt --editable '.[test,lint]'
	touch $@
