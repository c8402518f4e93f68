"""Drawn calls, exported: they give the bits and the refusals that Python gives."""

import contextlib

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime import llvm
from poolwright.runtime.targets import LINKED_TRIPLES
from tests.exports.loaded import Loaded, launches
from tests.support import draw
from tests.support.probes import forget_plans, kernels_selected

OPERATIONS = {name: share for name, share in draw.OPERATIONS.items() if name != "gradient"}
CPUS = "cortex-a53", "x86-64", "apple-m1", "x86-64-v3", "sapphirerapids"


def launched(seed):
    """The plans that a drawn call runs, with their arrays and errors. Another, if it runs none."""
    for case in draw.family(seed, 1, OPERATIONS):
        args, options = case.arguments()
        forget_plans()
        with kernels_selected(), launches() as found, contextlib.suppress(pw.ValidationError):
            getattr(pw, case.name)(*args, **options)
        forget_plans()
        if found:
            return found
    return launched(seed + 1000)


@pytest.mark.sampled(0.03)
@pytest.mark.parametrize("seed", range(400))
def test_an_exported_call_gives_the_same_bits(seed, tmp_path):
    for plan, inputs, outputs, error in launched(seed):
        loaded, inputs = Loaded({"f": plan}, tmp_path), list(map(np.asarray, inputs))
        if error is None:
            loaded.assert_gives("f", inputs, outputs, ("start", "end")[seed % 2])
        else:
            loaded.assert_refuses("f", inputs, outputs, error)


@pytest.mark.unemulated
@pytest.mark.sampled(0.03)
@pytest.mark.parametrize("seed", range(120))
def test_a_call_exports_for_any_cpu_and_system_without_imports(seed, tmp_path):
    cpu, system = CPUS[seed % len(CPUS)], list(LINKED_TRIPLES)[seed % len(LINKED_TRIPLES)]
    plans = {f"f{i}": type(p)(p.task, target=cpu) for i, (p, *_) in enumerate(launched(seed))}
    code, _ = pw.export(plans, tmp_path / "plans", system=system)
    assert llvm.undefined_symbols(code.read_bytes()) == []
