# Each target installs what it needs into $(VENV) on first use.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARM := build/arm
ARM_CPUS ?= cortex-a53 neoverse-n1
# Options for the command behind a target, as in `make fuzz ARGS="--seconds 600"`.
ARGS ?=

# The extras that a dependency group is installed with.
EXTRAS_test := [opencl,cuda,onnx,dask,xarray,cli]

KERNEL_TESTS := tests/kernels/test_edges.py tests/pooling tests/patches/test_schedules.py \
    tests/patches/test_conv.py

export ORT_DISABLE_TELEMETRY := 1
# Tests and benchmarks start many processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-scipy test-levels test-arm test-install fuzz lint bench
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	$(BIN)/python examples/demo.py $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# SciPy's own tests of filters and morphology, with our functions in the place of its own.
test-scipy: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto -c /dev/null -p no:cacheprovider -p tests.ndimage.scipy_suite \
	    --pyargs scipy.ndimage.tests.test_filters scipy.ndimage.tests.test_morphology $(ARGS)

# The kernels again, at each x86 level below this machine's.
test-levels: $(VENV)/.has-test
	levels=$$($(BIN)/python -m tests.support.levels) && for level in $$levels; do \
	    echo "POOLWRIGHT_ISA=$$level"; \
	    POOLWRIGHT_ISA=$$level $(BIN)/python -m pytest -n auto --dist worksteal --devices cpu \
	        $(KERNEL_TESTS) -k "not acl_grids and not large_offsets" $(ARGS) || exit; \
	done

# Needs qemu-user and micromamba. `make -j2 test-arm` runs both CPU models at once.
test-arm: $(ARM_CPUS:%=test-on-%)

test-on-%: $(ARM)/.ready
	QEMU_CPU=$* PYTHONPATH=$(CURDIR)/src $(ARM)/bin/emulated -m pytest -p no:cacheprovider \
	    --devices cpu --emulated $* $(KERNEL_TESTS) tests/runtime $(ARGS)

test-install: $(VENV)/.ready
	.ci/check-install $(BIN)/python

# An exported network under a C program. Needs the compilers that examples/board/Makefile names.
.PHONY: test-board
test-board: $(VENV)/.has-demo
	$(MAKE) -C examples/board --always-make PYTHON=$(abspath $(BIN))/python BUILD=$(CURDIR)/build/board

fuzz: $(VENV)/.has-test
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Dependency groups need a newer pip than most systems have.
$(VENV)/.ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.ready
	$(BIN)/python -m pip install --quiet --editable ".$(EXTRAS_$*)" --group $*
	touch $@

$(ARM)/.ready: pyproject.toml .ci/setup-arm | $(VENV)/.ready
	.ci/setup-arm $(BIN)/python $(ARM)
	touch $@
