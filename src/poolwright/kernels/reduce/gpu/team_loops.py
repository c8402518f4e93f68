"""Windows of any size and kind, in loops. A team of threads shares each window where that pays.

The shares depend on the problem alone. If even the largest teams are too few to fill a GPU,
several teams take parts of each window, and a second stage joins their states.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from poolwright.codegen.gpu import GpuKernel
from poolwright.codegen.groups import THREADS, Emitter, stage, unravel, widened
from poolwright.codegen.lanes import ceil_power, floor_power
from poolwright.codegen.program import GpuStage, Program
from poolwright.codegen.target import Target
from poolwright.codegen.values import Int, ceil_div, minimum
from poolwright.kernels import costs, tuning
from poolwright.kernels.reduce.ends import Pooling
from poolwright.kernels.reduce.gpu import shared, tilings
from poolwright.kernels.reduce.gpu.team import Team
from poolwright.kernels.reduce.problem import ReduceProblem
from poolwright.kernels.statistics import make_reducer
from poolwright.kernels.statistics.reducer import Reducer, State
from poolwright.kernels.tuning import PRICES
from poolwright.kernels.windows.axis import Axis
from poolwright.kernels.windows.borders import blank
from poolwright.kernels.windows.folds import chains_are_long, fold
from poolwright.kernels.windows.gpu import described, extent
from poolwright.kernels.windows.operands import Operand, States, inputs, opened, outputs, read_back
from poolwright.kernels.windows.places import Place, slot_of, steps
from poolwright.kernels.windows.taps import real_cells

HANDLES = {"borders", "footprint", "weights", "cell_weights", "shares", "filters"}
_UNALIGNED = ("areas", "weights", "bias", "factors")


@dataclass(frozen=True)
class Turns:
    """`members` threads in each of `parts` teams take turns at an axis's taps."""

    members: int = 1
    parts: int = 1
    unrolled: int = 1  # turns in one pass of the loop
    most: int = 1  # passes
    even: bool = False  # every pass of every member is whole


