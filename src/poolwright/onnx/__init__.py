"""ONNX's pooling operators, MaxUnpool and Col2Im: a backend, and `new_ops` for its evaluator.

>>> import numpy as np, onnx
>>> node = onnx.helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])
>>> run_node(node, [np.float32([[[1, 9, 2]]])])[0]
array([[[9., 9.]]], dtype=float32)
"""

from poolwright.onnx.backend import Backend
from poolwright.onnx.evaluator import new_ops

prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = ["Backend", "new_ops", "prepare", "run_model", "run_node", "supports_device"]
