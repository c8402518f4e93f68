"""Helpers shared by the tests and the fuzzer. They need only what poolwright itself needs."""
