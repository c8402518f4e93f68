"""Questions about sizes that may be symbols, as they are under `torch.compile` and `export`."""

from typing import Any


def holds(condition: Any) -> bool:
    """The answer for the example input, on which the graph then relies. False without one."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it is slow to import

    return guard_or_false(condition)


def always_holds(condition: Any) -> bool:
    """Whether it is true of every size that the graph allows."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)
