"""The steps that a request may name."""

from collections.abc import Callable

from poolwright.autodiff import patch_steps, pool_steps
from poolwright.autodiff.step import Step

# Each takes the input arrays, of which it reads only the forms, and then the request's arguments.
BUILDERS: dict[str, Callable[..., Step]] = {
    builder.__name__: builder
    for builder in (
        pool_steps.pool,
        pool_steps.pool_gradient,
        pool_steps.unpool,
        pool_steps.take,
        patch_steps.im2col,
        patch_steps.col2im,
    )
}
