"""Where higher layers register the kinds of array that they take over."""

import functools
from collections.abc import Callable
from typing import Any

from poolwright.arrays import is_instance

Load = Callable[[], Any]


class Hooks:
    """A module for each kind of array. A class is named, so that its library need not be loaded."""

    def __init__(self) -> None:
        self._kinds: list[tuple[str, str, Load]] = []

    def register(self, library: str, *class_names: str) -> Callable[[Load], None]:
        """Decorates a function that imports the module, when the first such array is seen."""

        def add(load: Load) -> None:
            self._kinds += [(library, name, functools.cache(load)) for name in class_names]

        return add

    def find(self, array: Any) -> Any:
        """The module for this array, or None."""
        for library, class_name, load in self._kinds:
            if is_instance(array, library, class_name):
                return load()
        return None


# Modules with `pool` and `pyramid`, for arrays that are taken whole and never viewed.
CONTAINERS = Hooks()
container_for = CONTAINERS.find

# Modules with `apply(operator, arrays, layout, quant, out, device)`, for an array whose adapter
# `tracks` it. That gives NotImplemented if the call is to run on the bare cells after all.
TRACKERS = Hooks()

# Modules that are an `autodiff.namespace.Namespace`.
NAMESPACES = Hooks()
