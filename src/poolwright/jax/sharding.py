"""How XLA may cut a foreign call among devices."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir

from poolwright.autodiff.step import Step
from poolwright.core.layout import pooled_axes
from poolwright.jax.calls import specs_of
from poolwright.ops.unpool import Unpool


def is_possible(axes: Any) -> bool:
    """Whether XLA may yet cut the arrays, so that only the handler will know their shapes."""
    if isinstance(axes, mlir.SPMDAxisContext):
        return set(axes.mesh.axis_names) != set(axes.manual_axes)
    return isinstance(axes, mlir.ShardingContext) and axes.num_devices > 1


def is_cut(step: Step, inputs: Sequence[Any]) -> bool:
    """Whether devices may each do a part of the first axis.

    One that raised alone would leave the others waiting for it, until XLA ends the process.
    """
    return step.stacks and (
        _is_unpooling(step, inputs[-1].dtype)
        or not step.operator().describe(*specs_of(inputs, step.layout, step.quant)).refusals
    )


def cuttable(step: Step, x: Array, *others: Array) -> list[Array]:
    """The inputs of a step that `is_cut`: as long as `x`, with no fault in one part alone."""
    if others and _is_unpooling(step, others[0].dtype):
        (indices,), shape = others, step.results[0].shape
        cells = math.prod([shape[axis] for axis in pooled_axes(step.layout, len(shape))])
        # The clipping also mends the padding of an uneven shard.
        sound = jnp.clip(indices, -1, min(cells - 1, np.iinfo(indices.dtype).max))
        return [x, jnp.where((sound == indices).all(), sound, -2)]
    return [x, *[jnp.broadcast_to(other, (len(x), *other.shape[1:])) for other in others]]


def _is_unpooling(step: Step, index: np.dtype[Any]) -> bool:
    """With indices that are simple to check."""
    operator = step.operator()
    return isinstance(operator, Unpool) and operator.index_kind == "spatial" and index.kind == "i"


def attributes(inputs: Sequence[Any], results: Sequence[Any], shared: int) -> dict[str, Any]:
    """All arrays may be cut alike along the first `shared` axes, and along no other."""
    sizes, mappings = list(inputs[0].shape[:shared]), []
    for array in (*inputs, *results):
        factors = itertools.chain(
            range(shared), range(len(sizes), len(sizes) + array.ndim - shared)
        )
        axes = [sdy.DimMappingAttr.get(factor_indices=[factor]) for factor in factors]
        mappings.append(sdy.TensorMappingAttr.get(dim_mappings=axes))
        sizes += array.shape[shared:]
    found = {"mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(shared)})}
    if jax.config.jax_use_shardy_partitioner:  # type: ignore[attr-defined]
        found["sdy.sharding_rule"] = sdy.OpShardingRuleAttr.get(
            factor_sizes=sizes,
            operand_mappings=mappings[: len(inputs)],
            result_mappings=mappings[len(inputs) :],
            need_replication_factors=list(range(shared, len(sizes))),
            is_custom=True,
        )
    return found
