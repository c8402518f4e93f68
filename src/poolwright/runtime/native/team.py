"""Sharing a job with another library's OpenMP threads. They spin between that library's own
jobs, and would keep our workers off the cores."""

from poolwright.codegen.types import I32, I64
from poolwright.codegen.values import Value
from poolwright.runtime.native.builder import NativeBuilder, View
from poolwright.runtime.native.scheduler import Job


def share_in_team(k: NativeBuilder, address: Value, lane: Value) -> None:
    """As `work`, on the whole team: asking for a smaller one would end its other threads."""
    k.api("GOMP_parallel", k.state.serve_in_team, address, 0, 0)


def serve_in_team(k: NativeBuilder, address: Value) -> None:
    lane = k.api("omp_get_thread_num").to(I32).to(I64)
    with k.when(lane < View(Job, address).lane_count):
        k.call(k.state.work, address, lane)
