PYTHON ?= python3
BIN := .venv/bin
EXTRAS := airflow,demo,dev,image,rank,serve,text

.PHONY: install java demo test lint airflow bench constraints

install: java .venv/installed

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --progress-bar off -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

java:
	@bash scripts/java.sh

demo: install
	$(BIN)/twotower demo

test: install
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# After upgrading .venv and passing the tests, record what was tested.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
