"""Slips of the kinds that schedules are prone to, to plant in a worker: the fuzzer must find each.

They reach the kernel cache, so the worker needs one of its own.
"""

from dataclasses import replace

from poolwright.codegen.program import Hazard
from poolwright.kernels import registry
from poolwright.kernels.windows.axis import Axis


def edge_taken_for_interior():
    Axis.trailing = property(lambda axis: axis.overhang // axis.stride)
    Axis.may_follow = lambda axis, tap: False


def padding_counted_twice():
    cells = Axis.cells
    Axis.cells = lambda axis, window: cells(replace(axis, before=axis.before * 2), window)


def last_unit_dropped():
    _change_stages(lambda stage: replace(stage, units=stage.units - (stage.units > 2)))


def workspace_halved():
    _change_stages(lambda stage: replace(stage, scratch_bytes=stage.scratch_bytes // 2))


def hazards_ignored():
    _change_stages(lambda stage: replace(stage, hazards=Hazard.NONE, exact=None))


def _change_stages(change):
    select = registry.select

    def selecting(problem, target):
        program = select(problem, target)
        return replace(program, stages=tuple(map(change, program.stages)))

    registry.select = selecting


FAULTS = {
    fault.__name__: fault
    for fault in (
        edge_taken_for_interior,
        padding_counted_twice,
        last_unit_dropped,
        workspace_halved,
        hazards_ignored,
    )
}
