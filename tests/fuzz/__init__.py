"""Differential fuzzing of poolwright against its reference: `python -m tests.fuzz --help`."""
