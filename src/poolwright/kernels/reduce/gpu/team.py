"""Threads that share one result, and how they bring their states together."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import ANY_THREADS, unravel
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, minimum
from poolwright.kernels import tuning
from poolwright.kernels.statistics.reducer import State


@dataclass(frozen=True)
class Team:
    """`size` threads for each result. Those of `columns` neighbouring results are interleaved.

    Both are powers of two. A group holds one or more such blocks, so its size changes no sum.
    """

    size: int
    columns: int = 1

    def groups(self, results: int, threads: int) -> int:
        return -(-results * self.size // threads)

    def choices(self, target: Target, bytes_each: int) -> list[int]:
        """The sizes of group that hold whole blocks, with this much local memory to a thread."""
        if self.size == 1:
            return list(ANY_THREADS)
        fitting = (threads for threads in ANY_THREADS if threads * bytes_each <= target.local_bytes)
        return [threads for threads in fitting if threads % (self.size * self.columns) == 0]

    def member(self, k: GpuKernel) -> Int:
        return k.thread // self.columns % self.size if self.size > 1 else 0

    def seat(self, k: GpuKernel) -> Int:
        """Which of its group's teams this thread is in."""
        block, _, column = unravel(k.thread, [0, self.size, self.columns])
        return block * self.columns + column if self.size > 1 else k.thread

    def result(self, k: GpuKernel, counts: Sequence[Int], group: Int) -> tuple[list[Int], Int]:
        """The coordinates of this thread's result, and a number that is negative if it has none.

        Then it repeats the last result, since every thread must reach every barrier.
        """
        number, last = group * (k.threads // self.size) + self.seat(k), math.prod(counts) - 1
        return unravel(minimum(number, last), counts), last - number

    @contextmanager
    def joined(
        self, k: GpuKernel, state: State, reduce: Callable[[Sequence[State]], State], spare: Int
    ) -> Iterator[State]:
        """Gives the whole team's state to its first member, unless `spare` is negative."""
        if self.size == 1:
            with k.when(spare >= 0):
                yield state
            return
        lanes, member = state[0].lanes, self.member(k)
        arrays = (k.wide(k.local(part.type, k.threads * lanes), lanes) for part in state)
        mine = [array + k.thread * lanes for array in arrays]

        def keep(state: State) -> None:
            for place, part in zip(mine, state, strict=True):
                place.store(part)

        def gathered(apart: int, members: int) -> State:
            steps = range(0, members * self.columns * lanes, apart * self.columns * lanes)
            return reduce([tuple((place + step).load(lanes) for place in mine) for step in steps])

        keep(state)
        k.barrier()
        members = self.size
        while members > tuning.TEAM_RADIX:
            with k.when(member < members // tuning.TEAM_RADIX):
                keep(gathered(members // tuning.TEAM_RADIX, members))
            k.barrier()
            members //= tuning.TEAM_RADIX
        with k.when((spare | 0 - member) >= 0):
            yield gathered(1, members)
