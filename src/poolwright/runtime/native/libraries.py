"""The libraries of native routines. Each is compiled when it is first needed."""

from poolwright.runtime.native import (
    blocks,
    calls,
    cuda,
    entries,
    float_mode,
    pool,
    scheduler,
    team,
)
from poolwright.runtime.native.builder import Routine
from poolwright.runtime.native.xla import handlers, table

LIBRARIES: dict[str, tuple[Routine, ...]] = {
    "core": (
        *(entries.allocate, entries.launch, entries.run, calls.call, calls.find, calls.key_of),
        *(scheduler.work, blocks.resize_block, float_mode.flags_raised_by),
    ),
    "cuda": (cuda.queue,),
    "pool": (pool.share, pool.serve),
    "team": (team.share_in_team, team.serve_in_team),
    "xla": (handlers.on_host, handlers.on_cuda, handlers.on_cuda_in_graphs, table.replace),
}