@dataclass(frozen=True)
class Loops:
    pooling: Pooling
    axes: tuple[Axis[Int], ...]
    shares: tuple[Turns, ...]
    team: Team
    lanes: int  # neighbouring results of one thread, along a carried innermost axis
    run: int  # or else neighbouring cells of one window in one load
    whole_axes: tuple[Axis[Int], ...]  # see `Pass`

    @property
    def parts(self) -> int:
        return math.prod(share.parts for share in self.shares)

    @property
    def counts(self) -> list[Int]:
        return [*(axis.count for axis in self.axes[:-1]), self.axes[-1].count // self.lanes]


def misfit(problem: ReduceProblem, target: Target) -> str | None:
    return problem.inseparable


def _shape(problem: ReduceProblem, target: Target) -> tuple[int, int, tuple[Turns, ...], Team]:
    """`lanes`, `run`, `shares` and `team`."""
    sketch, inner = make_reducer(problem.reduction, problem.bounds(), target), problem.axes[-1]
    heavy = sketch.heavy
    widest = 1 if heavy else floor_power(tuning.THREAD_STATE_BYTES // (2 * sketch.state_bytes) or 1)
    w, lanes, run = inner.window, 1, 1
    # The lanes of a thread must have the same number of taps.
    if inner.carried and (problem.whole_axes or problem.axes)[-1].most == 1:
        lanes = math.gcd(shared.source_run(problem, widest), shared.result_run(problem))
    elif not inner.carried and not (w.adaptive or inner.border or inner.weight) and w.dilation == 1:
        run = shared.source_run(
            problem, widest, w.size, w.kernel, w.before, w.stride * (w.count > 1)
        )
    results = problem.outputs // lanes
    columns = min(tuning.WARP, ceil_power(w.size // lanes)) if inner.carried else 1
    largest = floor_power(min(tuning.LARGEST_GROUP, target.group_threads))
    columns = min(columns, largest)
    may_part = not (problem.whole or problem.reduction.layer)
    shares = _shares(problem, run, results, largest // columns, 1 if heavy else 8, may_part)
    return lanes, run, shares, Team(math.prod(share.members for share in shares), columns)


def cost(problem: ReduceProblem, target: Target) -> float:
    (lanes, run, shares, team), inner = _shape(problem, target), problem.axes[-1]
    pairs, effort = (
        zip(problem.axes, shares, strict=True),
        tilings.effort(shared.sketch(problem, target)),
    )
    turns = max(
        1, math.prod(math.ceil(a.most_cells / (s.members * s.parts)) for a, s in pairs) / run
    )
    parts = math.prod(share.parts for share in shares)
    step = lanes * run if inner.carried else max(run, inner.size / inner.count / shares[-1].members)
    loads = turns * min(
        step * abs(inner.source) * problem.reduction.source.itemsize, 2 * tuning.CACHE_LINE
    )
    threads = problem.outputs / lanes * team.size * parts
    finding = 22 if any(axis.clipped or axis.adaptive for axis in problem.axes) else 4
    instructions = 140 + 16 * (team.size > 1) + turns * (finding + 2 * lanes * run * effort)
    stored = 1.5 * lanes * problem.reduction.result.itemsize / team.size
    return costs.launch(threads, instructions, loads, stored) + (parts > 1) * PRICES.launch


def plan(problem: ReduceProblem, target: Target) -> Program:
    lanes, run, shares, team = _shape(problem, target)
    results, largest = (
        problem.outputs // lanes,
        floor_power(min(tuning.LARGEST_GROUP, target.group_threads)),
    )
    axes = described(problem.axes)
    parts = math.prod(share.parts for share in shares)
    joiners = Team(min(ceil_power(parts), largest // team.columns), team.columns)
    passes = [*(share.most for share in shares), -(-parts // joiners.size)]
    bounds = problem.bounds(axes, chains_are_long(passes, more=24))
    d = Loops(problem.pooling(bounds), axes, shares, team, lanes, run, shared.whole_axes(problem))
    reducer = d.pooling.reducer(target)

    def staged(emitter: Emitter, d: Loops, arrays: tuple[Operand, ...], results: int) -> GpuStage:
        d = replace(d, pooling=replace(d.pooling, operands=arrays))
        choices = d.team.choices(target, lanes * reducer.state_bytes)
        farthest = max(extent(problem), results * d.team.size, problem.outputs * parts * 32)
        groups = partial(d.team.groups, results)
        return stage(emitter, d, target, groups, farthest, THREADS, choices)

    text = f"{parts} x {team.size} threads to a window; loads of {max(lanes, run)}"
    if parts == 1:
        return Program((staged(emit, d, problem.operands, results),), explanation=text)
    states, room = problem.states(reducer, problem.outputs * parts)
    first = staged(emit, d, inputs(problem.operands) + states, results * parts)
    second = staged(
        emit_join, replace(d, team=joiners), read_back(states) + outputs(problem.operands), results
    )
    return Program((first, second), shared_bytes=room, explanation=text)


def _shares(
    problem: ReduceProblem, run: int, results: int, largest: int, unroll: int, may_part: bool
) -> tuple[Turns, ...]:
    turns = [axis.most_cells for axis in problem.axes]
    turns[-1] = -(-turns[-1] // run)
    members, parts = [1] * len(turns), [1] * len(turns)

    def left(i: int) -> int:
        return -(-turns[i] // (members[i] * parts[i]))

    def grow(sharers: list[int], i: int) -> None:
        sharers[i] *= 2

    # Threads that stand side by side in a window read side by side in memory.
    inner = problem.axes[-1].window
    apart = min(turns[-1], inner.step // run if inner.count > 1 else turns[-1])
    if inner.adaptive and turns[-1] <= unroll:  # each member would first have to find the window
        apart = 0
    while members[-1] < min(tuning.WARP, largest) and 2 * members[-1] <= apart / 2:
        grow(members, -1)
    every = range(len(turns))
    while (threads := results * math.prod(members + parts)) < tuning.ENOUGH_THREADS:
        work, longest = math.prod(map(left, every)), max(every, key=left)
        worth_parting = (2 if math.prod(parts) > 1 else 8) * tuning.LEAST_TURNS
        if math.prod(members) < largest and work >= 2 * tuning.LEAST_TURNS:
            grow(members, longest)
        elif may_part and threads < tuning.FEW_THREADS and work >= worth_parting:
            grow(parts, longest)
        else:
            break
    last = max((i for i in every if turns[i] > 1), default=0)
    shares = []
    for i, axis in enumerate(problem.axes):
        sizes = range(min(unroll, left(i)), 0, -1) if i == last else [1]
        unrolled = min(sizes[:5], key=lambda size: -left(i) % size)
        regular = not (axis.adaptive or axis.clipped)
        even = regular and turns[i] % (members[i] * parts[i] * unrolled) == 0
        passes = ceil_power(-(-left(i) // unrolled))
        shares.append(Turns(members[i], parts[i], unrolled, passes, even))
    return tuple(shares)


def emit(k: GpuKernel, d: Loops) -> None:
    reducer = d.pooling.reducer(k.target)
    width = max(d.lanes, d.run)
    source = d.pooling.source(
        reducer, widened(k, opened(k, inputs(d.pooling.operands)), width, _UNALIGNED)
    )
    (part, *windows), spare = d.team.result(k, [d.parts, *d.counts], k.group)
    windows[-1] *= d.lanes
    members = unravel(d.team.member(k), [share.members for share in d.shares])
    parts = unravel(part if d.parts > 1 else 0, [share.parts for share in d.shares])

    def total(number: int, at: Place) -> State:
        if number == len(d.axes):
            return source.load(at, steps(d.axes[-1], width)[0])
        axis, share = d.axes[number], d.shares[number]
        run = d.run if number == len(d.axes) - 1 else 1
        ((cells, _, moved),) = real_cells([axis], [windows[number]])
        turns, sharers = cells // run, share.members * share.parts
        mine = parts[number] * share.members + members[number] if sharers > 1 else 0

        def turn(i: Int, safe: bool) -> State:
            state = total(number + 1, moved(at, (i if safe else minimum(i, turns - 1)) * run))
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
            _partials(k, d, outputs(d.pooling.operands), windows).store(part * d.lanes, whole)


def emit_join(k: GpuKernel, d: Loops) -> None:
    reducer = d.pooling.reducer(k.target)
    windows, spare = d.team.result(k, d.counts, k.group)
    windows[-1] *= d.lanes
    passes = d.parts // d.team.size
    partials = _partials(k, d, inputs(d.pooling.operands), windows) + d.team.member(k) * d.lanes

    def part(i: Int) -> list[State]:
        return [partials.read(i * d.team.size * d.lanes, d.lanes)]

    (state,) = fold(k, reducer, [d.lanes], passes, passes, part)
    with d.team.joined(k, state, reducer.reduce, spare) as whole:
        _store(k, d, reducer, windows, whole)


def _store(k: GpuKernel, d: Loops, reducer: Reducer, windows: Sequence[Int], state: State) -> None:
    axes = d.whole_axes or d.axes
    output = d.pooling.sink(reducer, widened(k, opened(k, outputs(d.pooling.operands)), d.lanes))
    output.store(slot_of(axes, windows), steps(axes[-1], d.lanes)[1], state)


def _partials(k: GpuKernel, d: Loops, states: Sequence[Operand], windows: Sequence[Int]) -> States:
    """The states of all the parts of these windows, which lie together in the workspace."""
    number: Int = 0
    for axis, window in zip(d.axes, windows, strict=True):
        number = number * axis.count + window
    return States(tuple(widened(k, opened(k, states), d.lanes).values())) + number * d.parts
