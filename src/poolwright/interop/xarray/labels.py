"""The coordinates of a result, and the other variables that describe its cells."""

import math
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from poolwright.core.errors import ValidationError
from poolwright.interop.xarray import centres, grid, metadata
from poolwright.interop.xarray.variables import Pooling
from poolwright.interop.xarray.windows import Windows

Variables = dict[Hashable, Any]
_INDEXED = frozenset(map(np.dtype, ("f8", "i8", "M8[us]", "M8[ns]", "m8[us]", "m8[ns]")))


class Labels:
    """Of a Dataset or DataArray: its coordinates, cell bounds and cell measures."""

    def __init__(self, x: Any) -> None:
        self.x = x
        self.variables = dict(x.variables if isinstance(x, xr.Dataset) else x.coords.variables)
        self.parents: dict[Hashable, Hashable] = {
            bounds: name
            for name, variable in self.variables.items()
            for key in ("bounds", "climatology")
            if (bounds := _link(variable, key)) in self.variables
        }
        users = self.variables.values() if isinstance(x, xr.Dataset) else [x.variable]
        self.measures = {name for user in users for name in _measures(user)} & self.variables.keys()
        self.names = {*x.coords, *self.parents, *self.measures}

    def of_windows(self, pooling: Pooling, moved: Windows) -> tuple[Variables, Variables]:
        """All of them, and their indexes. A label that has no halfway is the middle cell's."""
        indexes = dict(self.x.xindexes)
        indexed = indexes.keys() & self.x.sizes.keys()
        variables = {n: v for n, v in self.variables.items() if n in self.names}
        labels = {name: v for name, v in variables.items() if moved.keys() & set(v.dims)}
        variables |= {n: v.copy(deep=False) for n, v in variables.items() if n not in labels}
        for name, variable in list(labels.items()):
            index = indexes.get(name)
            if centres.has_halfway(variable) and not hasattr(index, "level_coords_dtype"):
                del labels[name]
                variables[name] = self._moved(name, variable, pooling, moved)
                indexes = {other: each for other, each in indexes.items() if each is not index}
        if labels:
            own = {name: indexes.pop(name) for name in labels if name in indexes}
            copies = {name: variable.copy(deep=False) for name, variable in labels.items()}
            cells = xr.Coordinates(copies, own).to_dataset()
            middle = cells.isel(
                {d: centres.middle_cells(moved[d]) for d in moved.keys() & cells.dims}
            )
            for name, variable in middle.variables.items():
                variable.encoding = metadata.portable(variable.encoding, picked=True)
                variables[name] = variable
            indexes |= middle.xindexes
        for dim in indexed - indexes.keys():
            cells = variables[dim].data
            if isinstance(cells, np.ndarray) and cells.dtype in _INDEXED:  # without a copy
                labelled = pd.Index(cells, copy=False, name=dim)
                indexes[dim] = PandasIndex(labelled, dim, cells.dtype, fastpath=True)
            else:
                indexes[dim] = PandasIndex.from_variables({dim: variables[dim]}, options={})
            variables |= indexes[dim].create_variables({dim: variables[dim]})
        return variables, indexes

    def _moved(self, name: Hashable, variable: Any, pooling: Pooling, moved: Windows) -> Any:
        if name in self.measures:
            return pooling.measure(variable, moved)
        if name in self.parents:
            data = self._bounds(name, variable, moved)
        else:
            data = centres.at_centres(variable, moved, centres.period_of(name, variable))
        step = math.prod(w.step for dim, w in moved.items() if dim in variable.dims)
        result = metadata.like(variable, data, metadata.Outcome(in_range=True, picked=False))
        result.attrs = grid.respaced(result.attrs, step)
        return result

    def _bounds(self, name: Hashable, bounds: Any, moved: Windows) -> Any:
        parent = self.variables[self.parents[name]]
        period = centres.period_of(self.parents[name], parent)
        if not moved.keys() & set(parent.dims):
            return centres.at_centres(bounds, moved, period)
        counts = (2, 4) if parent.ndim > 1 else (2,)
        own = [
            d for d, n in bounds.sizes.items() if n in counts and d not in (*parent.dims, *moved)
        ]
        if not own:
            raise ValidationError(
                f"the cell bounds {name!r} have shape {bounds.shape}, but only intervals and the "
                "four corners of a grid's cells can be joined; drop that variable"
            )
        return centres.widened(bounds, parent, own[-1], moved, period)

    def forget_measures(self, variable: Any) -> None:
        """Cell measures that are kept elsewhere have the input's cells."""
        if not set(_measures(variable)) <= self.measures:
            variable.attrs.pop("cell_measures", None)
            variable.encoding.pop("cell_measures", None)


def _link(variable: Any, key: str) -> str:
    """`decode_coords` moves the attributes that name other variables to the encoding."""
    return str(variable.attrs.get(key, variable.encoding.get(key, "")))


def _measures(variable: Any) -> list[str]:
    return re.findall(r"\w+:\s*(\S+)", _link(variable, "cell_measures"))
