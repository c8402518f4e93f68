# `make` exports MobileNet for each CPU, links it with main.c, and compares its logits with Python's.
# On Debian it needs gcc, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
PYTHON ?= python3
BUILD ?= build
CPUS ?= cortex-a53 neoverse-n1 x86-64
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Werror -fopenmp

is_arm = $(if $(filter x86-64%,$*),,yes)
compiler = $(if $(is_arm),aarch64-linux-gnu-gcc,$(CC))
emulator = $(if $(is_arm),qemu-aarch64 -cpu $* -L /usr/aarch64-linux-gnu)

.PHONY: all
.SECONDARY:
.DELETE_ON_ERROR:

all: $(CPUS:%=check-%)

check-%: $(BUILD)/%/mobilenet $(BUILD)/logits.raw
	$(emulator) $< <$(BUILD)/image.raw >$(BUILD)/$*/logits.raw
	cmp $(BUILD)/$*/logits.raw $(BUILD)/logits.raw
	@echo "$*: the logits equal Python's; the object has $$(wc -c <$<.o) bytes, the program $$(wc -c <$<)"

$(BUILD)/%/mobilenet: main.c $(BUILD)/%/mobilenet.o
	$(compiler) $(CFLAGS) -I$(@D) $^ -o $@

$(BUILD)/%/mobilenet.o: export.py ../mobilenet_int8.py
	$(PYTHON) export.py $(@D) $*

$(BUILD)/logits.raw: export.py ../mobilenet_int8.py
	$(PYTHON) export.py $(@D)
