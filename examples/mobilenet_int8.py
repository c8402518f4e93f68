"""MobileNet-v1 in int8 as a chain of plans, beside the same network in LiteRT.

The weights are drawn at random, with scales that keep every layer's results spread out.
"""

import timeit

import numpy as np

import poolwright as pw

INPUT = pw.TensorSpec((1, 224, 224, 3), "int8", "NHWC", pw.Quant(1 / 128))
UP_TO_SIX = pw.Quant(6 / 255, -128)
# The output channels and the stride of each depthwise layer with its pointwise one.
BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
BLOCKS += [(1024, 2), (1024, 1)]


def operators(rounding="litert"):
    rng = np.random.default_rng(0)

    def conv(inputs, outputs, kernel, stride=1, groups=1, **changes):
        weights = rng.integers(-127, 128, (outputs, kernel, kernel, inputs // groups), "int8")
        scales = rng.uniform(0.018, 0.024, outputs) / np.sqrt(weights[0].size)
        options = {"stride": stride, "padding": "same", "groups": groups, "rounding": rounding}
        options |= {"weight_quant": pw.Quant(np.float32(scales)), "out_quant": UP_TO_SIX}
        bias = rng.integers(-2000, 2000, outputs, "int32")
        return pw.Conv(weights, bias, **options | {"activation": "relu6"} | changes)

    layers, channels = [conv(3, 32, 3, 2)], 32
    for outputs, stride in BLOCKS:
        layers += [conv(channels, channels, 3, stride, channels), conv(channels, outputs, 1)]
        channels = outputs
    logits = conv(channels, 1000, 1, activation=None, out_quant=pw.Quant(0.06))
    return [*layers, pw.Pool("avg", 7), logits]


def configure(layers, **where):
    plans = []
    for layer in layers:
        plans.append(layer.configure(plans[-1].output if plans else INPUT, **where))
    return plans


def run(plans, x):
    for plan in plans:
        x = plan.run(x)
    return x


def race(x, rounding, kernels):
    from litert_network import network, output_of

    layers = operators(rounding)
    plans = configure(layers)
    ours = min(timeit.repeat(lambda: run(plans, x), number=1, repeat=10))
    interpreter = network(INPUT, layers, pw.get_num_threads(), reference=rounding == "litert")
    logits = output_of(interpreter, x)
    theirs = min(
        timeit.repeat(interpreter.invoke, number=1, repeat=1 if rounding == "litert" else 10)
    )
    np.testing.assert_array_equal(run(plans, x), logits)
    print(
        f"rounding={rounding!r}: {ours * 1e3:.1f} ms. LiteRT on {kernels}: {theirs * 1e3:.1f} ms."
    )
    print(f"All {logits.size} logits are equal; they take {len(np.unique(logits))} values.")


if __name__ == "__main__":
    image = np.random.default_rng(1).integers(-128, 128, INPUT.shape, "int8")
    race(image, "litert", "its reference kernels")
    race(image, "xnnpack", "XNNPACK")
