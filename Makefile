PYTHON ?= python3
BIN := .venv/bin
# For each property test in `make test`. CI and a bare pytest try 300.
EXAMPLES ?= 100
FUZZ_SECONDS ?= 600
# libFuzzer picks a seed of its own for 0.
FUZZ_SEED ?= 0
FUZZ = -max_total_time=$(FUZZ_SECONDS) -seed=$(FUZZ_SEED) -verbosity=0
COG := $(BIN)/cog -P -I docs --verbosity=1
GENERATED := $(addprefix docs/,commands.md configuration.md engines.md hosted.md models.md performance.md requests.md)
ON_EVERY_CORE := --numprocesses auto --maxprocesses 8 --dist worksteal
ONLY_LOOPBACK := unshare -rn sh -c 'ip link set lo up && exec "$$@"' sh
# These go through every real template at hand, which would make `make test` slow.
SWEEPS := tests/template/test_real_templates.py \
	tests/proxy/test_learning.py::test_a_model_gets_its_entrys_prompts_under_any_name \
	tests/cli/test_check_template.py::test_an_emitted_entry_loads_and_verifies

# Container images often set this, and each process that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test templates lint docs engines weights browser packaging faults fuzz agents bench constraints

demo: .venv/with-core
	@$(BIN)/sidecar demo

test: .venv/with-dev
	EXAMPLES=$(EXAMPLES) $(BIN)/pytest -q $(ON_EVERY_CORE) $(addprefix --deselect=,$(SWEEPS))

templates: .venv/with-dev
	$(BIN)/pytest -q $(ON_EVERY_CORE) $(SWEEPS)

lint: .venv/with-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(COG) --check $(GENERATED)

docs: .venv/with-dev
	$(COG) -r $(GENERATED)

engines: .venv/with-dev
	$(BIN)/pytest -v -rP --numprocesses 2 --dist loadfile tests/engines

weights: .venv/with-dev
	$(BIN)/pytest -v -s tests/weights/budgets.py

browser: .venv/with-dev .venv/with-browser
	$(BIN)/pytest -q tests/browser

packaging: .venv/with-dev .venv/with-packaging
	$(BIN)/pytest -q -rP tests/packaging

faults: .venv/with-dev
	FAULTS=$(or $(FAULTS),full) $(BIN)/pytest -q -rP tests/faults

fuzz: .venv/with-dev .venv/with-fuzz
	$(BIN)/python -m tests.faults.fuzz rewrite $(FUZZ)
	$(BIN)/python -m tests.faults.fuzz model-id $(FUZZ)
	$(BIN)/python -m tests.faults.fuzz framing $(FUZZ)

agents: .venv/with-dev
	$(BIN)/python -m tests.agents.install
	$(ONLY_LOOPBACK) $(BIN)/pytest -v tests/agents

bench: .venv/with-bench
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python bench/bench.py $(BENCH_FLAGS)
	$(BIN)/python bench/features.py $(BENCH_FLAGS)

constraints: .venv/with-bench
	$(BIN)/uv pip compile --quiet --universal --all-extras --python-version 3.11 \
		--no-annotate --no-header pyproject.toml -o constraints.txt

# One stamp for each group of optional dependencies; `core` is the package alone.
.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt \
		--editable '.$(if $(filter core,$*),,[$*])'
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
