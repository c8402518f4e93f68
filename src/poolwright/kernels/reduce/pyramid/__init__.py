"""CPU kernels that make many levels of a pyramid in one pass over its input."""
