"""Writing a matrix that no cache can hold, without reading its old contents first.

Such stores must fill whole cache lines, once. So a unit writes its piece to scratch in any order,
and then copies it out. Arm cores do the like by themselves.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.target import Target
from poolwright.codegen.types import I64, U8
from poolwright.codegen.values import Int, Pointer, Value, minimum
from poolwright.kernels import tuning
from poolwright.kernels.expand.cpu.nest import Nest, Point
from poolwright.kernels.expand.cpu.writer import Writer


def pays(nest: Nest, target: Target, piece_bytes: int) -> bool:
    """For units that each write so many neighbouring bytes, and nothing else."""
    suits = tuning.PAGE_BYTES // 4 <= piece_bytes <= tuning.near_bytes(target, 8)
    return target.is_x86 and suits and nest.matrix_bytes >= tuning.streamed_bytes(target)


@contextmanager
def piece(writer: Writer, streamed: bool, corner: Point, cells: Int) -> Iterator[None]:
    """Meanwhile the writer must write these `cells` of the matrix, and no others."""
    if not streamed:
        yield
        return
    k, matrix, start = writer.k, writer.matrix, writer.target(corner)
    writer.matrix = k.scratch.cast(matrix.type) + -start
    yield
    writer.matrix = matrix
    _copy(k, k.scratch, (matrix + start).cast(U8), k.value(cells * matrix.type.size, I64))


def _copy(k: CpuKernel, source: Pointer, target: Pointer, size: Value) -> None:
    head = minimum(-k.address(target) & tuning.CACHE_LINE - 1, size)
    tail, lanes = head + (size - head & -tuning.CACHE_LINE), k.target.vector_bytes
    with k.loop(head, tail, tuning.CACHE_LINE) as line:
        for part in range(0, tuning.CACHE_LINE, lanes):
            k.stream(target + line + part, (source + line + part).load(lanes))
    for start, stop in ((0, head), (tail, size)):
        middle = start + (stop - start & -8)
        for first, last, step in ((start, middle, 8), (middle, stop, 1)):
            with k.loop(first, last, step) as byte:
                (target + byte).store((source + byte).load(step))
