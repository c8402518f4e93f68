"""Calls exported functions from Python, knowing only what their header says."""

import contextlib
import ctypes
import re
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime import llvm
from tests.support.memory import Guarded, guarded, guarded_bytes

SYSTEM = "macos" if sys.platform == "darwin" else "linux"
WORD = ctypes.c_size_t
TASK = ctypes.CFUNCTYPE(None, WORD, WORD)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, WORD, TASK, WORD, WORD)


@PARALLEL_FOR
def on_threads(context, task, argument, count):
    threads = [threading.Thread(target=task, args=(argument, i)) for i in range(count)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)


@PARALLEL_FOR
def last_first(context, task, argument, count):
    for i in reversed(range(count)):
        task(argument, i)


class Loaded:
    def __init__(self, plans, folder):
        if sys.platform == "win32":
            pytest.skip("LLVM's loader does not read COFF")
        code, header = pw.export(plans, folder / "plans", system=SYSTEM)
        self.library, self.header = llvm.Library(code.read_bytes()), header.read_text()

    def macro(self, name, threads=None):
        text = re.search(rf"#define {name.upper()}\b(?:\(threads\))? (.*)", self.header)[1]
        return eval(text.replace("(size_t)", ""), {"threads": threads})

    def call(self, name, *words):
        words = [word.ctypes.data if isinstance(word, np.ndarray) else word for word in words]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(words))
        return prototype(self.library.address(name))(*words)

    def run(self, name, inputs, outputs, side="end", threads=None, parallel_for=on_threads):
        """The status, and results like `outputs`. All memory ends at an unreadable page."""
        copies = [guarded(array, side) for array in inputs]
        results = [Guarded(array, side) for array in outputs]
        arrays = [*copies, *(result.array for result in results)]
        if threads is None:
            workspace = guarded_bytes(self.macro(f"{name}_workspace_bytes"), side)
            status = self.call(name, *arrays, workspace if workspace.size else None)
        else:
            workspace = guarded_bytes(self.macro(f"{name}_workspace_bytes_for", threads), side)
            status = self.call(f"{name}_parallel", *arrays, workspace, threads, parallel_for, None)
        for result in results:
            result.assert_gaps_untouched()
        return status, arrays[len(copies) :]

    def assert_gives(self, name, inputs, outputs, side="end"):
        for threads, parallel_for in ((None, None), (3, on_threads), (2, last_first)):
            status, results = self.run(name, inputs, outputs, side, threads, parallel_for)
            assert status == 0
            assert [a.tobytes() for a in results] == [a.tobytes() for a in outputs]

    def assert_refuses(self, name, inputs, outputs, error):
        comments = " ".join(self.header.replace("\n *", " ").split())
        for threads in (None, 3):
            status, _ = self.run(name, inputs, outputs, threads=threads)
            assert re.search(rf"Returns {status}\b[^:]*: {re.escape(error)}", comments)


@contextlib.contextmanager
def launches():
    """Gives a list of each plan that runs meanwhile, its inputs, its outputs and any error."""
    launch, found = pw.Plan._launch, []

    def launching(plan, inputs, outputs, *args, **options):
        found.append([plan, inputs, outputs, None])
        try:
            launch(plan, inputs, outputs, *args, **options)
        except pw.ValidationError as error:
            found[-1][-1] = str(error)
            raise

    with mock.patch.object(pw.Plan, "_launch", launching):
        yield found
