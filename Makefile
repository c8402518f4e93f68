# Each target installs what it needs into $(VENV) on first use.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARM_CPUS ?= cortex-a53 neoverse-n1
# Options for the command behind a target, as in `make fuzz ARGS="--seconds 600"`.
ARGS ?=
# How many processes share the tests of a target; 0 for none but the first.
JOBS ?= auto

# The extras that a dependency group is installed with.
EXTRAS_test := [opencl,cuda,onnx,dask,xarray,cli]

KERNEL_TESTS := tests/kernels/test_edges.py tests/pooling tests/patches/test_schedules.py \
    tests/patches/test_conv.py
PYTEST = -m pytest -n $(JOBS) --dist worksteal
# $(call LATER,N) runs the samples of N turns later, so that the targets share out what is sampled.
LATER = --devices cpu --turn $$(($$($(BIN)/python -m tests.support.sampling) + $(1)))
# For the Pythons in build/, which lack some libraries.
ELSEWHERE = -p no:cacheprovider --skip-missing

export ORT_DISABLE_TELEMETRY := 1
# Tests and benchmarks start many processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-scipy test-levels test-arm test-install fuzz lint bench
.PHONY: test-oldest test-newest test-windows
.PRECIOUS: $(VENV)/.has-% build/%/.ready

demo: $(VENV)/.has-demo
	$(BIN)/python examples/demo.py $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST) $(ARGS)

# SciPy's own tests of filters and morphology, with our functions in the place of its own.
test-scipy: $(VENV)/.has-test
	$(BIN)/python $(PYTEST) -c /dev/null -p no:cacheprovider -p tests.ndimage.scipy_suite \
	    --pyargs scipy.ndimage.tests.test_filters scipy.ndimage.tests.test_morphology $(ARGS)

# The kernels again, at each x86 level below this machine's.
test-levels: $(VENV)/.has-test
	levels=$$($(BIN)/python -m tests.support.levels) && for level in $$levels; do \
	    echo "POOLWRIGHT_ISA=$$level"; \
	    POOLWRIGHT_ISA=$$level $(BIN)/python $(PYTEST) $(call LATER,3) \
	        $(KERNEL_TESTS) -k "not acl_grids and not large_offsets" $(ARGS) || exit; \
	done

# The targets from here to test-windows need micromamba.
test-newest: build/newest/.ready
	$(<D)/run $(PYTEST) $(ELSEWHERE) $(call LATER,1) $(ARGS)

test-oldest: build/oldest/.ready
	$(<D)/run $(PYTEST) $(ELSEWHERE) $(call LATER,2) --thin 0.3 $(ARGS)

# Needs qemu-user, which is some twelve times slower. `make -j2` runs both CPU models at once.
test-arm: $(ARM_CPUS:%=test-on-%)

test-on-%: build/arm/.ready
	QEMU_CPU=$* $(<D)/run -m pytest $(ELSEWHERE) $(call LATER,0) --emulated $* \
	    --thin 0.03 --sample 0.03 $(KERNEL_TESTS) tests/runtime tests/exports $(ARGS)

# Needs Wine, where a crash may end with status 0: but it leaves no report.
IN_WINE = rm -f $(<D)/report.xml && \
    $(<D)/run -m pytest $(ELSEWHERE) $(call LATER,0) --junitxml $(<D)/report.xml $(1) $(ARGS) && \
    test -f $(<D)/report.xml
test-windows: build/windows/.ready
	$(call IN_WINE,tests/runtime)
	$(call IN_WINE,--thin 0.1 $(KERNEL_TESTS) tests/cli)

test-install: $(VENV)/.ready
	.ci/check-install $(BIN)/python

# An exported network under a C program. Needs the compilers that examples/board/Makefile names.
.PHONY: test-board
test-board: $(VENV)/.has-demo
	$(MAKE) -C examples/board --always-make PYTHON=$(abspath $(BIN))/python BUILD=$(CURDIR)/build/board

# Exported layers beside the Arm Compute Library, under qemu; see docs/acl.md.
.PHONY: acl test-acl
acl: $(VENV)/.has-demo build/acl/driver
	$(BIN)/python -m benchmarks.acl build/acl $(ARGS)

test-acl:
	$(MAKE) acl ARGS="--only 'resnet-stem|densenet|-14px|-expand'"

build/acl/driver: $(addprefix benchmarks/acl/,setup driver.cpp counter.c)
	benchmarks/acl/setup $(@D)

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
	$(BIN)/python -m pip install --quiet "pip>=25.1" "uv>=0.10"
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.ready
	$(BIN)/python -m pip install --quiet --editable ".$(EXTRAS_$*)" --group $*
	touch $@

build/%/.ready: pyproject.toml .ci/setup | $(VENV)/.ready
	.ci/setup $(BIN) $*
	touch $@
