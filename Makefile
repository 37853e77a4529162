PYTHON ?= python3
BIN := .venv/bin
VIEWER := graphlens/viewer/static/viewer.gz
PACKAGES := js/node_modules/.package-lock.json
# A file's tests share their models and servers, so each file stays with one worker. In their own
# order the long browser files come early, and the two workers end together.
WORKERS ?= -n 2 --dist loadfile --no-loadscope-reorder
TENSORFLOW ?= 2.16
OTHER := .venv-$(notdir $(PYTHON))-tf$(TENSORFLOW)
COLAB := .venv-colab
COURSE := .venv-course
COLAB_PINS := ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 "tensorflow==2.19.*"
FIREFOX ?= $(shell command -v firefox || command -v firefox-esr)

.PHONY: demo test test-fast test-versions test-on test-colab test-firefox test-pictures reruns lint format build screenshots binder bench

# JUPYTER_FLAGS="--port 9000" passes options on. Jupyter prints its URL and token either way.
demo: .venv/.demo build
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(JUPYTER_FLAGS) \
		--ServerApp.root_dir=notebooks --LabApp.default_url=/lab/tree/01_inside_an_lstm.ipynb

# Many tests start a process, which would compile graphlens again where Python writes no bytecode.
test: lint build
	$(BIN)/python scripts/chromium.py
	$(BIN)/python -m compileall -q graphlens
	$(BIN)/pytest $(WORKERS) $(PYTEST_FLAGS)

test-fast: .venv/.develop build
	$(BIN)/pytest -m "not (browser or subprocess or slow)" $(WORKERS) $(PYTEST_FLAGS)

test-versions:
	$(MAKE) test-on PYTHON=python3.10 TENSORFLOW=2.16
	$(MAKE) test-on PYTHON=python3.13 TENSORFLOW=2.22

# The tests that need no browser, in an environment of their own: .venv-python3.10-tf2.16.
test-on: $(OTHER)/.ready build
	$(OTHER)/bin/pytest --ignore=tests/browser $(WORKERS) $(PYTEST_FLAGS)

test-colab: $(COLAB)/.ready build
	$(COLAB)/bin/python scripts/chromium.py
	$(COLAB)/bin/pytest tests/browser/test_frames.py tests/viewer/test_explorer.py $(PYTEST_FLAGS)

# Playwright 1.66 sends a command that Firefox 153 lacks, so an older one goes in front.
test-firefox: .venv/.develop build
	$(BIN)/python -m pip install --quiet --upgrade --target .venv-firefox "playwright==1.58.*"
	FIREFOX="$(or $(FIREFOX),$(error Install Firefox, or set FIREFOX to its path))" \
		PYTHONPATH=.venv-firefox $(BIN)/pytest -k "notebook_7 or lesson_1" $(PYTEST_FLAGS) \
		tests/browser/test_other_front_ends.py tests/browser/test_kept_outputs.py

# Compares the picture with every built-in Keras layer and each family of keras.applications.
test-pictures: .venv/.develop
	GRAPHLENS_PICTURES=all $(BIN)/pytest tests/diagram/truth $(PYTEST_FLAGS)

reruns: .venv/.develop build
	$(BIN)/python -m scripts.reruns

lint: .venv/.develop $(PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/schema.py --check
	cd js && npm run --silent check

format: .venv/.develop $(PACKAGES)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python scripts/schema.py
	cd js && npm run --silent format

build: $(VIEWER)

screenshots: .venv/.develop build
	$(BIN)/python scripts/chromium.py
	$(BIN)/python -m scripts.screenshots

binder: .venv/.develop
	$(BIN)/python scripts/chromium.py
	$(BIN)/python -m scripts.binder

# BENCH_FLAGS=--help lists the options. pip has compiled the peers, so we are compiled too.
bench: .venv/.develop $(COURSE)/.ready build
	$(BIN)/python scripts/chromium.py
	$(BIN)/python -m compileall -q graphlens
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

$(VIEWER): $(PACKAGES) js/build.mjs $(shell find js/src -type f)
	cd js && npm run --silent build

$(PACKAGES): js/package-lock.json
	cd js && npm ci --include=dev --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python $(PACKAGES)
	$(BIN)/python -m pip install -e ".[lab,lite]"
	touch $@

.venv/.develop: pyproject.toml | $(BIN)/python $(PACKAGES)
	$(BIN)/python -m pip install --quiet -e ".[lab,test,lint]"
	touch $@ .venv/.demo

$(OTHER)/.ready: pyproject.toml | $(PACKAGES)
	$(PYTHON) -m venv $(OTHER)
	$(OTHER)/bin/python -m pip install --quiet -e ".[test]" \
		"tensorflow==$(TENSORFLOW).*" "tf_keras==$(TENSORFLOW).*"
	touch $@

$(COLAB)/.ready: pyproject.toml | $(PACKAGES)
	$(PYTHON) -m venv $(COLAB)
	$(COLAB)/bin/python -m pip install --quiet -e . $(COLAB_PINS) nbformat playwright pytest
	touch $@

$(COURSE)/.ready: pyproject.toml | $(PACKAGES)
	$(PYTHON) -m venv $(COURSE)
	$(COURSE)/bin/python -m pip install --quiet -e ".[lab,lite]"
	touch $@
