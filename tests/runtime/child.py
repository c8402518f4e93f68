"""Runs test code in a fresh interpreter, where a crash or a hang cannot take the suite along."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import poolwright as pw
from tests.runtime.programs import *
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or file modes")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_child(source, status=0, **environment):
    """What the child printed. It must end with `status` and write no traceback."""
    child = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(source)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == status, child.stderr
    assert "Traceback" not in child.stderr, child.stderr
    return child.stdout.strip()
