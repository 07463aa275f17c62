# make run        build .venv and run the main job on two ranks
# make test       the tests that need no GPU; fails under 90% coverage
# make test-long  those, with giant cases, all combinations and more random inputs
# make test-gpu   the GPU tests, on a real GPU
# make coverage   merge the coverage of both into htmlcov/; fails under 97% of pintcomm/comm
# make lint       ruff and mypy
# make bench-cpu, make bench-gpu   the benchmarks
# make lock       refresh the locked development versions
#
# Pass arguments with PYTEST_ARGS="-k pfasst -x" or BENCH_ARGS. docs/development.md has the rest.

PYTHON ?= python3
VENV ?= .venv
GPU_COVERAGE ?= .coverage-gpu

BIN := $(abspath $(VENV))/bin
LOCK := requirements-dev.txt
# A file's tests share their MPI ranks, so they stay in one worker.
SIDE_BY_SIDE = --numprocesses=auto --maxprocesses=$(MOST_WORKERS) --dist=loadfile
MOST_WORKERS := 4
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check

# CUDA 13 needs driver 580 and compute capability 7.5; CUDA 12 needs driver 525.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && $$1 + 0 >= 525 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? "cuda13" : "cuda12" }')
EXTRAS := mpich,fast$(CUDA:%=,%)

# The GPU targets use the active environment, and install nothing, if it is set up for them.
READY := $(shell $(PYTHON) -c "from importlib.util import find_spec as has; \
	print('yes' * all(map(has, ['cupy', 'mpi4py', 'pytest', 'pytest_cov'])))" 2>/dev/null)
IN_VENV := PATH="$(BIN):$$PATH" "$(BIN)/python"
GPU_PYTHON := $(if $(READY),PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON),$(IN_VENV))

.PHONY: run test test-long test-gpu coverage lint bench-cpu bench-gpu lock real-gpu

run: $(VENV)/.run
	PATH="$(BIN):$$PATH" mpiexec -n 2 pintcomm run allen-cahn --overwrite

test: $(VENV)/.dev
	$(IN_VENV) -m pytest $(SIDE_BY_SIDE) --cov --cov-fail-under=90 $(PYTEST_ARGS)

test-long: $(VENV)/.dev
	PINTCOMM_TEST_LONG=1 $(IN_VENV) -m pytest $(SIDE_BY_SIDE) $(PYTEST_ARGS)

# A worker's ranks each hold a CUDA context. Ten workers peak near 90 GB.
test-gpu: MOST_WORKERS = $(or $(shell nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits 2>/dev/null \
	| awk 'NR == 1 { n = int($$1 / 11500); print (n < 1 ? 1 : n > 12 ? 12 : n) }'),1)
test-gpu: real-gpu $(if $(READY),,$(VENV)/.dev)
	COVERAGE_FILE="$(abspath $(GPU_COVERAGE))" $(GPU_PYTHON) -m pytest -m gpu $(SIDE_BY_SIDE) \
		--cov --cov-report= $(PYTEST_ARGS)

coverage: $(VENV)/.dev
	@test -f .coverage || { echo "No .coverage: run 'make test' first."; exit 1; }
	@test -f "$(GPU_COVERAGE)" || { echo "No $(GPU_COVERAGE): run 'make test-gpu', or copy it here."; exit 1; }
	$(IN_VENV) -m coverage combine --keep --data-file=.coverage-all .coverage "$(GPU_COVERAGE)"
	$(IN_VENV) -m coverage html --data-file=.coverage-all --no-skip-covered
	$(IN_VENV) -m coverage report --data-file=.coverage-all --include='pintcomm/comm/*' --fail-under=97

lint: $(VENV)/.dev
	$(IN_VENV) -m ruff check .
	$(IN_VENV) -m ruff format --check .
	$(IN_VENV) -m mypy

bench-cpu: $(VENV)/.bench
	$(IN_VENV) playgrounds/benchmarks/run_all.py cpu $(BENCH_ARGS)

bench-gpu: real-gpu $(if $(READY),,$(VENV)/.bench)
	$(GPU_PYTHON) playgrounds/benchmarks/run_all.py gpu $(BENCH_ARGS)

lock: $(VENV)/.run
	$(INSTALL) uv
	$(IN_VENV) -m uv pip compile pyproject.toml --universal --python-version 3.11 --quiet \
		--extra mpich --extra fast --group dev --no-annotate \
		--custom-compile-command "make lock" --output-file $(LOCK) $(LOCK_ARGS)

# Without a GPU the tests would fall back on the stand-in, pass, and prove nothing.
real-gpu: $(if $(READY),,$(if $(CUDA),$(VENV)/.run))
	@$(GPU_PYTHON) -c "import cupy; assert cupy.cuda.runtime.getDeviceCount()" \
		|| { echo "This target needs an NVIDIA GPU, and CuPy found none."; exit 1; }

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" \
		|| { echo "pintcomm needs Python 3.11 or later: make PYTHON=python3.12 ..."; exit 1; }
	$(PYTHON) -m venv "$(VENV)" || { rm -f "$@"; exit 1; }

$(VENV)/.run: $(VENV)/pyvenv.cfg pyproject.toml $(LOCK)
	$(INSTALL) --constraint $(LOCK) --editable ".[$(EXTRAS)]"
	@touch "$@"

$(VENV)/.dev: $(VENV)/.run
	$(INSTALL) --requirement $(LOCK)
	@touch "$@"

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --upgrade "pip>=25.1"
	$(INSTALL) --constraint $(LOCK) --group bench "jax$(CUDA:%=[%])"
	@touch "$@"
