"""Generators of the runtime's own machine code. They are imported only when it is not cached."""
