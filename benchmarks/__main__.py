"""Race poolwright against other libraries and the memory floor."""

import argparse
import importlib
import sys

from benchmarks import cuda
from poolwright.bench import command
from poolwright.core.errors import DeviceError, ValidationError

# Each module has `suite(options) -> Suite`.
SUITES = {
    "layers": "poolwright.bench.layers",
    "networks": "benchmarks.networks",
    "arrays": "benchmarks.arrays",
    "filters": "benchmarks.filters",
    "levels": "benchmarks.levels",
    "random": "benchmarks.draws",
    "photos": "benchmarks.photos",
    "dask": "benchmarks.chunked",
    "xarray": "benchmarks.labelled",
    "command": "benchmarks.command",
    "patches": "benchmarks.patches",
    "conv": "benchmarks.convolutions",
    "torch": "benchmarks.pytorch",
    "jax": "benchmarks.xla",
    "onnx": "benchmarks.onnx_backend",
}
DISTRIBUTIONS = ("scipy", "scikit-image", "xarray", "tinybrain", "bottleneck", "jax")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="all", choices=["all", *SUITES])
    command.add_arguments(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    draws = parser.add_argument_group("the random suite")
    draws.add_argument("--count", type=int, default=80, help="cases to draw (default: 80)")
    draws.add_argument("--max-bytes", type=float, default=2**30, help="largest input, as 32e6")
    options = parser.parse_args()
    modules = SUITES.values() if options.suite == "all" else [SUITES[options.suite]]
    makers, setting = [importlib.import_module(name).suite for name in modules], {}
    try:
        if options.device == "cuda":
            makers, setting = map(cuda.moved, makers), cuda.setting()
        return command.run(makers, options, **setting, **command.versions(DISTRIBUTIONS))
    except (ValidationError, DeviceError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
