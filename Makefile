PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-longer test-all lint bench gpu docs site gallery

demo: .venv/.installed
	$(BIN)/taichi-sim optimize optimize/walker.yaml --video --force
	@echo "Watch output/walker/video.mp4"

test: .venv/.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow and not longer"

test-longer: .venv/.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "longer and not slow"

test-all: .venv/.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(BIN)/python -u benchmarks/run.py

gpu: .venv/.installed
	$(BIN)/python -u benchmarks/gpu.py

docs: .venv/.installed
	$(BIN)/python docs/make_reference.py

site: .venv/.installed
	$(BIN)/mkdocs build --strict

gallery: .venv/.installed
	$(BIN)/python docs/make_gallery.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=23.2'  # Older ones do not finish choosing these packages' versions.
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
