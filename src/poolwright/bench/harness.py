"""Race a suite's contenders, each in a process of its own: idle thread pools disturb others."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from poolwright.bench.measure import Job, Outcome, Run, Sample, measure

__all__ = ["FLOOR", "OURS", "Row", "Run", "Suite", "race"]

OURS = "poolwright"
FLOOR = "poolwright.bench.floor:runs"

# ONNX Runtime and XNNPACK have no such switch.
ISA_SETTINGS = {
    "native": {},
    "avx2": {
        "POOLWRIGHT_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-ICL",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    },
}


@dataclass(frozen=True)
class Suite:
    """Cases, and who races on them.

    A contender is the "module:function" of a generator that takes (case, threads) and yields
    a `Run` for each way it has of doing the case. "poolwright" and "floor" are special names;
    the rest are peers. Results must agree with those of the first contender that has one.
    """

    name: str
    cases: Sequence[Job]
    contenders: Mapping[str, str]
    environment: Mapping[str, str | None] = field(default_factory=dict)  # None unsets
    ranked: bool = False  # list the cases furthest from the floor first
    cold: bool = False  # start a new process for every case


@dataclass
class Row:
    """Every contender's outcome on one case at one thread count."""

    suite: str
    case: str
    groups: Sequence[str]
    threads: int
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def record(self, contender: str, outcome: Outcome) -> None:
        """Keep the lower time of two rounds, but never lose a problem."""
        earlier = self.outcomes.setdefault(contender, outcome)
        if (outcome.seconds or 0) < (earlier.seconds or 0):
            # A later round of the first contender is compared with nobody but itself.
            self.outcomes[contender] = replace(outcome, compared=earlier.compared)

    def seconds(self, contender: str) -> float | None:
        return self.outcomes.get(contender, Outcome()).seconds

    @property
    def peers(self) -> dict[str, float]:
        return {
            name: outcome.seconds
            for name, outcome in self.outcomes.items()
            if outcome.seconds and name != "floor" and not name.startswith(OURS)
        }

    @property
    def speedup(self) -> float | None:
        """The fastest peer's time over ours."""
        ours = self.seconds(OURS)
        return min(self.peers.values()) / ours if ours and self.peers else None

    @property
    def floors(self) -> float | None:
        """Our time over the floor's."""
        ours, floor = self.seconds(OURS), self.seconds("floor")
        return ours / floor if ours and floor else None

    @property
    def is_loss(self) -> bool:
        ours = self.seconds(OURS)
        return bool(ours and self.peers and ours > 1.1 * min(self.peers.values()) + 1e-6)

    @property
    def has_failed(self) -> bool:
        """Whether our call raised, or peers gave results and none of them matched ours."""
        if OURS not in self.outcomes:
            return False
        outcomes = self.outcomes.values()
        disputed = any(outcome.problem.startswith("result differs") for outcome in outcomes)
        agreed = any(outcome.compared for outcome in outcomes)
        return bool(self.outcomes[OURS].problem) or (disputed and not agreed)


def race(
    suite: Suite, threads: int, budget: float, isa: str = "native", rounds: int = 1
) -> list[Row]:
    """Give each contender about `budget` seconds on each case, and keep its best round."""
    rows = [Row(suite.name, case.id, case.groups, threads) for case in suite.cases]
    expected: list[Sample | None] = [None] * len(rows)
    for name, contender in [*suite.contenders.items()] * rounds:
        print(f"{suite.name}, {threads} thread(s): {name}", file=sys.stderr)
        settings = {**_settings(name, threads), **ISA_SETTINGS[isa], **suite.environment}
        with _environment(settings):
            try:
                results = _measure_all(suite, contender, threads, budget, expected)
                for index, (outcome, sample) in enumerate(results):
                    rows[index].record(name, outcome)
                    expected[index] = expected[index] or sample
            except ModuleNotFoundError as error:
                if name == OURS:
                    raise
                print(f"Skipped {name}: {error}.")
    return rows


def _measure_all(
    suite: Suite, contender: str, threads: int, budget: float, expected: list[Sample | None]
) -> Iterator[tuple[Outcome, Sample | None]]:
    """Measure case after case in one process, and go on in a new one if that crashes."""
    jobs = list(zip(suite.cases, expected, strict=True))
    context = multiprocessing.get_context("spawn")
    while jobs:
        with ProcessPoolExecutor(1, context) as process:
            try:
                while jobs:
                    case, wanted = jobs.pop(0)
                    yield process.submit(measure, contender, case, threads, budget, wanted).result()
                    if suite.cold:
                        break
            except BrokenProcessPool:
                yield Outcome(problem="the process crashed"), None


def _settings(contender: str, threads: int) -> dict[str, str]:
    counts = ("POOLWRIGHT_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    settings = dict.fromkeys(counts, str(threads)) | {"ORT_DISABLE_TELEMETRY": "1"}
    if contender.startswith("torch"):
        settings["OMP_PROC_BIND"] = "true"  # it would pin any other pool's threads to one core
    if not contender.startswith(OURS):
        # For peers that take no buffers: glibc keeps freed memory, so it is not faulted in anew.
        settings |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
    return settings


@contextmanager
def _environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    """Libraries read these as they load, so a child must inherit them."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)
