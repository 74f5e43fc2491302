# PYTHON is the interpreter to build on. If it has torch, that torch is the thing under test.
PYTHON ?= python3
K2_PYTHON ?= $(PYTHON)
COLAB_PYTHON ?= python3.13
# Passed on to the command, as in: make report ARGS="01_ctc_backends -p seed 3"
ARGS ?=

BIN := .envs/main/bin
SETUP := @$(PYTHON) scripts/environment.py main

.PHONY: report atlas env test test-whole gpu-check lint bench k2 colab colab-check install-check
.NOTPARALLEL:

report: env
	$(BIN)/lossprobe report $(ARGS)

atlas: env
	@$(PYTHON) scripts/environment.py atlas
	@echo "Checking the libraries; all of them take about fifteen minutes."
	.envs/atlas/bin/python -m lossprobe report 08_libraries $(ARGS)

env:
	$(SETUP)

test:
	$(SETUP) test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not whole" $(ARGS)

test-whole:
	$(SETUP) test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m whole $(ARGS)

gpu-check:
	@$(PYTHON) -m scripts.gpu_check $(ARGS)

lint:
	$(SETUP) lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: env
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.checks
	$(BIN)/python -m benchmarks.budget
	$(BIN)/python -m benchmarks.detection $(ARGS)

k2:
	@$(K2_PYTHON) scripts/environment.py k2

colab:
	@$(PYTHON) scripts/carry.py

colab-check: colab
	$(COLAB_PYTHON) scripts/check_colab.py $(ARGS)

install-check: env
	$(BIN)/python scripts/check_install.py
