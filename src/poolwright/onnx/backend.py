"""The standard backend interface, for graphs of our operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.backend import base

from poolwright.core.arguments import refusal
from poolwright.core.errors import ValidationError
from poolwright.devices import devices, find_device
from poolwright.onnx.operators import OPERATORS, Kernel, kernel_for


class PreparedModel(base.BackendRep):
    def __init__(self, graph: GraphProto, device: str | None) -> None:
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._inputs = [each.name for each in graph.input if each.name not in self._constants]
        self._known = {each.name for each in graph.input}
        self._outputs = [each.name for each in graph.output]
        self._steps = [(_kernel(n, device), list(n.input), list(n.output)) for n in graph.node]
        self._results = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order, a dict or one array. Results go by place or name."""
        values: dict[str, Any] = {"": None, **self._constants}
        for name, array in self._named(inputs).items():
            values[name] = np.asarray(array)
        for kernel, sources, targets in self._steps:
            values.update(zip(targets, kernel(*[values[name] for name in sources]), strict=False))
        return self._results._make([values[name] for name in self._outputs])  # type: ignore[attr-defined,no-any-return]

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, list | tuple):
            if len(inputs) == len(self._inputs):
                return dict(zip(self._inputs, inputs, strict=True))
        elif not isinstance(inputs, Mapping):
            return self._named([inputs])
        elif self._known >= inputs.keys() >= set(self._inputs):
            return inputs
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
        super().run_node(node, inputs, device, **kwargs)
        ends = [
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (node.input, node.output)
        ]
        return PreparedModel(helper.make_graph([node], "node", *ends), _device(device)).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX's "CPU", "CUDA" and "CUDA:1", and poolwright's "opencl"."""
        name = device.lower()
        return name == "cpu" or name in devices() or f"{name}:0" in devices()


def _device(name: str) -> str | None:
    return None if name.lower() == "cpu" else find_device(name.lower()).name


def _is_ours(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in OPERATORS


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
