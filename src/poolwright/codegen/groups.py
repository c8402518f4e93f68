"""Turning an emitter into a GPU stage, and finding a thread's work."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from poolwright.codegen.dynamic import bind, unbound
from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.program import Code, GpuStage, Program
from poolwright.codegen.target import Target
from poolwright.codegen.types import I32, I64
from poolwright.codegen.values import Int, Pointer, is_number, minimum

Emitter = Callable[[GpuKernel, Any], None]

THREADS = 128
# Group sizes for a kernel whose threads do not cooperate.
ANY_THREADS = (1, 2, 4, 8, 16, *range(32, 1025, 32))


def flat_stage(
    emit: Emitter, description: object, target: Target, items: int, extent: int
) -> GpuStage:
    """One thread for each of `items`, which the emitter finds with `item`."""
    return stage(
        emit, description, target, lambda threads: -(-items // threads), max(items, extent)
    )


def stage(
    emit: Emitter,
    description: object,
    target: Target,
    groups: Callable[[int], int],
    extent: int,
    threads: int = THREADS,
    choices: Sequence[int] = ANY_THREADS,
) -> GpuStage:
    """The kernel that `emit(k, description)` builds; see `dynamic`.

    `groups(n)` groups of n threads do all the work, with the same result for each n in `choices`.
    No offset, coordinate or position passes `extent`; if they all fit, `k.index` has 32 bits.
    """
    numbers, tables, words, givens = unbound(description)
    digests = [hashlib.sha256(table.data.data).hexdigest() for table in tables]
    choices = tuple(choice for choice in choices if choice <= target.group_threads)
    # Half the range leaves room for the threads past the end, and for rounding up.
    index = I32 if max([extent, *map(abs, numbers)]) < I32.highest // 2 else I64

    def variant(threads: int, aligned: bool) -> GpuStage:
        def text() -> str:
            k = GpuKernel(target, index, len(numbers) + len(words), threads, aligned)
            k.givens = givens
            emit(k, bind(description, k.parameter, lambda t: k.table(t.data.tobytes(), t.type)))
            return k.text()

        form = (description, givens, digests, index, threads, aligned, target)
        return GpuStage(
            code=Code(f"{emit.__module__}.{emit.__qualname__}{form!r}", text),
            parameters=(*numbers, *words),
            units=groups(threads),
            cost=0,
            threads=threads,
            aligned=aligned,
            choices=choices,
            parameter_bytes=index.size,
            variant=variant,
        )

    return variant(min(choices, key=lambda choice: abs(choice - threads)), True)


def unravel(number: Int, counts: Sequence[Int]) -> list[Int]:
    """Row-major coordinates. The first is not wrapped, so it shows a number past the end."""
    coordinates: list[Int] = []
    for count in reversed(counts[1:]):
        single = is_number(count, 1)
        quotient = number // count
        coordinates.append(0 if single else number - quotient * count)
        number = quotient
    return [number, *reversed(coordinates)]


@contextmanager
def _existing(k: GpuKernel, number: Int, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Gives the coordinates of item `number` of `counts`, and skips the block if there is none."""
    first, *rest = unravel(number, counts)
    with k.when(first < counts[0]):
        yield [0 if is_number(counts[0], 1) else first, *rest]


@contextmanager
def item(k: GpuKernel, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """This thread's coordinates in a `flat_stage`. Neighbouring threads differ in the last."""
    with _existing(k, k.group * k.threads + k.thread, counts or [1]) as coordinates:
        yield coordinates[: len(counts)]


def items(k: GpuKernel, counts: Sequence[Int], turns: int) -> Iterator[list[Int]]:
    """The coordinates of this thread's items, in a `flat_stage` of one thread for every `turns`.

    A turn past the end repeats the last item, so that no branch lies between the turns' loads.
    """
    first, last = k.group * (k.threads * turns) + k.thread, math.prod(counts) - 1
    with k.when(first <= last):
        for turn in range(turns):
            yield unravel(minimum(first + turn * k.threads, last), counts)


def widest_run(itemsize: int, *numbers: int) -> int:
    """The most cells in one aligned access, where starts and ends are multiples of `numbers`."""
    return math.gcd(16 // itemsize, *numbers)


def with_cleared_flag(program: Program, flag: int, target: Target) -> Program:
    """A stage comes first that sets the buffer of this number to 0."""
    first = stage(_emit_clear, flag, target, lambda threads: 1, 0, 1, [1])
    return replace(program, stages=(first, *program.stages))


def _emit_clear(k: GpuKernel, flag: int) -> None:
    k.buffer(flag, I32).store(k.constant(0, I32))


def widened(
    k: GpuKernel, arrays: Mapping[str, Pointer], run: int, but: Collection[str] = ()
) -> dict[str, Pointer]:
    return {name: at if name in but else k.wide(at, run) for name, at in arrays.items()}
