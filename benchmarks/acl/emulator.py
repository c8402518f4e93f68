"""Runs layers under qemu, through ACL or as an exported object."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import poolwright as pw


class Outcome(NamedTuple):
    instructions: int
    result: np.ndarray  # flat


def through_acl(layers, cpu, tools):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = [_described(layer, folder / f"layer{i}") for i, layer in enumerate(layers)]
        return _emulated(layers, lines, cpu, tools, folder)


def exported(layers, plans, cpu, tools):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pw.export({f"layer{i}": plan for i, plan in enumerate(plans)}, folder / "layers")
        link = ["aarch64-linux-gnu-g++", "-shared", "-nostdlib", "layers.o", "-o", "layers.so"]
        subprocess.run(link, cwd=folder, check=True)
        sizes = re.findall(r"LAYER\d+_WORKSPACE_BYTES (\d+)", (folder / "layers.h").read_text())
        lines = [f"{plan.output.nbytes} {size}" for plan, size in zip(plans, sizes, strict=True)]
        return _emulated(layers, lines, cpu, tools, folder, "./layers.so")


def _emulated(layers, lines, cpu, tools, folder, *arguments):
    for i, layer in enumerate(layers):
        layer.case.input().tofile(folder / f"layer{i}.x")
    command = ["qemu-aarch64", "-cpu", cpu, "-plugin", tools / "counter.so"]
    command += ["-L", "/usr/aarch64-linux-gnu", "-E", "LD_BIND_NOW=1"]
    command += ["-E", f"LD_LIBRARY_PATH={tools}/usr/lib/aarch64-linux-gnu", tools / "driver"]
    text = "".join(f"layer{i} {line}\n" for i, line in enumerate(lines))
    counts = subprocess.check_output([*command, cpu, *arguments], input=text, cwd=folder, text=True)
    return [
        Outcome(int(count), np.fromfile(folder / f"layer{i}.y", layer.case.dtype))
        for i, (layer, count) in enumerate(zip(layers, counts.split()[1::2], strict=True))
    ]


def _described(layer, path):
    """The driver's line for a layer. It writes the weights too."""
    case, keywords = layer.case, layer.keywords
    window = case.kernel, case.stride or case.kernel, case.padding, int(case.ceil_mode)
    words = [layer.op, case.layout, *window, *_tensor(case.dtype, case.shape, layer.spec.quant)]
    if keywords:
        weights, bias = keywords["weights"], keywords["bias"]
        if layer.op == "depthwise":  # ACL's are shaped like an image
            weights = weights.swapaxes(0, case.layout.index("C"))
        weights.tofile(f"{path}.weights")
        bias.tofile(f"{path}.bias")
        kind = "channels" if case.dtype == "int8" else case.dtype
        words += _tensor(case.dtype, case.result_shape, keywords.get("out_quant"))
        words += _tensor(kind, weights.shape, keywords.get("weight_quant"))
        words += _tensor(bias.dtype.name, (1, 1, 1, len(bias)), None)
    return " ".join(map(str, words))


def _tensor(kind, shape, quant):
    scales = np.ravel(quant.scale).tolist() if quant else []
    return [kind, *shape, quant.zero_point if quant else 0, len(scales), *scales]
