"""A public function's whole call as one step, so that it gives what it gives for other arrays."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poolwright.autodiff import patch_steps, pool_steps
from poolwright.autodiff.functions import changed_keywords, through_requests
from poolwright.autodiff.namespace import Array
from poolwright.autodiff.step import Arrays, Derivatives, Form, Request, Runner, Step
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec
from poolwright.ops.operator import Operator
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.conv import Conv
from poolwright.ops.patches.im2col import Im2Col
from poolwright.ops.pool import Pool
from poolwright.ops.unpool import Unpool

OPERATORS = {kind.__name__: kind for kind in (Pool, Unpool, Im2Col, Col2Im, patch_steps.Fold, Conv)}


@dataclass(frozen=True)
class Decomposed(Derivatives):
    """They are those of the same call in the requests that PyTorch would make of it."""

    operator: Operator
    layout: str | None
    quant: Quant | None

    def results(self, run: Runner, x: Array, *others: Array) -> Arrays:
        operator = self.operator
        if isinstance(operator, Pool) and others:
            operator, others = altered(operator, cell_weights=others[0]), ()
        found = through_requests(run, operator, (x, *others), self.layout, self.quant)
        return found if isinstance(found, tuple) else (found,)


def altered(operator: Any, **keywords: Any) -> Any:
    vars(operator := copy.copy(operator)).update(keywords)
    return operator


def request_for(operator: Operator, layout: str | None, quant: Quant | None) -> Request:
    keywords = changed_keywords(operator)
    keywords.pop("cell_weights", None)  # they are the second input
    return "call", type(operator).__name__, tuple(keywords.items()), layout, quant


def specs_of(arrays: Sequence[Any], layout: str | None, quant: Quant | None) -> list[TensorSpec]:
    x, *others = arrays
    specs = [TensorSpec(other.shape, other.dtype) for other in others]
    return [TensorSpec(x.shape, x.dtype, layout, quant), *specs]


def call(*arguments: Any) -> Step:
    *inputs, name, keywords, layout, quant = arguments
    operator, specs = OPERATORS[name](**dict(keywords)), specs_of(inputs, layout, quant)
    if isinstance(operator, Pool) and specs[1:]:
        operator = altered(operator, cell_weights=specs[1])
    is_stack = stacks(operator, specs[0])
    if is_stack and isinstance(operator, Unpool | Col2Im):
        operator = altered(operator, shape=(specs[0].shape[0], *operator.shape[1:]))
    outputs = operator.describe(*specs).outputs
    results = tuple([Form(spec.shape, spec.dtype, range(spec.ndim)) for spec in outputs])
    derivatives = Decomposed(operator, layout, quant)
    return Step(results, lambda: operator, layout, derivatives, stacks=is_stack, quant=quant)


def stacks(operator: Operator, spec: TensorSpec) -> bool:
    """As `Step.stacks`."""
    if isinstance(operator, Pool):
        resolved = operator.resolve(spec)
        return pool_steps.pooling_stacks(operator, resolved.layout, resolved.windows[0])
    if isinstance(operator, Unpool):
        return pool_steps.starts_carried(spec.layout, operator.index_kind)
    if isinstance(operator, Im2Col):
        return patch_steps.starts_with_batch(operator, spec.layout, spec.ndim)
    if isinstance(operator, Col2Im):
        return patch_steps.starts_with_batch(operator, operator.layout, len(operator.shape))
    return False
