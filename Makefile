VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: install demo test test-slow lint

install: .venv/installed

# Named for its version, so that an environment of another Python is replaced. uv fetches a Python that is missing.
$(BIN)/python$(VERSION):
	@if $(PYTHON) -V 2>/dev/null | grep -qF ' $(VERSION).'; then $(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(VERSION) .venv; \
	else echo 't2igan needs Python $(VERSION). Install python$(VERSION) or uv, or run: make PYTHON=/path/to/python' >&2; exit 1; fi

.venv/installed: pyproject.toml | $(BIN)/python$(VERSION)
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
