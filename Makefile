PYTHON ?= python3
VENV ?= .venv
PRESET ?= resnet50
CONFIGS ?= presets examples/config.yaml
REQUIREMENTS ?= requirements/test.txt
BIN := $(VENV)/bin

.PHONY: show test lint docs bench check trace compile

show: $(VENV)/.installed  ## set up, and show a preset
	@$(BIN)/ipuopts show $(PRESET)

test: $(VENV)/.test  ## set up, and run the tests
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed  ## rewrite the generated pages and types
	$(BIN)/python tools/generate.py

bench: $(VENV)/.test  ## in an environment that holds only the package, as a user's would; `trace` needs torch too
	$(PYTHON) -m venv --clear $(VENV)-bench
	$(VENV)-bench/bin/pip install -q .
	$(VENV)-bench/bin/python benchmarks/run.py
	$(BIN)/python benchmarks/trace.py
	$(BIN)/python benchmarks/step.py
	$(BIN)/python benchmarks/search.py

check: $(VENV)/.installed  ## the first stage of CI: runs anywhere
	$(BIN)/ipuopts check $(CONFIGS) --strict --quiet

trace: $(VENV)/.test  ## the second stage: needs torch
	$(BIN)/ipuopts trace --compiles all --strict examples/train.py --config examples/config.yaml

compile:  ## the third stage: run it where the Poplar SDK is enabled
	$(PYTHON) -m ipuopts compile examples/config.yaml --model examples.model:build

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade "pip>=21.3"
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.test: $(VENV)/.installed $(REQUIREMENTS)
	$(BIN)/pip install -q -r $(REQUIREMENTS)
	@touch $@

$(VENV)/.lint: $(VENV)/.test requirements/lint.txt
	$(BIN)/pip install -q -r requirements/lint.txt
	@touch $@
