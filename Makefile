PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark chains

demo: .venv/base.installed
	$(BIN)/stillheart demo -o demo-output --force

test: .venv/test.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy -p stillheart

benchmark: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks $(ONLY)

chains: .venv/base.installed
	$(BIN)/python tools/render_chains.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".$(if $(filter base,$*),,[$*])"
	$(BIN)/python -m compileall -q chains cli gadgets models simulator
	touch $@
