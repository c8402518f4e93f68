"""Runs cases in a child process, so that a crash or a hang is one more finding."""

import contextlib
import multiprocessing
import os
import signal
from dataclasses import dataclass, field

import pytest

from tests.support.probes import forget_plans, frames_bounded, kernels_selected, misjudging

SECONDS_PER_CASE = 60


@dataclass
class Outcome:
    failure: str | None = None
    kernels: dict = field(default_factory=dict)  # of those selected: digest of its key -> name


class Worker:
    """A child whose kernels are for `device`, and for the x86 level `isa` unless that is empty.

    It calls `prepare` first.
    """

    def __init__(self, device, prepare=None):
        self.arguments = device, prepare
        self.isa = ""
        self.process = None

    def run(self, case):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, *self.arguments))
            self.process.start()
            theirs.close()
        self.pipe.send((case, self.isa))
        try:
            # In short waits, so that time for which the whole run is suspended hardly counts.
            if any(self.pipe.poll(1) for _ in range(SECONDS_PER_CASE)):
                return self.pipe.recv()
            failure = f"no answer in {SECONDS_PER_CASE} s"
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            failure = f"crash: {signal.Signals(-code).name if code < 0 else code}"
        self.close()
        return Outcome(failure)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _serve(pipe, device, prepare):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    if prepare:
        prepare()
    with frames_bounded(), contextlib.suppress(EOFError, ConnectionError):  # the parent was killed
        while True:
            pipe.send(_outcome(device, *pipe.recv()))


def _outcome(device, case, isa):
    if isa != os.environ.get("POOLWRIGHT_ISA", ""):
        os.environ["POOLWRIGHT_ISA"] = isa
        forget_plans()
    with misjudging(f"{case.name} {case.dtype} {case.window}"), kernels_selected() as kernels:
        try:
            case.check(device)
        except (Exception, pytest.fail.Exception) as error:
            return Outcome(f"{type(error).__name__}: {error}".splitlines()[0], kernels)
    return Outcome(None, kernels)
