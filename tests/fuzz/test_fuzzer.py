import shlex
import subprocess
import sys

import pytest

from tests.fuzz.faults import FAULTS
from tests.runtime.child import ROOT


def fuzz(*arguments):
    command = [sys.executable, "-m", "tests.fuzz", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def hunt(fault):
    """The command that replays the first mismatch."""
    limits = "--cases 3000 --failures 1 --jobs 1 --members 4 --no-shrink"
    run = fuzz("--plant", fault, "--only", "max_pool", "avg_pool", *limits.split())
    assert run.returncode == 1 and "1 mismatches" in run.stdout, run.stdout + run.stderr
    return shlex.split(run.stdout.splitlines()[1])[3:]


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_case_passes_without_it(fault):
    assert fuzz(*hunt(fault)).stdout.startswith("passed")
