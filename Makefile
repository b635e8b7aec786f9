VENV := .venv
BIN := $(VENV)/bin

.PHONY: setup demo test test-slow wheel bench

# Replaces an environment of another Python version, and upgrades one older than pyproject.toml.
setup:
	@if ! scripts/find-python $(BIN)/python >/dev/null; then \
		python=$$(scripts/find-python) && "$$python" -m venv --clear $(VENV); \
	fi
	@$(MAKE) --no-print-directory --silent $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@echo "Installing idskit and its libraries in $(VENV)"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	$(BIN)/python -m compileall -q idskit plugins/idskit_* registry
	touch $@

demo: setup
	$(BIN)/idskit demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not slow"

test-slow: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m slow

wheel: setup
	.ci/wheel $(BIN)/python

bench: setup
	for name in comparisons meter scaling indicators predict loaders end_to_end; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done
