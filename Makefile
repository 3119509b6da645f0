PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/base.installed
	$(BIN)/stillheart demo -o demo-output --force

test: .venv/test.installed
	$(BIN)/pytest

# mypy cannot follow the package-dir mapping, so it reads the source through a folder of links.
lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/stillheart
	for name in chains cli gadgets models simulator; do ln -sfn ../../../$$name build/typed/stillheart/$$name; done
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p stillheart

benchmark: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".$(if $(filter base,$*),,[$*])"
	touch $@
