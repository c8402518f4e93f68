"""Looks inside a call, for what its result does not show."""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import itertools
import random
from unittest import mock

from poolwright.devices import cpu
from poolwright.kernels import registry, selector
from poolwright.runtime import hazards, launch, llvm, loader
from poolwright.runtime.calls import calls
from poolwright.runtime.lock import LOCK
from poolwright.runtime.native import float_mode
from poolwright.runtime.native.builder import module_text
from poolwright.runtime.records import FRAME_BYTES
from poolwright.runtime.targets import host_target
from tests.support.compare import assert_same
from tests.support.memory import Guarded, guarded, guarded_bytes

FlagReader = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)
SCRATCH_ALIGNMENT = 64


def forget_plans():
    """Makes the next call of any function select its kernel afresh."""
    calls.clear()


@contextlib.contextmanager
def kernels_selected():
    """Gives a dict of the kernels that are selected meanwhile: digest of the key -> name.

    They claim to be costly, so that even a small call is shared among threads.
    """
    select, kernels = registry.select, {}

    def selecting(problem, target):
        program = select(problem, target)
        for stage in program.stages:
            kernels[hashlib.sha1(stage.code.key.encode()).digest()] = program.name
        if target.is_gpu:
            return program
        stages = [
            dataclasses.replace(stage, cost=max(stage.cost, launch.PIECE_COST))
            for stage in program.stages
        ]
        return dataclasses.replace(program, stages=tuple(stages))

    with mock.patch.object(registry, "select", selecting):
        yield kernels


def favouring(name):
    """Meanwhile the kernel of this name is chosen wherever it is able, whatever it costs."""
    choose = selector.choose

    def choosing(problem, kernels, target):
        named = [kernel for kernel in kernels if selector.name_of(kernel) == name]
        able = [kernel for kernel in named if not selector.misfit(kernel, problem, target)]
        return choose(problem, able or kernels, target)

    return mock.patch.object(selector, "choose", choosing)


def misjudging(seed):
    """Meanwhile any kernel may be chosen that another target's prices could make the cheapest."""
    choose = selector.choose

    def choosing(problem, kernels, target):
        if kernels[1:]:
            costs, draw = selector.costs(problem, kernels, target), random.Random(seed)
            kernels = [min(costs, key=lambda kernel: costs[kernel] * draw.lognormvariate(0, 1))]
        return choose(problem, kernels, target)

    return mock.patch.object(selector, "choose", choosing)


def frames_bounded():
    """Meanwhile compiling fails for a function that takes more stack than a kernel may."""
    object_code = llvm.object_code

    def compiling(text, *arguments, **options):
        if llvm.REPORT_FRAME in text:  # the caller is listening itself
            return object_code(text, *arguments, **options)
        reporting = text.replace(") nounwind", f") nounwind {llvm.REPORT_FRAME}")
        with LOCK, llvm.frames_reported() as frames:
            code = object_code(reporting, *arguments, **options)
        assert max(frames.values(), default=0) <= FRAME_BYTES, f"{frames} bytes of stack"
        return code

    return mock.patch.object(llvm, "object_code", compiling)


@contextlib.contextmanager
def launches_repeated(side):
    """Repeats each CPU launch that Python makes meanwhile, with `run_guarded`."""
    run = cpu.Executable.run

    def running(executable, *arrays, part=None, **options):
        run(executable, *arrays, part=part, **options)
        if part is None:
            count = len(executable.inputs)
            run_guarded(executable.program, arrays[:count], arrays[count:], side)

    with mock.patch.object(cpu.Executable, "run", running):
        yield


def run_guarded(program, inputs, expected, side):
    """Calls a program's kernels directly, last units first, with every buffer and all workspace
    flush against an unreadable page. They must write `expected`, and nothing else."""
    copies = [guarded(array, side) for array in inputs]
    _run_stages(program, copies, expected, side)
    for copy, array in zip(copies, inputs, strict=True):
        assert copy.tobytes() == array.tobytes(), "an input was changed"


def _run_stages(program, inputs, expected, side):
    outputs = [Guarded(array, side) for array in expected]
    for output, array in zip(outputs, expected, strict=True):
        output.array[...] = array == 0  # so that no cell is right by chance
    if program.checked:
        outputs[-1].array[...] = 0  # the caller clears the flag, and the kernel only sets it
    arrays = [
        *inputs,
        *(output.array for output in outputs),
        _workspace(program.shared_bytes, side),
    ]
    buffers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    for stage in program.stages:
        parameters = guarded(stage.block, side).ctypes.data_as(ctypes.c_void_p)
        cuts = {0, 1, stage.units // 3, stage.units - 1, stage.units}
        for last, first in itertools.pairwise(sorted(cuts, reverse=True)):
            scratch = _workspace(stage.scratch_bytes, side)
            _run_piece(stage, buffers, parameters, scratch.ctypes.data, first, last)
    for output, array in zip(outputs, expected, strict=True):
        output.assert_gaps_untouched()
        assert_same(output.array, array)


def _run_piece(stage, *arguments):
    """The fast kernel must be right by itself, unless it raises a flag that the stage names."""
    if stage.exact is None:
        _run_kernel(stage.code, *arguments)
    elif not hazards.flags_are_kept() or (
        _run_kernel(stage.code, *arguments)
        & hazards.status_bits(stage.hazards, host_target().is_x86)
    ):
        _run_kernel(stage.exact, *arguments)


def _run_kernel(code, *arguments):
    """Gives the floating-point flags that it raised."""
    library = loader.load(code, host_target())
    return _flag_reader()[0](library.address("kernel_main"), *arguments)


def _read_flags(k, kernel, buffers, parameters, scratch, first, last):
    callers = float_mode.read(k)
    float_mode.change(k, callers, float_mode.standard(k))
    k.call(kernel, buffers, parameters, scratch, first, last)
    after = float_mode.read(k)
    float_mode.change(k, after, callers)
    return after


@functools.cache
def _flag_reader():
    """The function and its library. Python's own arithmetic would raise flags too."""
    library = llvm.compile_and_load(module_text(host_target(), [_read_flags]), host_target())
    return FlagReader(library.address("_read_flags")), library


def _workspace(size, side):
    return guarded_bytes(size + -size % SCRATCH_ALIGNMENT, side)
