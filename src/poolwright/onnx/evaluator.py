"""Our operators in the form that ONNX's `ReferenceEvaluator` takes."""

from typing import Any

from onnx.reference.op_run import OpRun

from poolwright.onnx.operators import DOMAINS, OPERATORS, kernel_for


class _Operator(OpRun):
    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        return kernel_for(self.onnx_node, attributes)(*inputs)


# The evaluator finds an operator by the name of its class.
new_ops: list[type[OpRun]] = [
    type(name, (_Operator,), {"op_domain": DOMAINS.get(name, "")}) for name in OPERATORS
]
