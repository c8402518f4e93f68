"""Windows of any size and kind, in loops. A team of threads shares each window where that pays.

The shares depend on the problem alone. If even the largest teams are too few to fill a GPU,
several teams take parts of each window, and a second stage joins their states.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, ceil_div, minimum
from poolwright.kernels.access import Place, States, Workspace, array_bytes, steps
from poolwright.kernels.axes import Arranged, Axis
from poolwright.kernels.folds import chains_are_long, fold
from poolwright.kernels.gpu import describe
from poolwright.kernels.gpu.frame import THREADS, stage, unravel
from poolwright.kernels.gpu.relay import ALONE, Relay, workspace
from poolwright.kernels.gpu.team import LARGEST_GROUP, Team
from poolwright.kernels.program import GpuStage, Program
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Bounds, Reducer, State
from poolwright.kernels.statistics.statistic import Reduction
from poolwright.kernels.taps import blank, slot_of

# Teams grow until there are enough threads. A second stage pays only if they are far too few.
ENOUGH_THREADS, _FEW_THREADS = 1 << 20, 1 << 17
_LEAST_TURNS = 8
_MOST_STATE_BYTES = 64
_WARP = 32


@dataclass(frozen=True)
class Share:
    """`members` threads in each of `parts` teams take turns at an axis's taps."""

    members: int = 1
    parts: int = 1
    unrolled: int = 1  # turns in one pass of the loop
    most: int = 1  # passes
    even: bool = False  # every pass of every member is whole


