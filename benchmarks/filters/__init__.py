"""The `filters` suite: the sliding windows and block statistics of images and signals."""

from benchmarks.filters import areas, boxes, cliffs, drop_ins, medians, moments, rolling, stencils
from poolwright.bench.harness import OURS, Run, Suite

JOBS = {
    job.id: job
    for module in (drop_ins, medians, moments, areas, boxes, rolling, stencils, cliffs)
    for job in module.jobs()
}
PEERS = sorted({peer for job in JOBS.values() for peer in job.peers})


def __getattr__(contender):
    """The harness asks for each contender by name."""
    if contender not in (OURS, *PEERS):
        raise AttributeError(contender)

    def runs(job, threads):
        if make := job.ours if contender == OURS else job.peers.get(contender):
            if contender == "opencv":
                import cv2

                cv2.setNumThreads(threads)
            x = job.made(job.input())
            yield Run(lambda: make(x))

    return runs


def suite(options):
    racing = {name: f"{__name__}:{name}" for name in (OURS, *PEERS)}
    return Suite("filters", list(JOBS.values()), racing)
