"""The memory floor: read a case's input and write its output once, and compute nothing.

It is plain LLVM IR that shares no code with the kernels. Several ways of streaming are tried,
since the best depends on which cache holds the data, and the fastest counts.
"""

import ctypes
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from poolwright.bench.cases import aligned_empty
from poolwright.bench.measure import Run
from poolwright.runtime import llvm
from poolwright.runtime.targets import host_target

_BLOCK = 512
_LINE = "<8 x i64>"
_SMALL_BYTES = 1 << 17  # below this, one stream on one thread is as fast as any
_CACHED_BYTES = 1 << 23  # above this, stores that bypass the cache may win
_BYTES_PER_WAKING = 1 << 27  # threads repeat their share, so that waking them does not show


def runs(case: Any, threads: int) -> Iterator[Run]:
    read, written = case.traffic()
    total = read + written
    stream_counts = (1, 4) if total > _SMALL_BYTES else (1,)
    bypasses = (False, True) if total > _CACHED_BYTES and written > total // 16 else (False,)
    for workers in sorted({1, threads if total > _SMALL_BYTES else 1}):
        blocks = [max(1, size // workers // _BLOCK) for size in (read, written)]
        shares = [[aligned_empty((n, _BLOCK), "uint8") for n in blocks] for _ in range(workers)]
        for buffer in itertools.chain(*shares):
            buffer.fill(1)
        passes = 1 if workers == 1 else max(1, _BYTES_PER_WAKING * workers // total)
        for streams, bypass in itertools.product(stream_counts, bypasses):
            function, _ = compile_stream(streams, bypass)
            calls = [
                partial(function, source.ctypes.data, target.ctypes.data, *blocks, passes)
                for source, target in shares
            ]
            with ExitStack() as stack:
                pools = [stack.enter_context(_worker(number)) for number in range(workers)]
                call = calls[0] if workers == 1 else partial(_together, pools, calls)
                yield Run(call, label=f"{workers} x {streams} streams", passes=passes)


def _worker(number: int) -> ThreadPoolExecutor:
    """A thread on a core of its own: Linux tends to wake a short job on its waker's core."""
    if sys.platform != "linux":
        return ThreadPoolExecutor(1)
    cores = sorted(os.sched_getaffinity(0))
    pin = partial(os.sched_setaffinity, 0, {cores[number % len(cores)]})
    return ThreadPoolExecutor(1, initializer=pin)


def _together(pools: list[ThreadPoolExecutor], calls: list[partial[None]]) -> None:
    for running in [pool.submit(call) for pool, call in zip(pools, calls, strict=True)]:
        running.result()


@cache
def compile_stream(streams: int, bypass: bool) -> tuple[Callable[..., None], object]:
    """The function, and the loaded code that must outlive it."""
    code = llvm.compile_and_load(_source(streams, bypass), host_target())
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
    return prototype(code.address("stream")), code


def _addresses(name: str, block: str, blocks: str, streams: int) -> str:
    """Point %NAME0 to %NAME7 at a block's cache lines, spread over equal parts of the buffer."""
    share = _BLOCK // streams
    text = f"%{name}.at = mul i64 {block}, {share}\n"
    for line in range(8):
        part, offset = divmod(line * 64, share)
        text += f"""
        %{name}.part{line} = mul i64 {blocks}, {part * share}
        %{name}.start{line} = getelementptr i8, ptr %{name}, i64 %{name}.part{line}
        %{name}.block{line} = getelementptr i8, ptr %{name}.start{line}, i64 %{name}.at
        %{name}{line} = getelementptr i8, ptr %{name}.block{line}, i64 {offset}
        """
    return text


def _source(streams: int, bypass: bool) -> str:
    """Blocks are read and written in turn, in the proportion of the two buffers' sizes."""
    loads = "\n".join(
        f"%line{n} = load {_LINE}, ptr %source{n}, align 64\n"
        f"%mix{n + 1} = xor {_LINE} %line{n}, {f'%mix{n}' if n else 'zeroinitializer'}"
        for n in range(8)
    )
    hint = ", !nontemporal !{i32 1}" if bypass else ""
    stores = "\n".join(f"store {_LINE} %seen, ptr %target{n}, align 64{hint}" for n in range(8))
    return f"""
    define void @stream(ptr %source, ptr %target, i64 %reads, i64 %writes, i64 %passes) {{
    entry:
      br label %pass
    pass:
      %done = phi i64 [0, %entry], [%done.next, %passed]
      br label %read
    read:
      %r = phi i64 [0, %pass], [%r.next, %read], [%r.next, %written]
      %w.first = phi i64 [0, %pass], [%w.first, %read], [%w.next, %written]
      %owed = phi i64 [0, %pass], [%owed.read, %read], [%owed.next, %written]
      %earlier = phi {_LINE} [zeroinitializer, %pass], [%seen, %read], [%seen, %written]
      {_addresses("source", "%r", "%reads", streams)}
      {loads}
      %seen = add {_LINE} %earlier, %mix8
      %r.next = add i64 %r, 1
      %owed.read = add i64 %owed, %writes
      %due = icmp uge i64 %owed.read, %reads
      br i1 %due, label %write, label %read
    write:
      %w = phi i64 [%w.first, %read], [%w.next, %write]
      %owed.write = phi i64 [%owed.read, %read], [%owed.next, %write]
      {_addresses("target", "%w", "%writes", streams)}
      {stores}
      %w.next = add i64 %w, 1
      %owed.next = sub i64 %owed.write, %reads
      %still.due = icmp uge i64 %owed.next, %reads
      br i1 %still.due, label %write, label %written
    written:
      %unread = icmp ult i64 %r.next, %reads
      br i1 %unread, label %read, label %passed
    passed:
      %done.next = add i64 %done, 1
      %again = icmp ult i64 %done.next, %passes
      br i1 %again, label %pass, label %exit
    exit:
      ret void
    }}
    """
