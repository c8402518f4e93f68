"""The other libraries, each given prepared buffers and its best configuration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

from poolwright.bench.cases import Array, Case, aligned_empty
from poolwright.bench.harness import FLOOR, OURS
from poolwright.bench.measure import Run

Runs = Callable[[Case, int], Iterator[Run]]


class Peer(NamedTuple):
    distribution: str
    contender: str


PEERS = {
    "torch": Peer("torch", f"{__name__}.pytorch:runs"),
    "ort": Peer("onnxruntime", f"{__name__}.onnx_engines:onnx_runtime"),
    "openvino": Peer("openvino", f"{__name__}.onnx_engines:openvino"),
    "litert": Peer("ai-edge-litert", f"{__name__}.litert:runs"),
    "opencv": Peer("opencv-python-headless", f"{__name__}.opencv:runs"),
    "numpy": Peer("numpy", f"{__name__}.slices:runs"),
}
LAYER_PEERS = tuple(PEERS)


def contenders(*peers: str) -> dict[str, str]:
    """poolwright, the named peers and the floor, for a suite of `Case`s."""
    others = {name: PEERS[name].contender for name in peers}
    return {OURS: "poolwright.bench.ours:runs", **others, "floor": FLOOR}


def transposing(runs: Runs) -> Runs:
    """Let a peer that wants C order take a Fortran array as its transpose, at no cost."""

    def transposed(result: Callable[[Any], Any] | None, returned: Any) -> Array:
        y = result(returned) if result else returned
        return np.asarray(y[0] if isinstance(y, tuple) else y).T

    @wraps(runs)
    def either_order(case: Case, threads: int) -> Iterator[Run]:
        if case.view != "fortran":
            yield from runs(case, threads)
            return
        for run in runs(replace(case, shape=case.shape[::-1], view=""), threads):
            yield replace(run, result=partial(transposed, run.result))

    return either_order


def dense_input(case: Case) -> tuple[Array, Callable[[Callable[[], Any]], Callable[[], Any]]]:
    """A dense input with N and C axes, and a wrapper for calls that read it.

    For a view, the wrapper adds the copy that a user of such a peer must make.
    """
    x = case.input().reshape(case.batched(case.shape))
    if x.flags.c_contiguous:
        return x, lambda call: call
    dense = aligned_empty(x.shape, x.dtype)
    np.copyto(dense, x)

    def copy_then(call: Callable[[], Any]) -> Any:
        np.copyto(dense, x)
        return call()

    return dense, lambda call: partial(copy_then, call)
