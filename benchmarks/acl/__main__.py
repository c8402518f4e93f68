"""Counts the instructions of exported layers and of ACL's under qemu, and compares the results.

`make acl` fetches and builds what this needs. Instructions are not time: see docs/acl.md.
The status is 1 if any result differs.
"""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.acl import emulator
from benchmarks.acl.layers import LAYERS

# The most instructions that a layer should take, as a share of ACL's.
TARGETS = {"pooling": 0.5, "im2col": 1, "dense": 1, "depthwise": 1}


def compare(layers, cpu, tools):
    """Prints a line for each layer, and a summary. Gives whether all results agree."""
    plans = [layer.operator.configure(layer.spec, target=cpu) for layer in layers]
    runs = emulator.exported(layers, plans, cpu, tools), emulator.through_acl(layers, cpu, tools)
    print(f"\n{cpu:44}{'kernel':20}{'ours':>12}{'ACL':>14}{'share':>8}{'difference':>12}")
    shares, agree = defaultdict(list), True
    for layer, plan, ours, theirs in zip(layers, plans, *runs, strict=True):
        case, share = layer.case, ours.instructions / theirs.instructions
        shares[layer.kind, "8 bits" if case.is_integer else case.dtype, case.layout].append(share)
        a, b = ours.result.astype(float), theirs.result.astype(float)
        agree &= (is_close := np.allclose(a, b, *case.tolerance))
        notes = " over target" * (share > TARGETS[layer.kind]) + " DIFFERS" * (not is_close)
        counts = f"{ours.instructions:12,}{theirs.instructions:14,}"
        print(f"{case.id:44}{plan.name:20}{counts}{share:8.3f}{abs(a - b).max():12.2g}{notes}")
    print(f"\n{cpu:28}{'layers':>8}{'mean share':>12}{'worst':>8}{'over target':>13}")
    for group, each in shares.items():
        over = sum(share > TARGETS[group[0]] for share in each)
        figures = f"{len(each):8}{geometric_mean(each):12.3f}{max(each):8.2f}{over:13}"
        print(f"{' '.join(group):28}{figures}")
    return agree


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.acl", description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder that benchmarks/acl/setup filled")
    parser.add_argument("--cpu", nargs="+", default=["cortex-a53", "cortex-a72", "neoverse-n1"])
    parser.add_argument("--only", default="", help="a pattern for the layers' names")
    options = parser.parse_args()
    layers = [layer for layer in LAYERS if re.search(options.only, layer.case.id)]
    if not layers:
        parser.error(f"no layer matches {options.only!r}")
    verdicts = [compare(layers, cpu, options.tools.resolve()) for cpu in options.cpu]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
