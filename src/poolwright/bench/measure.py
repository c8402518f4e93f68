"""Check and time one contender on one case. This runs in the contender's own process."""

import importlib
import math
import statistics
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from poolwright.bench.cases import Array

# Calls are timed in batches at least this long, so that reading the clock does not show.
_BATCH_SECONDS = 2e-4
_QUEUE_SECONDS = 4e-3  # the same for waiting for a device
_PATIENCE_SECONDS = 0.5
_SAMPLE_CELLS = 1 << 17

Sample = list[tuple[tuple[int, ...], Array]]


class Job(Protocol):
    """What the harness needs of a case. The floor also calls `traffic()`."""

    @property
    def id(self) -> str: ...
    @property
    def groups(self) -> tuple[str, ...]: ...
    @property
    def tolerance(self) -> tuple[float, float]: ...


@dataclass(frozen=True)
class Run:
    """One way in which a contender does a case, ready to be called.

    `result` turns what `call` returns into an array or a tuple of arrays to compare; it is not
    timed. `call` does the job `passes` times. A `cold` run is timed on its first call alone.
    `held_bytes`, if given, is scratch set aside earlier, and asks for memory to be measured.
    A call that only queues work has `wait`, which is given what the last of a batch returned.
    """

    call: Callable[[], Any]
    result: Callable[[Any], Any] | None = None
    label: str = ""
    passes: int = 1
    cold: bool = False
    held_bytes: int | None = None
    wait: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Outcome:
    """A contender's fastest right run. Without `seconds` it has none, and `problem` may say why."""

    seconds: float | None = None
    label: str = ""
    extra_bytes: int | None = None
    compared: bool = False
    problem: str = ""


def median_seconds(run: Run, budget: float) -> float:
    """The median time of a call that has been made before, measured for about `budget` seconds."""
    samples: list[float] = []
    call, calls, began = run.call, 1, perf_counter()
    while True:
        start = perf_counter()
        for _ in range(calls - bool(run.wait)):
            call()
        if run.wait:
            run.wait(call())
        end = perf_counter()
        if end - start < (_QUEUE_SECONDS if run.wait else _BATCH_SECONDS) and not samples:
            calls *= 2
            continue
        samples.append((end - start) / calls)
        # Some engines still set up in their second call; a median of three leaves that out.
        if end - began > (budget if len(samples) >= 3 else _PATIENCE_SECONDS):
            return statistics.median(samples)


def measure(
    contender: str, case: Job, threads: int, budget: float, expected: Sample | None
) -> tuple[Outcome, Sample | None]:
    """Time each run that agrees with `expected`; without one, return a sample to serve as it."""
    module, _, function = contender.partition(":")
    runs = getattr(importlib.import_module(module), function)
    outcomes, problem, own = [], "", None
    try:
        for run in runs(case, threads):
            start = perf_counter()
            returned = run.call()
            if run.wait:
                run.wait(returned)
            first_seconds = perf_counter() - start
            sample = _sample(run.result(returned) if run.result else returned)
            del returned
            if sample and expected and (problem := _difference(sample, expected, case)):
                continue
            own = own or sample
            seconds = first_seconds if run.cold else median_seconds(run, budget)
            compared = bool(sample and expected)
            outcomes.append(Outcome(seconds / run.passes, run.label, _extra_bytes(run), compared))
    except ModuleNotFoundError:
        raise
    except Exception as error:  # a library's refusal of one case must not end the race
        problem = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    best = min(outcomes, key=lambda o: o.seconds or math.inf, default=Outcome(problem=problem))
    return best, None if expected else own


def _arrays(result: Any) -> list[Array]:
    if result is None:
        return []
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else (result,))]


def _sample(result: Any) -> Sample:
    """Each array's shape and cells; of a large one, cells at the same random places."""
    sample = []
    for array in _arrays(result):
        places = np.arange(min(array.size, _SAMPLE_CELLS))
        if array.size > _SAMPLE_CELLS:
            places = np.sort(np.random.default_rng(0).integers(array.size, size=_SAMPLE_CELLS))
        sample.append((array.shape, array.flat[places]))
    return sample


def _difference(sample: Sample, expected: Sample, case: Job) -> str:
    shapes, wanted_shapes = [shape for shape, _ in sample], [shape for shape, _ in expected]
    if shapes != wanted_shapes:
        return f"result differs: shapes {shapes}, not {wanted_shapes}"
    for (_, cells), (_, wanted) in zip(sample, expected, strict=True):
        close = np.isclose(cells.astype(float), wanted.astype(float), *case.tolerance, True)
        if not close.all():
            at = close.argmin()
            return f"result differs in {1 - close.mean():.1%}, as {cells[at]} for {wanted[at]}"
    return ""


def _extra_bytes(run: Run) -> int | None:
    """Held scratch, plus what Python and NumPy allocate during a call and free by its end."""
    if run.held_bytes is None:
        return None
    tracemalloc.start()
    result = run.call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return run.held_bytes + peak - kept
