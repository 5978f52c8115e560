PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
AGENT_CLIS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 @github/copilot@1.0.102
# Its program has the same name as that of version 1, so it gets a folder of its own.
OPENCODE_2 := @opencode/cli@2.2.5
JS_RUNNERS := jest@30 vitest@4 pnpm@10 @commitlint/cli@20 @commitlint/config-conventional@20

# The tests of --sandbox need bubblewrap. Where it is missing and cannot be fetched, they are skipped.
BUBBLEWRAP := $(shell [ "$$(uname)" = Linux ] && ! command -v bwrap >/dev/null && command -v micromamba >/dev/null && echo .bubblewrap/bin/bwrap)
export PATH := $(PATH):$(CURDIR)/.bubblewrap/bin

.PHONY: test lint pytest test-long test-install test-new-git test-runners test-agents test-launchers test-windows bench replay soak

test: lint pytest

pytest: $(VENV)/installed $(BUBBLEWRAP)
	$(BIN)/python -m pytest -q -n 5 --dist worksteal -m "not install and not long"

test-long: $(VENV)/installed $(BUBBLEWRAP)
	$(BIN)/python -m pytest -q -n 5 --dist worksteal -m long

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The mcp package, and so its types, exist only from Python 3.10 on.
	without_mcp=$$($(BIN)/python -c 'import mcp' 2>/dev/null || echo --exclude mcp_server --follow-imports silent); \
		$(BIN)/mypy $$without_mcp && $(BIN)/mypy $$without_mcp --platform win32 --cache-dir .mypy_cache/windows

test-install: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2 -m install

test-new-git: $(VENV)/installed .new-git/bin/git
	PATH="$(CURDIR)/.new-git/bin:$$PATH" $(BIN)/python -m pytest -q -n 3 tests/test_git_setups.py tests/test_working_during_a_job.py tests/test_git_in_a_slot.py

test-runners: $(VENV)/installed .runners/installed $(BUBBLEWRAP)
	$(BIN)/python -m pytest -q -n 3 tests/runners

test-agents: $(VENV)/installed .agent-clis/installed $(BUBBLEWRAP)
	$(BIN)/python tests/agents/isolated.py $(BIN)/python -m pytest -q -n 2 tests/agents

test-launchers: $(VENV)/installed
	tests/launchers/run.sh $(BIN)/python -m pytest -q tests/launchers

test-windows:
	tests/windows/install.sh
	tests/windows/wine.sh -m pytest -q -n 2 -rs -p no:cacheprovider --confcutdir tests/windows tests/windows

bench: $(VENV)/installed $(BUBBLEWRAP)
	$(BIN)/python tests/bench/bench.py

replay: $(VENV)/installed
	$(BIN)/python tests/bench/replay.py

soak: $(VENV)/installed
	$(BIN)/python tests/bench/soak.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable '.[dev,mcp]'
	touch $@

.agent-clis/installed: Makefile
	mkdir -p .agent-clis/opencode-2
	npm install --prefix .agent-clis --no-audit --no-fund --no-package-lock $(AGENT_CLIS)
	npm install --prefix .agent-clis/opencode-2 --no-audit --no-fund --no-package-lock $(OPENCODE_2)
	touch $@

.bubblewrap/bin/bwrap:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.bubblewrap" --channel conda-forge bubblewrap

.new-git/bin/git:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.new-git" --channel conda-forge 'git>=2.54'

.runners/installed: Makefile | $(VENV)/installed
	micromamba create --quiet --yes --prefix "$(CURDIR)/.runners/conda" --channel conda-forge go-nocgo git-lfs uv tox gh \
		$$(command -v cargo >/dev/null || echo rust)
	npm install --prefix .runners --no-audit --no-fund --no-package-lock $(JS_RUNNERS)
	@# The tests install these from files, so that they need no network.
	mkdir -p .runners/packages
	npm pack --silent --pack-destination .runners/packages husky@9 is-number@7
	$(BIN)/python -m pip download --quiet --dest .runners/packages pytest setuptools six
	touch $@
