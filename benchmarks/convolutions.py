"""The `conv` suite: layers of real networks, and fresh draws, through `Conv` and through `conv`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import poolwright as pw
from poolwright.bench.cases import Case, aligned_empty, layer
from poolwright.bench.harness import Run, Suite

DRAWS = 9
QUANT = pw.Quant(0.02, -3)


@dataclass(frozen=True)
class Convolving(Case):
    outputs: int = 1
    parts: int = 1  # the groups of channels

    @property
    def groups(self):
        return (f"{self.dtype} {self.group}",)

    @property
    def tolerance(self):
        return (0, 1) if self.is_integer else (1e-4, 1e-3)

    @property
    def result_shape(self):
        shape = list(self.pooled_shape)
        shape[self.layout.index("C")] = self.outputs
        return tuple(shape)

    @property
    def spec(self):
        return pw.TensorSpec(
            self.shape, self.dtype, self.layout, QUANT if self.is_integer else None
        )

    def keywords(self):
        """For `Conv`. The weights are in the order that goes with the layout."""
        rng = np.random.default_rng(self.seed)
        channels = self.shape[self.layout.index("C")] // self.parts
        kernel = [window.kernel for window in self.windows]
        shape = (
            self.outputs,
            *((*kernel, channels) if self.channels_last else (channels, *kernel)),
        )
        placing = {"stride": self.stride, "padding": self.padding, "groups": self.parts}
        if not self.is_integer:
            weights = rng.standard_normal(shape, np.float32) / 8
            return {"weights": weights, "bias": rng.random(self.outputs, np.float32), **placing}
        scales = rng.uniform(0.003, 0.006, self.outputs) / np.sqrt(channels * self.taps)
        return placing | {
            "weights": rng.integers(-127, 128, shape, np.int8),
            "bias": rng.integers(-9999, 9999, self.outputs, np.int32),
            "weight_quant": pw.Quant(scales.astype(np.float32)),
            "out_quant": pw.Quant(0.02, 5),
        }


def convolution(name, kind, shape, outputs, kernel, stride=1, parts=1):
    cases = layer(name, "conv", shape, "float32 int8", kernel, stride, kernel // 2, group=kind)
    cases = [case for case in cases if case.channels_last or not case.is_integer]
    return [Convolving(**vars(case), outputs=outputs, parts=parts) for case in cases]


def depthwise(name, channels, side, *window):
    shape = 1, channels, side, side
    return convolution(name, "depthwise", shape, channels, *window, parts=channels)


# Name, kind, channels-first shape, output channels; then kernel, stride and groups.
CASES = [
    *convolution("resnet-stem", "first", (1, 3, 224, 224), 64, 7, 2),
    *convolution("mobilenet-stem", "first", (1, 3, 224, 224), 32, 3, 2),
    *convolution("convnext-stem", "first", (1, 3, 224, 224), 96, 4, 4),
    *convolution("resnet-56px", "dense", (1, 64, 56, 56), 64, 3),
    *convolution("resnet-14px", "dense", (1, 256, 14, 14), 256, 3),
    *convolution("resnet-7px", "dense", (1, 512, 7, 7), 512, 3),
    *convolution("resnet-shortcut", "dense", (1, 128, 28, 28), 256, 1, 2),
    *convolution("resnet-widen", "dense", (1, 128, 28, 28), 512, 1),
    *convolution("mobilenet-widen", "dense", (1, 32, 112, 112), 64, 1),
    *convolution("efficientnet-narrow", "dense", (1, 144, 56, 56), 24, 1),
    *convolution("convnext-widen", "dense", (1, 384, 14, 14), 1536, 1),
    *convolution("unet3d", "dense", (1, 16, 24, 24, 24), 16, 3),
    *convolution("speech", "dense", (1, 80, 3000), 128, 3),
    *convolution("resnext-56px", "grouped", (1, 128, 56, 56), 128, 3, 1, 32),
    *convolution("resnext-28px", "grouped", (1, 256, 28, 28), 256, 3, 1, 32),
    *depthwise("mobilenet-112px", 32, 112, 3),
    *depthwise("mobilenet-56px", 144, 56, 3, 2),
    *depthwise("mobilenet-14px", 512, 14, 3),
    *depthwise("efficientnet-14px", 672, 14, 5),
    *depthwise("convnext-56px", 96, 56, 7),
]


def drawn(seed):
    rng = np.random.default_rng(seed)
    for number in range(DRAWS):
        side, channels, outputs = (int(2 ** rng.uniform(3.5, top)) for top in (6.3, 8, 8))
        kernel, stride = int(rng.choice([1, 3, 3, 5])), int(rng.choice([1, 1, 2]))
        name = f"drawn-{side}px-{channels}"
        if number % 3:
            shape = 1, channels, side, side
            name += f"to{outputs}-k{kernel}s{stride}"
            yield from convolution(name, "dense", shape, outputs, kernel, stride)
        else:
            kernel = max(kernel, 3)
            yield from depthwise(f"{name}-k{kernel}s{stride}", channels, side, kernel, stride)


def ours(case, threads):
    plan = pw.Conv(**case.keywords()).configure(case.spec)
    yield Run(partial(plan.run, case.input()), label=plan.name, held_bytes=plan.workspace_bytes)


def plain(case, threads):
    arrays = {"layout": case.layout, "quant": case.spec.quant}
    yield Run(partial(pw.conv, case.input(), **arrays, **case.keywords()))


def pytorch(case, threads):
    import torch

    if case.is_integer:  # its AVX2 kernels saturate, unless the codes are held to 7 bits
        return
    torch.set_num_threads(threads)
    given = case.keywords()
    x, weights, bias = map(torch.from_numpy, (case.input(), given["weights"], given["bias"]))
    place = -1 if case.channels_last else 1
    function = getattr(torch.nn.functional, f"conv{len(case.windows)}d")
    arguments = x.movedim(place, 1), weights.movedim(place, 1), bias, case.stride, case.padding
    call = partial(function, *arguments, groups=case.parts)
    yield Run(call, lambda y: y.movedim(1, place).numpy())


def litert(case, threads):
    from examples.litert_network import network, output_of
    from poolwright.bench.peers.litert import paddings

    if case.layout != "NHWC":
        return
    given, spec, x = case.keywords(), case.spec, case.input()
    if known := paddings(case.windows[0]):
        padding, mirrored = known[0]
    else:  # it is given the padded input
        margins = (0, 0), *[(case.padding,) * 2] * 2, (0, 0)
        x = np.pad(x, margins, constant_values=QUANT.zero_point * case.is_integer)
        padding, mirrored, spec = (
            "valid",
            False,
            pw.TensorSpec(x.shape, x.dtype, "NHWC", spec.quant),
        )
    axes = (1, 2) if mirrored else ()
    given |= {"weights": np.flip(given["weights"], axes), "padding": padding}
    interpreter = network(spec, [pw.Conv(**given)], threads)
    interpreter.set_tensor(0, np.flip(x, axes))
    yield Run(interpreter.invoke, lambda _: np.flip(output_of(interpreter), axes))


def onnx_model(case, x, y):
    from onnx import helper

    from poolwright.bench.peers.onnx_engines import model_of

    given, rank = case.keywords(), len(case.windows)
    constants = {"w": np.moveaxis(given["weights"], -1 if case.channels_last else 1, 1)}
    constants["bias"], inputs = given["bias"], ["w", "bias"]
    if case.is_integer:
        quants = {"x": QUANT, "w": given["weight_quant"], "y": given["out_quant"]}
        for name, quant in quants.items():
            constants[f"{name}_scale"] = np.float32(quant.scale)
            constants[f"{name}_zero"] = np.int8(quant.zero_point)
        inputs = ["x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero", "bias"]
    first, last = ("first", "last") if case.channels_last else ("x", "y")
    placing = {"strides": [case.stride] * rank, "pads": [case.padding] * 2 * rank}
    operator = "QLinearConv" if case.is_integer else "Conv"
    nodes = [helper.make_node(operator, [first, *inputs], [last], group=case.parts, **placing)]
    if case.channels_last:
        there, back = [0, rank + 1, *range(1, rank + 1)], [0, *range(2, rank + 2), 1]
        nodes.insert(0, helper.make_node("Transpose", ["x"], [first], perm=there))
        nodes.append(helper.make_node("Transpose", [last], ["y"], perm=back))
    return model_of(nodes, x, {"y": y}, constants)


def on_engine(name, case, threads):
    from poolwright.bench.peers import onnx_engines

    x, y = case.input(), aligned_empty(case.result_shape, case.dtype)
    yield Run(
        getattr(onnx_engines, name)(onnx_model(case, x, y), x, {"y": y}, threads), lambda _: y
    )


ort, openvino = partial(on_engine, "ort_call"), partial(on_engine, "openvino_call")


def suite(options):
    racing = {"poolwright": "ours", "torch": "pytorch"}
    racing |= {name: name for name in ("ort", "openvino", "litert")}
    racing["poolwright-call"] = "plain"
    names = {name: f"{__name__}:{function}" for name, function in racing.items()}
    cases = [replace(case, seed=options.seed) for case in [*CASES, *drawn(options.seed)]]
    return Suite("conv", cases, names)
