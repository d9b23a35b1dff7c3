PYTHON ?= python3
VENV ?= .venv
INSTALL = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable

export ORT_DISABLE_TELEMETRY = 1

.PHONY: serve test fuzz lint

# Serves the example models. Pass flags or your own models as ARGS.
serve: $(VENV)/.serve
	$(VENV)/bin/ndserve serve $(ARGS)

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Ten minutes for each parser. Pass the names of some, or --seconds, as ARGS.
fuzz: $(VENV)/.test
	$(VENV)/bin/python -m tests.fuzz $(ARGS)

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ndserve needs Python 3.11 or later; pass PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) '.[$*]'
	@touch $@
