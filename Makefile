PYTHON ?= python3
BIN := .venv/bin
EXTRAS := airflow,demo,dev,image,rank,serve,text

.PHONY: install java demo test lint airflow bench drills docs constraints

install: java .venv/installed

.venv/installed: setup.py constraints.txt $(wildcard requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --progress-bar off -q -c constraints.txt -e ".[$(EXTRAS)]"
	@# On every core, as pip would not. It reports the few files that are meant for another Python.
	$(BIN)/python -m compileall -qq -j0 -x '/tests/|/transformers/models/' .venv/lib || true
	touch $@

java:
	@bash scripts/java.sh

demo: install
	$(BIN)/twotower demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# The crash, race, swap and scheduler scenarios at their documented size.
drills: install
	$(BIN)/pytest tests/scenarios tests/updates/test_any_order.py tests/updates/test_store.py --full -s

airflow: install
	@test -f demo/twotower.toml || $(BIN)/twotower demo
	$(BIN)/python scripts/airflow_local.py

ITEMS ?= 1000000
bench: install
	$(BIN)/python -m benchmarks.scale --items $(ITEMS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python scripts/configuration.py > docs/configuration.md

# After upgrading .venv and passing the tests, record what was tested.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