@dataclass(frozen=True)
class Loops:
    reduction: Reduction
    bounds: Bounds
    axes: tuple[Axis, ...]
    shares: tuple[Share, ...]
    team: Team
    lanes: int  # neighbouring results of one thread, along a carried innermost axis
    run: int  # or else neighbouring cells of one window in one load
    relay: Relay

    @property
    def parts(self) -> int:
        return math.prod(share.parts for share in self.shares)

    @property
    def counts(self) -> list[Int]:
        return [*(axis.count for axis in self.axes[:-1]), self.axes[-1].count // self.lanes]


def plan(problem: Arranged, target: Target, relay: Relay = ALONE) -> Program:
    sketch, inner = make_reducer(problem.reduction, problem.bounds(()), target), problem.axes[-1]
    heavy = sketch.heavy
    widest = 1 if heavy else floor_power(_MOST_STATE_BYTES // (2 * sketch.state_bytes) or 1)
    w, lanes, run = inner.window, 1, 1
    # The lanes of a thread must have the same number of taps.
    if inner.carried and not (relay.axes and relay.axes[-1].most > 1):
        lanes = math.gcd(describe.source_run(problem, widest), describe.result_run(problem))
    elif not inner.carried and not w.adaptive and w.dilation == 1:
        run = describe.source_run(
            problem, widest, w.size, w.kernel, w.before, w.stride * (w.count > 1)
        )
    results = problem.outputs // lanes
    columns = min(_WARP, ceil_power(w.size // lanes)) if inner.carried else 1
    largest = floor_power(min(LARGEST_GROUP, target.group_threads))
    columns = min(columns, largest)
    shares = _shares(problem, run, results, largest // columns, 1 if heavy else 8, relay is ALONE)
    team = Team(math.prod(share.members for share in shares), columns)
    axes = describe.described(problem.axes)
    parts = math.prod(share.parts for share in shares)
    joiners = Team(min(ceil_power(parts), largest // columns), columns)
    passes = [*(share.most for share in shares), -(-parts // joiners.size)]
    bounds = problem.bounds(axes, chains_are_long(passes, more=24))
    d = Loops(problem.reduction, bounds, axes, shares, team, lanes, run, relay)
    reducer = make_reducer(d.reduction, bounds, target)

    def staged(d: Loops, joins: bool, results: int) -> GpuStage:
        choices = d.team.choices(target, lanes * reducer.state_bytes)
        reach = max(describe.reach(problem), results * d.team.size, problem.outputs * parts * 32)
        emitter, groups = emit_join if joins else emit, d.team.groups
        return stage(emitter, d, target, lambda n: groups(results, n), reach, THREADS, choices)

    stages = [staged(d, False, results * parts)]
    text = f"{parts} x {team.size} threads to a window; loads of {max(lanes, run)}"
    if parts == 1:
        return Program(tuple(stages), explanation=text)
    stages.append(staged(replace(d, team=joiners), True, results))
    room = sum(int(array_bytes(type, problem.outputs * parts)) for type, _ in reducer.identity)
    return Program(tuple(stages), shared_bytes=room, explanation=text)


def _shares(
    problem: Arranged, run: int, results: int, largest: int, unroll: int, may_part: bool
) -> tuple[Share, ...]:
    turns = [axis.window.most_cells for axis in problem.axes]
    turns[-1] = -(-turns[-1] // run)
    members, parts = [1] * len(turns), [1] * len(turns)

    def left(i: int) -> int:
        return -(-turns[i] // (members[i] * parts[i]))

    def grow(sharers: list[int], i: int) -> None:
        sharers[i] *= 2

    # Threads that stand side by side in a window read side by side in memory.
    inner = problem.axes[-1].window
    apart = min(turns[-1], inner.step // run if inner.count > 1 else turns[-1])
    while members[-1] < min(_WARP, largest) and 2 * members[-1] <= apart / 2:
        grow(members, -1)
    every = range(len(turns))
    while (threads := results * math.prod(members + parts)) < ENOUGH_THREADS:
        work, longest = math.prod(map(left, every)), max(every, key=left)
        worth_parting = (2 if math.prod(parts) > 1 else 8) * _LEAST_TURNS
        if math.prod(members) < largest and work >= 2 * _LEAST_TURNS:
            grow(members, longest)
        elif may_part and threads < _FEW_THREADS and work >= worth_parting:
            grow(parts, longest)
        else:
            break
    last = max((i for i in every if turns[i] > 1), default=0)
    shares = []
    for i, axis in enumerate(problem.axes):
        sizes = range(min(unroll, left(i)), 0, -1) if i == last else [1]
        unrolled = min(sizes[:5], key=lambda size: -left(i) % size)
        regular = not (axis.window.adaptive or axis.clipped)
        even = regular and turns[i] % (members[i] * parts[i] * unrolled) == 0
        passes = ceil_power(-(-left(i) // unrolled))
        shares.append(Share(members[i], parts[i], unrolled, passes, even))
    return tuple(shares)


def emit(k: GpuKernel, d: Loops) -> None:
    reducer = make_reducer(d.reduction, d.bounds, k.target)
    width = max(d.lanes, d.run)
    source = d.relay.source(k, reducer, k.source, width)
    (part, *windows), spare = d.team.result(k, [d.parts, *d.counts], k.group)
    windows[-1] *= d.lanes
    members = unravel(d.team.member(k), [share.members for share in d.shares])
    parts = unravel(part if d.parts > 1 else 0, [share.parts for share in d.shares])

    def total(number: int, at: Place) -> State:
        if number == len(d.axes):
            return source.load(at, steps(d.axes[-1], width)[0])
        axis, share = d.axes[number], d.shares[number]
        run = d.run if number == len(d.axes) - 1 else 1
        first, cells = axis.cells(windows[number])
        turns, sharers = cells // run, share.members * share.parts
        mine = parts[number] * share.members + members[number] if sharers > 1 else 0

        def turn(i: Int, safe: bool) -> State:
            cell = first + (i if safe else minimum(i, turns - 1)) * (run * axis.dilation)
            state = total(number + 1, at.along(axis, cell))
            return state if safe or reducer.idempotent else blank(reducer, turns - 1 - i, state)

        def one_pass(i: Int) -> list[State]:
            start = mine + i * (sharers * share.unrolled)
            each = range(share.unrolled)
            return [reducer.reduce([turn(start + j * sharers, share.even or not j) for j in each])]

        passes = ceil_div(turns - (0 if share.even else mine), sharers * share.unrolled)
        return fold(k, reducer, [width], passes, share.most, one_pass)[0]

    state = total(0, Place())
    if d.run > 1:
        state = reducer.reduce([tuple(p.part(i) for p in state) for i in range(d.run)])
    with d.team.joined(k, state, reducer.reduce, spare) as whole:
        if d.parts == 1:
            _store(k, d, reducer, windows, whole)
        else:
            _partials(k, d, reducer, windows).store(part * d.lanes, whole)


def emit_join(k: GpuKernel, d: Loops) -> None:
    reducer = make_reducer(d.reduction, d.bounds, k.target)
    windows, spare = d.team.result(k, d.counts, k.group)
    windows[-1] *= d.lanes
    passes = d.parts // d.team.size
    partials = _partials(k, d, reducer, windows) + d.team.member(k) * d.lanes

    def part(i: Int) -> list[State]:
        return [partials.read(i * d.team.size * d.lanes, d.lanes)]

    (state,) = fold(k, reducer, [d.lanes], passes, passes, part)
    with d.team.joined(k, state, reducer.reduce, spare) as whole:
        _store(k, d, reducer, windows, whole)


def _store(k: GpuKernel, d: Loops, reducer: Reducer, windows: Sequence[Int], state: State) -> None:
    axes, output = d.relay.axes or d.axes, d.relay.output(k, reducer, k.buffer, d.lanes)
    output.store(slot_of(axes, windows), steps(axes[-1], d.lanes)[1], state)


def _partials(k: GpuKernel, d: Loops, reducer: Reducer, windows: Sequence[Int]) -> States:
    """The states of all the parts of these windows, which lie together in the workspace."""
    number: Int = 0
    for axis, window in zip(d.axes, windows, strict=True):
        number = number * axis.count + window
    length = math.prod(axis.count for axis in d.axes) * d.parts
    arrays = Workspace(workspace(reducer, k.buffer)).states(reducer, length)
    return States(tuple(k.wide(part, d.lanes) for part in arrays.parts)) + number * d.parts
