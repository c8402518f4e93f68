"""One step as a primitive of JAX's, with its rules for derivatives and batches."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from poolwright.autodiff.functions import NoRequest
from poolwright.autodiff.step import (
    Arrays,
    Composition,
    Linear,
    Recording,
    Refused,
    Request,
)
from poolwright.core.errors import ValidationError
from poolwright.jax import lowering, wide
from poolwright.jax.calls import Decomposed
from poolwright.jax.requests import Forms, encode, forms_of, step_of

step_p = Primitive("poolwright")
step_p.multiple_results = True


def run(request: Request, *arrays: Array) -> Arrays:
    """The results of a request, with derivatives by the first array."""
    return tuple(step_p.bind(*_varying_alike(arrays), request=encode(request)))


def _varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """Inside `shard_map`, a type says along which axes of the mesh the values differ."""
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    lacking = [tuple(sorted(frozenset().union(*own) - axes)) for axes in own]
    pairs = zip(arrays, lacking, strict=True)
    return [jax.lax.pcast(array, axes, to="varying") if axes else array for array, axes in pairs]


def _types(*inputs: Any, request: str) -> list[Any]:
    x = inputs[0]
    anywhere = x.sharding.update(spec=jax.sharding.PartitionSpec())
    forms = step_of(request, forms_of(inputs)).results
    return [x.update(form.shape, form.dtype, False, sharding=anywhere) for form in forms]


def _no_derivatives(reason: object) -> ValidationError:
    mend = "drop that, or pass the array through jax.lax.stop_gradient"
    return ValidationError(f"there are no derivatives with {reason}; {mend}")


def _differentiated(inputs: Any, tangents: Any, *, request: str) -> tuple[Any, Any]:
    (x, *others), (tangent, *unwanted), forms = inputs, tangents, forms_of(inputs)
    rule = step_of(request, forms).derivatives
    if isinstance(rule, Refused):
        raise _no_derivatives(rule.reason)
    if any(type(each) is not ad.Zero for each in unwanted):
        raise _no_derivatives("respect to weights")
    if isinstance(rule, Recording):
        results, slopes = _differentiated(inputs, tangents, request=encode(rule.request))
        return results[:1], slopes[:1]
    if isinstance(rule, Decomposed):
        try:
            results, (slope, *_) = jax.jvp(lambda x: rule.results(run, x, *others), [x], [tangent])
        except NoRequest as lack:
            raise _no_derivatives(lack) from None
    else:
        results = step_p.bind(*inputs, request=request)
        if isinstance(rule, Composition):
            (slope,) = wide.tangents(_Composed(request, forms), inputs, {0: tangent})
        elif isinstance(rule, Linear):
            slope = rule.tangent(run, tangent, *rule.saved(tuple(inputs), tuple(results)))
        else:
            saved = rule.saved(tuple(inputs), tuple(results))
            (slope,) = wide.run(_Derivative(request, forms), tangent, *saved)
    indices = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results[1:]]
    return list(results), [slope.astype(results[0].dtype), *indices]


def _transposed(gradients: Any, x: Any, *others: Any, request: str) -> list[Any]:
    gradient, forms = gradients[0], forms_of((x.aval, *others))
    rule = step_of(request, forms).derivatives
    if type(gradient) is ad.Zero:
        spread = None
    elif isinstance(rule, Linear):
        spread = rule.backward(run, gradient, *others).astype(x.aval.dtype)
    elif isinstance(rule, Decomposed):  # only `jax.linear_transpose` comes here
        zeros = jnp.zeros_like(gradient, x.aval.dtype, x.aval.shape)
        (spread,) = jax.vjp(lambda x: rule.results(run, x, *others)[0], zeros)[1](gradient)
    else:
        (spread,) = wide.run(_Derivative(request, forms, backward=True), gradient, *others)
    return [spread, *[None] * len(others)]


@dataclass(frozen=True)
class _Derivative(wide.Function):
    """From a tangent and what was saved to the result's, or from a gradient to the input's."""

    request: str
    forms: Forms
    backward: bool = False

    def __call__(self, *arrays: Array) -> Arrays:
        step = step_of(self.request, self.forms)
        if self.backward:
            return (step.derivatives.backward(run, *arrays).astype(self.forms[0][1]),)
        return (step.derivatives.tangent(run, *arrays).astype(step.results[0].dtype),)

    def transposed(self, linear: wide.Linear) -> wide.Function:
        if [place for place, _ in linear] != [0]:
            return super().transposed(linear)
        return replace(self, backward=not self.backward)


@dataclass(frozen=True)
class _Composed(wide.Function):
    request: str
    forms: Forms

    def __call__(self, *arrays: Array) -> Arrays:
        step, (x, *others) = step_of(self.request, self.forms), arrays
        assert isinstance(step.derivatives, Composition)
        dtype = step.results[0].dtype
        x = x.astype(jnp.promote_types(x.dtype, dtype))
        return (step.derivatives.rule(run, x, *others).astype(dtype),)


def _batched(arrays: Any, axes: Any, *, request: str) -> tuple[Any, Any]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    batches = [batching.bdim_at_front(a, axis, size) for a, axis in zip(arrays, axes, strict=True)]
    bind = functools.partial(step_p.bind, request=request)
    if step_of(request, tuple([(b.shape[1:], b.dtype) for b in batches])).stacks:
        count = batches[0].shape[1]
        stacks = [jnp.broadcast_to(b, (size, count, *b.shape[2:])) for b in batches]
        results = bind(*[jax.lax.collapse(stack, 0, 2) for stack in stacks])
        results = [result.reshape(size, count, *result.shape[1:]) for result in results]
    else:
        results = jax.lax.map(lambda row: bind(*row), batches)
    return results, [0] * len(results)


step_p.def_abstract_eval(_types)
ad.primitive_jvps[step_p] = _differentiated
ad.primitive_transposes[step_p] = _transposed
batching.primitive_batchers[step_p] = _batched
lowering.register(step_p)
wide.run_compiled(step_p)
