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
from poolwright.kernels.expand.cpu.nest import Nest, Point
from poolwright.kernels.expand.cpu.writer import Writer

_CACHE_LINE = 64
_LEAST_MATRIX_BYTES = 24 << 20
_LEAST_PIECE_BYTES, _MOST_PIECE_BYTES = 1 << 10, 256 << 10


def pays(nest: Nest, target: Target, piece_bytes: int) -> bool:
    """For units that each write so many neighbouring bytes, and nothing else."""
    suits = _LEAST_PIECE_BYTES <= piece_bytes <= _MOST_PIECE_BYTES
    return target.is_x86 and suits and nest.cost >= _LEAST_MATRIX_BYTES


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
    head = minimum(-k.address(target) & _CACHE_LINE - 1, size)
    tail, lanes = head + (size - head & -_CACHE_LINE), k.target.vector_bytes
    with k.loop(head, tail, _CACHE_LINE) as line:
        for part in range(0, _CACHE_LINE, lanes):
            k.stream(target + line + part, (source + line + part).load(lanes))
    for start, stop in ((0, head), (tail, size)):
        middle = start + (stop - start & -8)
        for first, last, step in ((start, middle, 8), (middle, stop, 1)):
            with k.loop(first, last, step) as byte:
                (target + byte).store((source + byte).load(step))
