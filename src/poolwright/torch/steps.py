"""From a request to its step."""

from collections.abc import Callable, Sequence

from torch import Tensor

from poolwright.autodiff import steps
from poolwright.autodiff.step import Request, Step
from poolwright.torch import conventions

# Each takes the input tensors, and then the request's arguments.
BUILDERS: dict[str, Callable[..., Step]] = steps.BUILDERS | {
    builder.__name__: builder
    for builder in (
        conventions.max_pool,
        conventions.avg_pool,
        conventions.lp_pool,
        conventions.adaptive_max_pool,
        conventions.adaptive_avg_pool,
        conventions.max_unpool,
        conventions.max_unpool_to,
        conventions.unfold,
        conventions.fold,
    )
}


def build(request: Request, tensors: Sequence[Tensor]) -> Step:
    """Looks at the tensors' forms alone, so they may be fake."""
    return BUILDERS[request[0]](*tensors, *request[1:])
