# Each target installs what it needs into .venv, on first use and when pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test oldest docs lint bench clean
.PRECIOUS: .venv/has-%

demo: .venv/has-demo
	$(BIN)/python examples/classify.py $(if $(PHOTO),"$(PHOTO)")

test: .venv/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# The tests, with each ">=" in pyproject.toml taken as "==".
oldest:
	$(PYTHON) -m venv .cache/oldest
	grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/(\[.*\])?>=/==/' >.cache/oldest/pins.txt
	.cache/oldest/bin/python -m pip install --quiet --constraint .cache/oldest/pins.txt --editable ".[test]"
	.cache/oldest/bin/python -m pytest -n auto --dist worksteal $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet -d build/doctrees docs build/docs

bench: .venv/has-bench
	cd asv_bench && ../$(BIN)/python -m peers $(ARGS)

clean:
	rm -rf .venv .cache .asv build docs/api

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
