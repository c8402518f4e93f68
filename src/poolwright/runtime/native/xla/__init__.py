"""The handlers that XLA calls from a compiled JAX program. None of them holds the GIL."""
