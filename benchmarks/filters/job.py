"""One job of the `filters` suite."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from poolwright.bench.cases import aligned_empty


@dataclass(frozen=True)
class Job:
    """`ours` and each of `peers` take the input. They must pickle, as those of `call` do."""

    name: str
    shape: tuple
    dtype: str
    ours: Callable
    peers: Mapping[str, Callable]
    groups: tuple = ()
    tolerance: tuple = (1e-6, 0)  # relative, absolute
    absent: float = 0  # the share of cells that are NaN
    made: Callable = np.asarray  # what the calls get, from the input

    @property
    def id(self):
        return f"{self.name}/{'x'.join(map(str, self.shape))}-{self.dtype}"

    def input(self):
        """Waves with edges and noise, over most of an integer type's range, or from 0 to 1."""
        rng, x = np.random.default_rng(0), aligned_empty(self.shape, np.dtype(self.dtype))
        axes = np.ix_(*map(np.arange, self.shape))
        waves = sum(np.sin(axis / (70 + 20 * i)) for i, axis in enumerate(axes)) / len(axes)
        cells = (0.4 + 0.25 * waves + 0.2 * (waves > 0) + rng.normal(0, 0.05, x.shape)).clip(0, 1)
        if self.absent:
            cells[rng.random(x.shape) < self.absent] = np.nan
        if x.dtype == bool:
            return cells > 0.5
        x[...] = cells if x.dtype.kind == "f" else cells * np.iinfo(x.dtype).max
        return x


def call(name, *arguments, **keywords):
    """A function of the input that calls `module.function`, which is imported only then."""
    return _Call(name, arguments, keywords)


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: tuple
    keywords: dict

    def __call__(self, x):
        module, _, function = self.name.rpartition(".")
        return getattr(importlib.import_module(module), function)(
            x, *self.arguments, **self.keywords
        )


def disk(radius):
    return np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
