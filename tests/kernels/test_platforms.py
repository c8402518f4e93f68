"""Every registered CPU kernel in every type, compiled for each system and architecture."""

import functools
import re

import numpy as np
import pytest

from poolwright.runtime import llvm
from poolwright.runtime.targets import named_target
from tests.kernels.examples import (
    CONVOLVED,
    CONVOLVING,
    KERNELS,
    example_program,
)
from tests.support.arrays import DTYPES, FLOATS

pytestmark = pytest.mark.unemulated

SYSTEMS = ("linux", "macos", "windows")
# The types take these in turn, and the systems too unless there is `--all-systems`.
CPUS = [
    ("x86-64", "cortex-a53"),
    ("x86-64-v3", "neoverse-n1"),
    ("x86-64-v4", "apple-m1"),
    ("x86-64", "neoverse-v1"),
]
GRADIENTS = {"scatter", "two_passes", "sweep"}
TYPES = dict.fromkeys(GRADIENTS, FLOATS) | dict.fromkeys(CONVOLVING, CONVOLVED)
TYPES["column_histograms"] = ("uint8", "int8", "bool")
# These follow an index or a hash to each cell, one at a time.
SCALAR = {"mode_table", "planes", "ranked_tiles", "scatter"}

LABEL = re.compile(r"^(\.?LBB\w+):", re.MULTILINE)
# Arithmetic on packed lanes, or a move of a whole vector from or to memory.
X86_VECTOR = re.compile(r"%[yz]mm|\tv?(p[a-z]+|(?!mov|xor)[a-z0-9]+p[sd])\t|\tv?mov(dq|[au]p).*\(")
ARM_VECTOR = re.compile(r"\bv\d+\.\d+[bhsd]\b|\b(ld|st)[a-z]+\tq\d")


def loops(assembly):
    """The text from each label to the last branch back to it."""
    for label in LABEL.finditer(assembly):
        rest = assembly[label.end() :]
        if branches := list(re.finditer(rf"[\t ]{re.escape(label[1])}$", rest, re.MULTILINE)):
            yield rest[: branches[-1].end()]


def has_vector_loop(assembly, target):
    pattern = X86_VECTOR if target.is_x86 else ARM_VECTOR
    return any(map(pattern.search, loops(assembly)))


@functools.cache  # types of one size often share a kernel
def check(code, cpu, systems, vectors):
    text, linux = code.text(), named_target(cpu, "linux")  # the text is the same for every system
    for system in systems:
        imports = llvm.undefined_symbols(llvm.object_code(text, named_target(cpu, system)))
        assert imports == [], f"on {cpu} under {system}"
    if vectors:
        assert has_vector_loop(llvm.assembly(text, linux), linux), f"on {cpu}"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in KERNELS for dtype in TYPES.get(name, DTYPES)],
)
def test_a_kernel_imports_nothing_and_loops_over_vectors(request, name, dtype):
    turn = DTYPES.index(dtype) + KERNELS.index(name)
    systems = SYSTEMS if request.config.option.all_systems else (SYSTEMS[turn % len(SYSTEMS)],)
    for cpu in CPUS[turn % len(CPUS)]:
        target = named_target(cpu, "linux")
        if (program := example_program(name, dtype, target)) is None:
            few_lanes = target.vector_bytes <= 4 * np.dtype(dtype).itemsize
            assert name == "narrow_channels" and few_lanes, f"no example reaches it on {cpu}"
            continue
        for number, stage in enumerate(program.stages):
            check(stage.code, cpu, systems, vectors=number == 0 and name not in SCALAR)
            if stage.exact:
                check(stage.exact, cpu, systems, vectors=False)


@pytest.mark.parametrize("cpu", CPUS[0] + CPUS[2])
def test_a_scalar_loop_does_not_pass_for_a_vector_one(cpu):
    text = """
    define void @kernel_main(ptr %x, i64 %n) {
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %at = getelementptr TYPE, ptr %x, i64 %i
      %cell = load TYPE, ptr %at
      %square = fmul TYPE %cell, %cell
      store TYPE %square, ptr %at
      %next = add i64 %i, 1
      %done = icmp eq i64 %next, %n
      br i1 %done, label %exit, label %loop
    exit:
      ret void
    }"""
    target = named_target(cpu, "linux")
    for type, vector in (("float", False), ("<4 x float>", True)):
        assert has_vector_loop(llvm.assembly(text.replace("TYPE", type), target), target) is vector
