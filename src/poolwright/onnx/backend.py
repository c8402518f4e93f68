"""The standard backend interface, for graphs of our operators."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.backend import base

from poolwright.core.arguments import refusal
from poolwright.core.errors import ValidationError
from poolwright.devices import devices, find_device
from poolwright.onnx.operators import DOMAINS, OPERATORS, Kernel, kernel_for


class PreparedModel(base.BackendRep):
    def __init__(self, graph: GraphProto, device: str | None) -> None:
        self._constants: dict[str, Any] = {
            each.name: numpy_helper.to_array(each) for each in graph.initializer
        }
        self._inputs = [each.name for each in graph.input if each.name not in self._constants]
        self._known, self._needed = {each.name for each in graph.input}, set(self._inputs)
        self._outputs = [each.name for each in graph.output]
        self._steps = [(_kernel(n, device), list(n.input), list(n.output)) for n in graph.node]
        self._constants[""] = None  # an optional input that is left out
        self._results: type[tuple[Any, ...]] = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order, a dict or one array. Results go by place or name."""
        values = self._constants.copy()
        for name, array in self._named(inputs):
            values[name] = np.asarray(array)
        find = values.__getitem__
        for kernel, sources, targets in self._steps:
            for name, array in zip(targets, kernel(*map(find, sources)), strict=False):
                values[name] = array
        return tuple.__new__(self._results, map(find, self._outputs))

    def _named(self, inputs: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(inputs, dict):
            if self._known >= inputs.keys() >= self._needed:
                return inputs.items()
        else:
            arrays = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(arrays) == len(self._inputs):
                return zip(self._inputs, arrays, strict=True)
        raise ValidationError(f"inputs: the model takes {self._inputs}; give an array for each")


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return all(map(_is_ours, model.graph.node)) and cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Checks the model. Kernels are compiled at the first run."""
        super().prepare(model, device, **kwargs)
        return PreparedModel(model.graph, _device(device))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        if node.op_type not in DOMAINS:  # ONNX can check only its own
            super().run_node(node, inputs, device, **kwargs)
        sources, targets = [
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (node.input, node.output)
        ]
        graph = helper.make_graph([node], "node", sources, targets)
        return PreparedModel(graph, _device(device)).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX's "CPU", "CUDA" and "CUDA:1", and poolwright's "opencl"."""
        name = device.lower()
        return name == "cpu" or name in devices() or f"{name}:0" in devices()


def _device(name: str) -> str | None:
    return None if name.lower() == "cpu" else find_device(name.lower()).name


def _is_ours(node: NodeProto) -> bool:
    domain = "" if node.domain == "ai.onnx" else node.domain
    return node.op_type in OPERATORS and domain == DOMAINS.get(node.op_type, "")


def _kernel(node: NodeProto, device: str | None) -> Kernel:
    if not _is_ours(node):
        rule = (
            "run a model that has other operators with ReferenceEvaluator(model, new_ops=new_ops)"
        )
        raise refusal("op_type", node.op_type, f"the backend has {', '.join(OPERATORS)}; {rule}")
    return kernel_for(node, {each.name: _value(each) for each in node.attribute}, device)


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
