"""From a request to its step."""

from collections.abc import Callable, Sequence

from torch import Tensor

from poolwright.torch import conventions, patch_steps, pool_steps
from poolwright.torch.step import Request, Step

# Each takes the input tensors, and then the request's arguments.
BUILDERS: dict[str, Callable[..., Step]] = {
    builder.__name__: builder
    for builder in (
        conventions.max_pool,
        conventions.avg_pool,
        conventions.lp_pool,
        conventions.adaptive_max_pool,
        conventions.adaptive_avg_pool,
        conventions.max_unpool,
        conventions.unfold,
        conventions.fold,
        pool_steps.pool,
        pool_steps.pool_gradient,
        pool_steps.unpool,
        pool_steps.take,
        patch_steps.im2col,
        patch_steps.col2im,
    )
}


def build(request: Request, tensors: Sequence[Tensor]) -> Step:
    """Looks at the tensors' forms alone, so they may be fake."""
    return BUILDERS[request[0]](*tensors, *request[1:])
