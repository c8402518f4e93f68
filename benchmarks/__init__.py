"""Benchmark suites, on the harness in `poolwright.bench`. Run `python -m benchmarks --help`."""
