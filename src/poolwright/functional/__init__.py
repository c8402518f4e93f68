"""The public functions: a cached shorthand for the operators."""
