"""The `onnx` suite: `prepare(model).run` against ONNX Runtime's `run`."""

import random
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import draws
from poolwright.bench import layers
from poolwright.bench.harness import OURS, Run, Suite

CONTENDERS = {OURS: f"{__name__}:ours", "ort": f"{__name__}:onnx_runtime"}


def model_and_input(case):
    from poolwright.bench.peers import onnx_engines as engines

    x = np.ascontiguousarray(case.input().reshape(case.batched(case.shape)))
    return engines.model_of(engines._graphs(case)[0], x, engines._outputs(case), {}), {"x": x}


def ours(case, threads):
    import onnx

    import poolwright.onnx

    model, inputs = model_and_input(case)
    yield Run(partial(poolwright.onnx.prepare(onnx.load_from_string(model)).run, inputs), tuple)


def onnx_runtime(case, threads):
    import onnxruntime

    model, inputs = model_and_input(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    yield Run(partial(session.run, None, inputs), tuple)


def onnx_has(case):
    types = ("float32", "float16", *(("uint8", "int8") if "max" in case.op else ()))
    plain = not case.channels_last and not case.view
    return plain and case.op in ("max", "max_indices", "avg", "l2") and case.dtype in types


def suite(options):
    rng = random.Random(options.seed)
    drawn = (draws.draw(rng, min(options.max_bytes, 16e6)) for _ in range(3 * options.count))
    cases = [
        replace(case, group=group, seed=options.seed)
        for group, members in (("layers", layers.CASES), ("random", drawn))
        for case in members
        if onnx_has(case)
    ]
    return Suite("onnx", cases, CONTENDERS)
