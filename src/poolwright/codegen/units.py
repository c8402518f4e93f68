"""Turning an emitter into a CPU stage, and walking its units of work."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from poolwright.codegen.builder import Builder
from poolwright.codegen.cpu import CpuKernel
from poolwright.codegen.dynamic import bind, unbound
from poolwright.codegen.program import Code, Hazard, Stage
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, is_number, minimum, select, times


def stage(
    emit: Callable[..., None],
    description: object,
    target: Target,
    units: int,
    cost: float,
    scratch_bytes: int = 0,
    hazards: Hazard | None = None,
) -> Stage:
    """Of the kernel that `emit(k, description)` builds; see `dynamic`.

    Given `hazards`, even none, `emit` also takes whether to build the fast kernel.
    """
    options = () if hazards is None else (bool(hazards),)
    numbers, constants, words, givens = unbound(description)
    numbers += words
    name = f"{emit.__module__}.{emit.__qualname__}{(description, givens, target)!r}"
    count = len(numbers)

    def code(*options: bool) -> Code:
        def text() -> str:
            k, starts = CpuKernel(target), itertools.count(count)
            k.givens = givens
            bound = bind(description, k.parameter, lambda table: k.table(next(starts), table.type))
            emit(k, bound, *options)
            return k.text()

        return Code(f"{name}{options}", text)

    start = _padded(8 * (len(numbers) + len(constants)))
    for table in constants:
        numbers.append(start)
        start += _padded(len(table.data))
    return Stage(
        tables=tuple(constants),
        code=code(*options),
        parameters=tuple(numbers),
        units=units,
        cost=min(int(cost), 1 << 62),
        scratch_bytes=scratch_bytes,
        hazards=hazards or Hazard.NONE,
        exact=code(False) if hazards else None,
    )


def _padded(size: int) -> int:
    return size + -size % 64


def stretches(k: CpuKernel, counts: Sequence[Int]) -> Iterator[tuple[list[Int], Int, Int]]:
    """Loops over this call's units, which count through `counts` in row-major order.

    Each turn gives the coordinates on all axes but the last, and a range of the last.
    """
    *outer, inner = counts or [1]
    if not outer:
        yield [], k.first, k.last
        return
    start, rest = k.variable(k.first % inner), k.first // inner
    wheels = []
    for count in reversed(outer):
        wheels.append(k.variable(rest % count))
        rest //= count
    left = k.variable(k.last - k.first)
    with k.forever():
        k.leave_unless(left.get() > 0)
        stop = minimum(start.get() + left.get(), inner)
        yield [wheel.get() for wheel in reversed(wheels)], start.get(), stop
        left.set(left.get() - (stop - start.get()))
        start.set(0)
        carry: Int = 1
        for wheel, count in zip(wheels, reversed(outer), strict=True):
            turned = wheel.get() + carry
            wheel.set(select(turned.equals(count), 0, turned))
            carry = turned.equals(count).to(k.index)


def units(k: CpuKernel, counts: Sequence[Int]) -> Iterator[list[Int]]:
    """Loops over this call's units, giving the coordinates of each."""
    moving = [i for i, count in enumerate(counts) if not is_number(count, 1)]
    for outer, start, stop in stretches(k, [counts[i] for i in moving]):
        with k.loop(start, stop) as inner:
            found = dict(zip(moving, [*outer, inner], strict=False))
            yield [found.get(i, 0) for i in range(len(counts))]


def overlapping(k: Builder, start: Int, stop: Int, step: int) -> Iterator[Int]:
    """Loops over blocks of `step` in a range at least that long. The last moves back to fit."""
    if step == 1 or (
        isinstance(start, int) and isinstance(stop, int) and (stop - start) % step == 0
    ):
        with k.loop(start, stop, step) as block:
            yield block
        return
    if isinstance(start, int) and isinstance(stop, int) and stop - start < 4 * step:
        with k.loop(start, stop, step) as block:
            yield minimum(block, stop - step)
        return
    # The same loop runs again for the last block, so that its counter stays a plain one.
    cursor = k.variable(k.value(start, k.index))
    with k.forever():
        with k.forever():
            block = cursor.get()
            yield block
            cursor.set(block + step)
            k.leave_unless(cursor.get() <= stop - step)
        k.leave_unless(cursor.get() < stop)
        cursor.set(stop - step)


def pieces(k: Builder, total: int, step: int) -> Iterator[tuple[Int, int]]:
    """Loops over the start and size of each piece. The body is built again for a short last one."""
    whole = total - total % step
    if whole:
        with k.loop(0, whole, step) as start:
            yield start, step
    if whole < total:
        yield whole, total - whole


def offsets(k: Builder, counts: Sequence[Int], *strides: Sequence[Int]) -> Iterator[list[Int]]:
    """A nest of loops, giving the offset under each set of strides. Further strides are ignored."""
    if not counts:
        yield [0] * len(strides)
        return
    *outer, count = counts
    for starts in offsets(k, outer, *strides):
        with k.loop(0, count) as i:
            yield [
                start + times(i, each[len(outer)])
                for start, each in zip(starts, strides, strict=True)
            ]


def segment(index: Int, segments: Int, length: Int, total: Int) -> tuple[Int, Int]:
    """One of `segments` stretches of `length`. The last runs on to `total`, so none is short."""
    if is_number(segments, 1):
        return 0, total
    return index * length, select(index + 1 < segments, (index + 1) * length, total)
