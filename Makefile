PYTHON ?= python3
VENV ?= .venv
JS_TOOLS = .ci/tools/js
LOWEST = .ci/tools/lowest
INSTALL = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable

export ORT_DISABLE_TELEMETRY = 1
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test clients libraries reliability fuzz lint lowest-versions gpu-check

# Serves the example models. Pass flags or your own models as ARGS.
serve: $(VENV)/.serve
	$(VENV)/bin/ndserve serve $(ARGS)

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Triton's and KServe's clients, schemathesis and locust, which `make test` then runs too.
clients: .ci/tools/clients/.installed

.ci/tools/clients/.installed: tests/stock_clients/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

# The libraries of pictures, texts and tables that tests/libraries compares with. torch comes from
# conda-forge, as PyPI's brings gigabytes of CUDA. YOLOX needs it, and a C++ compiler, to build.
libraries: .ci/tools/libraries/.installed

.ci/tools/libraries/.installed: tests/libraries/requirements.txt
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
		python=3.11 pip nomkl numpy=2.4.6 pytorch-cpu=2.10.0 'torchvision=0.26.0=cpu*'
	$(@D)/bin/python -m pip install --quiet --no-deps --no-build-isolation --no-compile --requirement $<
	@touch $@

# The long forms, on a machine that does nothing else.
reliability: $(VENV)/.test
	$(VENV)/bin/python -m pytest --long --capture=no --verbose tests/reliability $(ARGS)

# Ten minutes for each parser. Pass the names of some, or --seconds, as ARGS.
fuzz: $(VENV)/.test
	$(VENV)/bin/python -m tests.fuzz $(ARGS)

lint: $(VENV)/.lint $(JS_TOOLS)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(JS_TOOLS)/node_modules/.bin/biome ci --error-on-warnings
	$(JS_TOOLS)/node_modules/.bin/tsc

# The console's linter and type checker. They need Node.js, which nothing else does.
$(JS_TOOLS)/.installed: Makefile
	npm install --silent --no-audit --no-fund --no-save --prefix $(@D) @biomejs/biome@2.6.12 typescript@7.1.2
	@touch $@

# Serves a model of each kind, over each transport, with the lowest versions that pyproject.toml allows.
lowest-versions: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest --all tests/deploy/test_kinds.py tests/test_transports.py \
		tests/loading/test_hub.py tests/processing/test_tokenizer.py \
		tests/server/http/test_observability.py $(ARGS)

$(LOWEST)/.installed: UV = $(@D)/bin/uv pip --quiet --no-cache --system-certs
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet uv==0.14.0
	$(UV) compile --python $(@D) --resolution lowest-direct --only-binary :all: \
		--extra grpc --extra otel --output-file $(@D)/versions.txt $<
	$(UV) install --python $(@D) --constraints $(@D)/versions.txt --editable '.[test]'
	@touch $@

# Fails without a working GPU. Pass flags for the benchmark as ARGS.
gpu-check: $(VENV)/.test,cuda
	$(VENV)/bin/python -c 'import sys; from ndserve.runtime.devices import probe_cuda; sys.exit(probe_cuda())'
	NDSERVE_DEVICE=cuda $(VENV)/bin/python -m pytest --all tests/conformance tests/oracle/test_fixtures.py tests/layers tests/transforms/gradients tests/tasks/test_texts.py tests/tasks/test_tables.py
	$(VENV)/bin/python -m benchmarks --device cuda --peers $(ARGS)

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ndserve needs Python 3.11 or later; pass PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) .
	@touch $@

# Most of these packages' modules are never imported, and the others are compiled when they are.
$(VENV)/.test $(VENV)/.test,cuda $(VENV)/.lint: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) '.[$*]' --no-compile
	@touch $@
