"""Finds the fastest group size for each stage of a GPU program. No result depends on it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, cast

from poolwright.codegen.program import GpuStage, Program
from poolwright.core.errors import DeviceError
from poolwright.devices.problem_text import problem_text
from poolwright.runtime import tunings

if TYPE_CHECKING:
    from poolwright.devices.accelerator import Accelerator, Block, Executable, Stream

# Which of a stage's group sizes each mode tries.
MODES: dict[str, Callable[[int], bool]] = {
    "rapid": lambda threads: threads in (64, 128, 256),
    "normal": lambda threads: threads >= 16 and threads.bit_count() == 1,
    "exhaustive": lambda threads: True,
}
_BATCH_SECONDS = 2e-3
_BATCHES = 3
_NOISE = 0.02  # a smaller gain keeps the default


def saved_stages(device: Accelerator, program: Program) -> Sequence[GpuStage]:
    """The program's stages, as the tuning file has them if it does."""
    stages = cast(tuple[GpuStage, ...], program.stages)
    tuning = _saved().get(_key(device, program))
    if tuning is None or len(tuning.threads) != len(stages):
        return stages
    pairs = zip(stages, tuning.threads, strict=True)
    return [stage.variant(n, True) if n in stage.choices else stage for stage, n in pairs]


def tune(executable: Executable, mode: str, path: Path | None) -> tunings.Tuning:
    """Times the stages on arrays of zeros, keeps the best for this executable, and saves it."""
    if (path := path or tunings.default_file()) is None:
        raise DeviceError("there is no home folder for the tuning file; name one with file=")
    tunings.load(path)  # a damaged file is reported before the search, not after
    stream = executable.device.stream()
    bounds = [spec.byte_bounds for spec in (*executable.inputs, *executable.outputs)]
    blocks = []
    for low, high in [*bounds, (0, executable.workspace_bytes or 1)]:
        blocks.append(block := stream.room_for(low, high))
        stream.clear(block._replace(address=block.address + low), high - low)

    stages, best_total, default_total = [], 0.0, 0.0
    for stage in cast(tuple[GpuStage, ...], executable.program.stages):
        default = _seconds(stream, stage, blocks)
        others = (n for n in stage.choices if MODES[mode](n) and n != stage.threads)
        times = {n: _seconds(stream, stage.variant(n, True), blocks) for n in others}
        gains = [(seconds, n) for n, seconds in times.items() if seconds < default * (1 - _NOISE)]
        best, threads = min(gains, default=(default, stage.threads))
        stages.append(stage.variant(threads, True))
        best_total, default_total = best_total + best, default_total + default
    executable.use(stages)
    tuning = tunings.Tuning(
        *_key(executable.device, executable.program),
        threads=tuple(stage.threads for stage in stages),
        microseconds=round(best_total * 1e6, 1),
        default_microseconds=round(default_total * 1e6, 1),
    )
    tunings.save(path, tuning)
    return tuning


def _seconds(stream: Stream, stage: GpuStage, blocks: Sequence[Block]) -> float:
    def batch(launches: int) -> float:
        start = perf_counter()
        for _ in range(launches):
            stream.launch(stage, blocks)
        stream.finish()
        return (perf_counter() - start) / launches

    batch(1)  # this one compiles
    launches = 1 + int(_BATCH_SECONDS / batch(1))
    return min(batch(launches) for _ in range(_BATCHES))


def _key(device: Accelerator, program: Program) -> tunings.Key:
    return device.model, device.driver, program.name, problem_text(program.problem)


def _saved() -> dict[tunings.Key, tunings.Tuning]:
    if (path := tunings.default_file()) is None or not os.path.exists(path):
        return {}
    status = path.stat()
    return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=1)
def _read(path: Path, edition: object) -> dict[tunings.Key, tunings.Tuning]:
    try:
        return tunings.load(path)
    except DeviceError as error:
        warnings.warn(f"{error}. Default launch sizes are used.", RuntimeWarning, stacklevel=1)
        return {}
