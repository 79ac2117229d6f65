# Each target first brings .venv up to date, which is instant when nothing has changed.
#   PYTHON=python3.12   the interpreter that creates .venv
#   EXTRAS="geo cuda13" more extras to install
#   ARGS="-k log10"     more arguments for `kernelmatch run log10` or for pytest
PYTHON ?= python3
BIN := .venv/bin
PREPARE = $(PYTHON) scripts/prepare_venv.py $(EXTRAS)
TEST_EXTRAS := pocl video geo cluster pytest test
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run check test lint report python
.NOTPARALLEL:

run: python
	@$(PREPARE) video
	$(BIN)/kernelmatch run log10 $(ARGS)

check: lint
	@$(PREPARE) $(TEST_EXTRAS)
	$(PYTEST) -m "not slow" -q -rfE $(ARGS)

test: python
	@$(PREPARE) $(TEST_EXTRAS)
	$(PYTEST) $(ARGS)

# pytest is for the types of the plug-in that the package has for it.
lint: python
	@$(PREPARE) pytest dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

report: python
	@$(PREPARE)
	$(BIN)/python scripts/publish_report.py

# Checked here because an old Python could not even parse the script.
python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "kernelmatch needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep ^Python || echo missing)."; \
	  echo "Install a newer one and name it: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
