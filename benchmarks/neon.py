"""Reads the NEON loops of the `layers` suite, and estimates their cycles with llvm-mca.

    python -m benchmarks.neon [--cpu cortex-a53]

llvm-mca models the pipeline alone, as if all data were in the first-level cache, so its cycles
are estimates and no speed figure. The main loop is the one that moves the most data in a turn.
Tiles pass over the data several times: their figure adds up one loop of each pass.
"""

import argparse
import math
import re
import subprocess
from dataclasses import dataclass

import poolwright as pw
from poolwright.bench.layers import CASES
from poolwright.bench.ours import operator_of

BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s.*?(\.LBB\w+)$")
ACCESS = re.compile(r"(ld|st)(?:u?r|p|[1-4])\s+(.*?), \[(?!sp)")
SPILL = re.compile(r"\b[qd]\d+, \[sp")
# A lane that goes through a general register.
LANE_MOVE = re.compile(r"(?:[us]?mov|ins)\s+(?:[wx]\d+, v\d+\.\w\[|v\d+\.\w\[\d+\], [wx]\d)")
REGISTER_BYTES = {"q": 16, "d": 8, "s": 4, "h": 2, "b": 1}
TURNS = 100


@dataclass(frozen=True)
class Loop:
    lines: tuple[str, ...]

    def bytes_moved(self, direction):
        """By vector loads ("ld") or stores ("st") in one turn."""
        total = 0
        for access in filter(None, map(ACCESS.match, self.lines)):
            if access[1] == direction:
                total += sum(REGISTER_BYTES[r] for r in re.findall(r"\b([qdshb])\d+\b", access[2]))
                for lanes, size in re.findall(r"v\d+\.(\d*)([bhsd])", access[2]):
                    total += int(lanes or 1) * REGISTER_BYTES[size]
        return total

    def count(self, pattern):
        return sum(bool(pattern.search(line)) for line in self.lines)

    def cycles(self, cpu):
        command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TURNS}"]
        text = "\n".join(self.lines[:-1])
        report = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1]) / TURNS


def inner_loops(assembly):
    """The loops of one basic block."""
    label, block = None, []
    for line in map(str.strip, assembly.splitlines()):
        if line.endswith(":"):
            label, block = line[:-1], []
        elif line and not line.startswith((".", "//")):
            block.append(line)
            if (branch := BRANCH.match(line)) and branch[1] == label:
                yield Loop(tuple(block))


def timed_loops(case, plan):
    """Each loop that counts, and the results that one of its turns is worth."""
    loops = [loop for loop in inner_loops(plan.assembly()) if loop.bytes_moved("ld")]
    size = pw.TensorSpec((1,), case.dtype).dtype.itemsize
    if plan.name == "separable_tiles":
        passes = [loop for loop in loops if loop.bytes_moved("st")]
        return [(loop, loop.bytes_moved("st") / size) for loop in passes]
    if case.is_global:
        loop = max(loops, key=lambda loop: loop.bytes_moved("ld"))
        return [(loop, loop.bytes_moved("ld") / size / case.taps)]
    loop = max(loops, key=lambda loop: (loop.bytes_moved("st"), -len(loop.lines)))
    return [(loop, loop.bytes_moved("st") / (size + 8 * (case.op == "max_indices")))]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.neon", description=__doc__)
    parser.add_argument("--cpu", default="cortex-a53")
    cpu = parser.parse_args().cpu
    print(f"{cpu:44}{'kernel':20}cycles/result  spills  lane moves")
    estimates = []
    for case in CASES:
        spec = pw.TensorSpec(case.shape, case.dtype, layout=case.layout)
        plan = operator_of(case).configure(spec, target=cpu)
        loops = timed_loops(case, plan)
        estimates.append(sum(loop.cycles(cpu) / results for loop, results in loops))
        spills, moves = (sum(loop.count(p) for loop, _ in loops) for p in (SPILL, LANE_MOVE))
        print(f"{case.id:44}{plan.name:20}{estimates[-1]:13.2f}{spills:8}{moves:12}")
    print(f"geometric mean {math.exp(sum(map(math.log, estimates)) / len(estimates)):.2f}")


if __name__ == "__main__":
    main()
