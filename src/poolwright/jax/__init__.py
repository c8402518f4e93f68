"""poolwright's functions under JAX's transformations.

This loads by itself when a function first meets a traced or sharded array. Import it before
loading a compiled program that another process has saved.
"""

from poolwright.jax.operators import apply

__all__ = ["apply"]
