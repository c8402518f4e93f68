"""The routines behind a function's two entries. They hand its stages to the runtime's scheduler.

Every record lies on the stack, so that the object has no data to write or to relocate.
"""

import ctypes
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from poolwright.codegen.program import Code, Hazard
from poolwright.codegen.types import BOOL
from poolwright.codegen.values import Int, Value, minimum, select
from poolwright.exports.function import BAD_ARGUMENT, OVERLAP, WORKSPACE_ALIGNMENT, Function
from poolwright.runtime.hazards import status_bits
from poolwright.runtime.launch import division
from poolwright.runtime.native.builder import WORD, NativeBuilder, Routine, View, Words
from poolwright.runtime.native.scheduler import Job
from poolwright.runtime.native.standalone import Lent, flags_are_kept, run_stage
from poolwright.runtime.records import StageRecord

Symbol = Callable[[Code | bytes], str]  # gives a kernel or some data a place in the object


def routines(f: Function, symbol: Symbol) -> tuple[Routine, Routine]:
    """The plain entry and the parallel one."""
    own = [*(f"array{number}" for number in range(len(f.arrays))), "workspace"]

    def named(name: str, words: list[str], routine: Any) -> Routine:
        routine.__name__, routine.words = name, words
        return routine  # type: ignore[no-any-return]

    def body(k: NativeBuilder, *words: Value) -> None:
        *arrays, workspace, workspace_bytes, lent = words
        _check_arguments(k, f, arrays, workspace, workspace_bytes)
        _run(k, f, symbol, arrays, workspace, lent)

    def alone(k: NativeBuilder, *words: Value) -> Value:
        lent = _record(k, Lent)
        lent.threads = 1
        return k.call(body, *words, f.workspace_bytes, lent.address)

    def parallel(k: NativeBuilder, *words: Value) -> Value:
        *rest, threads, parallel_for, context = words
        k.return_if((threads < 1) | ((threads > 1) & parallel_for.equals(0)), BAD_ARGUMENT)
        lent, threads = _record(k, Lent), minimum(threads, f.most_threads)
        lent.threads, lent.parallel_for, lent.context = threads, parallel_for, context
        return k.call(body, *rest, f.shared_bytes + threads * f.lane_bytes, lent.address)

    named(f"{f.name}.run", [*own, "workspace_bytes", "lent"], body)
    more = ["threads", "parallel_for", "context"]
    return named(f"{f.name}.alone", own, alone), named(f"{f.name}.parallel", own + more, parallel)


def _record(k: NativeBuilder, layout: type[ctypes.Structure]) -> View:
    return View(layout, k.local(ctypes.sizeof(layout)))


def _check_arguments(
    k: NativeBuilder, f: Function, arrays: list[Value], workspace: Value, workspace_bytes: Value
) -> None:
    """Arrays with gaps may interleave, so only those without are checked for overlap."""
    bad = workspace.equals(0) | (workspace & WORKSPACE_ALIGNMENT - 1).differs(0)
    bad &= workspace_bytes > 0
    spans: list[tuple[Value, Int, bool]] = [(workspace, workspace_bytes, True)]
    for address, (_, spec, written) in zip(arrays, f.arrays, strict=True):
        low, high = spec.byte_bounds
        if spec.size:
            bad |= address.equals(0)
            spans += [(address + low, spec.nbytes, written)] * (high - low == spec.nbytes)
    k.return_if(bad, BAD_ARGUMENT)
    overlap = k.constant(False, BOOL)
    for (a, a_bytes, a_written), (b, b_bytes, b_written) in itertools.combinations(spans, 2):
        if a_written or b_written:
            overlap |= (a - b < b_bytes) & (b - a < a_bytes) & (a_bytes > 0)
    k.return_if(overlap, OVERLAP)


def _run(
    k: NativeBuilder,
    f: Function,
    symbol: Symbol,
    arrays: list[Value],
    workspace: Value,
    lent: Value,
) -> None:
    if not f.stages:
        return
    buffers, flag = Words(k.local(WORD * len(f.buffers))), Words(k.local(WORD))
    flag[0] = 0
    for place, (kind, number) in enumerate(f.buffers):
        match kind:
            case "array":
                buffers[place] = arrays[number]
            case "constant":
                buffers[place] = k.address_of(symbol(f.constants[number]))
            case "workspace":
                buffers[place] = workspace + number
            case "flag":
                buffers[place] = flag.address
    job, record = _record(k, Job), _record(k, StageRecord)
    job.buffers, job.stage = buffers.address, record.address
    job.lanes, job.lane_bytes = workspace + f.shared_bytes, f.lane_bytes
    risks = functools.reduce(operator.or_, (stage.hazards for stage in f.stages))
    trusted = flags_are_kept(k, risks)
    for stage in f.stages:
        kernel = exact = k.address_of(symbol(stage.code))
        hazards: Int = 0
        if stage.exact is not None and stage.hazards != Hazard.NONE:
            exact = k.address_of(symbol(stage.exact))
            kernel = select(trusted, kernel, exact)
            hazards = select(trusted, status_bits(stage.hazards, k.target.is_x86), 0)
        record.kernel, record.exact, record.hazards = kernel, exact, hazards
        record.parameters = k.address_of(symbol(stage.block.tobytes()))
        for name, number in division(stage).items():
            setattr(record, name, number)
        k.call(run_stage, job.address, lent)
        if f.refusals:
            k.return_if(flag[0].differs(0), flag[0])
