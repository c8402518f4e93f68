"""A chain of poolwright's layers as a LiteRT model, to compare results and times with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from poolwright import Conv, Pool, Quant, TensorSpec
from poolwright.bench.peers.litert_model import Chain

_ACTIVATIONS = {None: "NONE", "relu": "RELU", "relu6": "RELU6", (-1, 1): "RELU_N1_TO_1"}


class _Chain(Chain):
    def conv(self, op: Conv) -> None:
        spec, activation = self.spec, _ACTIVATIONS[op.activation]
        fields = {
            "padding": getattr(schema.Padding, op.padding.upper()),
            "fusedActivationFunction": getattr(schema.ActivationFunctionType, activation),
            **dict.fromkeys(("strideH", "strideW"), op.stride),
            **dict.fromkeys(("dilationHFactor", "dilationWFactor"), op.dilation),
        }
        names, weights = ("CONV_2D", "Conv2DOptions"), op.weights
        if is_depthwise := op.groups == spec.shape[-1] > 1:
            names, weights = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"), weights.swapaxes(0, 3)
            fields["depthMultiplier"] = len(op.weights) // op.groups
        inputs = self.add(*names, fields, op.describe(spec).outputs[0])
        product = spec.quant and Quant(np.float32(spec.quant.scale) * op.weight_quant.scale)
        inputs.append(self.tensor(weights, op.weight_quant, 3 * is_depthwise))
        inputs.append(self.tensor(op.bias, product))


def network(
    spec: TensorSpec, operators: Sequence[Conv | Pool], threads: int = 1, reference: bool = False
) -> Any:
    """An interpreter, on XNNPACK or its own `reference` kernels, for an NHWC input.

    Padding is "same" or "valid", and any `Pool` is a global average.
    """
    chain = _Chain(spec)
    for op in operators:
        if isinstance(op, Conv):
            chain.conv(op)
        else:
            chain.pool("avg", chain.spec.shape[1:3], (1, 1), "valid")
    interpreter = Interpreter(
        model_content=chain.content(),
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType["BUILTIN_REF" if reference else "AUTO"],
    )
    interpreter.allocate_tensors()
    return interpreter


def output_of(interpreter: Any, x: Any = None) -> Any:
    """For the input `x`, or of the last run."""
    if x is not None:
        interpreter.set_tensor(0, x)
        interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
