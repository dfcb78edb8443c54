PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/t2igan demo

test: install
	$(BIN)/pytest -m 'not slow and not gpu' $(PYTEST_FLAGS)

# The fault drills, the two-node cluster, the full-size presets and the comparisons on real photographs.
test-slow: install
	$(BIN)/pytest -m slow $(PYTEST_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
