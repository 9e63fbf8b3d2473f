# Each target first installs what it needs and lacks. VENV may name an environment that exists already.
BUILD ?= build
VENV ?= .venv
JOBS ?= $(shell nproc)

python := $(abspath $(VENV))/bin/python
setup := VENV=$(VENV) scripts/setup
# scripts/setup fills .cuda only where there is no CUDA toolkit, and does so after make has read this file.
configure := CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) --log-level=WARNING \
	$$(test -d .cuda && echo "-DFUSER_CUDA_ROOT=$$PWD/.cuda/nvidia/cu13")
compile := cmake --build $(BUILD) -j $(JOBS)

.PHONY: demo all test bench lint wheel
.NOTPARALLEL:

demo:
	@$(setup) build
	@$(configure)
	@$(compile) --target fuser_cli
	FUSER_LOGS=fusion $(BUILD)/fuser run examples/adagrad.fuse --check

all:
	@$(setup) build python
	@$(configure) -DFUSER_PYTHON=ON -DPython_EXECUTABLE=$(python)
	@$(compile)

test: all
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	PYTHONPATH=$(CURDIR)/python FUSER_CACHE_DIR=$(abspath $(BUILD))/kernel-cache $(python) -m pytest -q -n $(JOBS)

# BENCH_FLAGS goes to Google Benchmark, as in BENCH_FLAGS=--benchmark_filter=chain
bench:
	@$(setup) build
	@$(configure)
	@$(compile) --target fuser_bench
	$(BUILD)/fuser_bench $(BENCH_FLAGS)

lint: all
	@$(setup) lint
	git ls-files -co --exclude-standard '*.cpp' '*.h' | xargs clang-format-22 --dry-run --Werror
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy
	$(python) scripts/tidy.py $(BUILD)

# A wheel in dist/ that carries the C++ libraries that it links to. It gets no manylinux tag, which would take the age
# of the C++ runtime for that of glibc, and so keep it from being installed where it was built.
wheel:
	@$(setup) build wheel
	rm -rf $(BUILD)/wheel
	$(python) -m pip wheel --no-deps --wheel-dir $(BUILD)/wheel .
	PATH="$(abspath $(VENV))/bin:$$PATH" auditwheel repair --no-update-tags --wheel-dir dist $(BUILD)/wheel/*.whl
