"""Operators: validate, configure, run."""
