"""Every registered CPU kernel in every type, compiled for each system and architecture."""

import re

import numpy as np
import pytest

from poolwright.runtime import llvm
from poolwright.runtime.records import FRAME_BYTES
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
# The types take these in turn.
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


def check(program, target):
    """As in every test, compiling fails for a stack frame beyond the limit."""
    for stage in program.stages:
        for code in filter(None, (stage.code, stage.exact)):
            imports = llvm.undefined_symbols(llvm.object_code(code.text(), target))
            assert imports == [], f"on {target}"


@pytest.mark.sampled(0.02)
@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in KERNELS for dtype in TYPES.get(name, DTYPES)],
)
def test_a_kernel_imports_nothing_and_loops_over_vectors(name, dtype, system):
    turn = DTYPES.index(dtype) + KERNELS.index(name)
    for cpu in CPUS[turn % len(CPUS)]:
        target = named_target(cpu, "linux")
        if (program := example_program(name, dtype, target)) is None:
            few_lanes = target.vector_bytes <= 4 * np.dtype(dtype).itemsize
            assert name == "narrow_channels" and few_lanes, f"no example reaches it on {cpu}"
            continue
        check(program, named_target(cpu, system))  # the text is the same for every system
        if system == "linux" and name not in SCALAR:
            assembly = llvm.assembly(program.stages[0].code.text(), target)
            assert has_vector_loop(assembly, target), f"on {cpu}"


@pytest.mark.parametrize("cpu", CPUS[2])
def test_a_frame_beyond_the_limit_is_noticed(cpu):
    text = """
    define void @kernel_main(i64 %i) nounwind "no-stack-arg-probe" {
      %frame = alloca [BYTES x i8]
      %at = getelementptr i8, ptr %frame, i64 %i
      store volatile i8 0, ptr %at
      ret void
    }"""
    target = named_target(cpu, "windows")
    llvm.object_code(text.replace("BYTES", str(FRAME_BYTES - 256)), target)
    with pytest.raises(AssertionError, match="bytes of stack"):
        llvm.object_code(text.replace("BYTES", str(FRAME_BYTES + 256)), target)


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
