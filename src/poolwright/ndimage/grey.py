"""Morphology of grey levels."""

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.core.dtypes import DType, integer_range, is_float
from poolwright.functional.patches import im2col
from poolwright.functional.pooling import max_pool, min_pool
from poolwright.ndimage import filters
from poolwright.ndimage.calls import drop_in
from poolwright.ndimage.filters import Filter
from poolwright.ndimage.ranks import flat_window, picked
from poolwright.ndimage.windows import Form, Window, misuse, shaped

_FEW_ENTRIES = 1 << 15


@drop_in
def grey_erosion(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The smallest of each window's cells, each less its height in `structure`."""
    return _element(input, size, footprint, structure, mode, cval, origin, axes).erosion(output)


@drop_in
def grey_dilation(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The largest of each window's cells, each plus its height. The window is reversed."""
    return _element(input, size, footprint, structure, mode, cval, origin, axes).dilation(output)


@drop_in
def grey_opening(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """An erosion and then a dilation, which removes bright features smaller than the window."""
    return _element(input, size, footprint, structure, mode, cval, origin, axes).opening(output)


@drop_in
def grey_closing(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """A dilation and then an erosion, which fills dark features smaller than the window."""
    return _element(input, size, footprint, structure, mode, cval, origin, axes).closing(output)


@drop_in
def morphological_gradient(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The dilation less the erosion."""
    element = _element(input, size, footprint, structure, mode, cval, origin, axes)
    return _difference(input, element.dilation(), element.erosion(output), output)


@drop_in
def white_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The input less its opening: small bright features, without their background.

    >>> white_tophat([5, 5, 9, 5, 7, 7, 7], 3)
    array([0, 0, 4, 0, 0, 0, 0])
    """
    element = _element(input, size, footprint, structure, mode, cval, origin, axes)
    return _difference(input, None, element.opening(output), output)


@drop_in
def black_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The closing less the input: small dark features."""
    element = _element(input, size, footprint, structure, mode, cval, origin, axes)
    return _difference(input, element.closing(output), None, output)


def _element(
    form: Form,
    size: Any,
    footprint: Any,
    structure: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> "_Element":
    if structure is None:
        window, taps = flat_window(form, size, footprint, mode, cval, origin, axes)
        return _Element(form, window, {0.0: taps})
    window = shaped(form, axes, "structure", structure, mode, cval, origin)
    taps = np.ones(structure.shape, bool) if footprint is None else footprint != 0
    if taps.shape != structure.shape or not taps.any():
        raise misuse("footprint", footprint, "it must be shaped as structure, and not be all 0")
    heights = np.unique(structure[taps])
    return _Element(form, window, {float(h): taps & (structure == h) for h in heights})


@dataclass(frozen=True)
class _Element:
    """A structuring element, as a flat footprint for each of its heights."""

    form: Form
    window: Window
    levels: dict[float, NDArray[Any] | None]

    def erosion(self, output: DType | None = None) -> Filter:
        lowered = {-height: taps for height, taps in self.levels.items()}
        return self._extreme(min_pool, self.window, lowered, _lower, output)

    def dilation(self, output: DType | None = None) -> Filter:
        flipped = {
            height: None if taps is None else np.flip(taps) for height, taps in self.levels.items()
        }
        return self._extreme(max_pool, self.window.mirrored(), flipped, _raise, output)

    def opening(self, output: DType | None) -> Filter:
        return self.erosion().then(self.dilation(output))

    def closing(self, output: DType | None) -> Filter:
        return self.dilation().then(self.erosion(output))

    def _extreme(
        self,
        function: Any,
        window: Window,
        levels: dict[float, NDArray[Any] | None],
        join: Any,
        output: DType | None,
    ) -> Filter:
        form, heights = self.form, np.array(list(levels))
        if not heights.any():
            return picked(function, form, window, levels[0]).giving(output)
        # A type that holds every cell plus every height.
        work = form.dtype if is_float(form.dtype) else np.dtype("float64")
        if not is_float(form.dtype) and form.dtype.itemsize < 4 and not (heights % 1).any():
            largest = abs(heights).max() + 256**form.dtype.itemsize
            work = np.dtype("int16" if largest < 2**15 else "int32" if largest < 2**31 else work)
        wide, number = Form(form.ndim, work), float if is_float(work) else int
        raised = [
            picked(function, wide, window, taps).mapped(
                functools.partial(_shift, number(height)), work
            )
            for height, taps in levels.items()
        ]
        found = filters.joined(raised, join, work)
        if len(window.axes) == form.ndim > 0:
            found = _at_once_if_small(found, window.for_cells(work), levels, join)
        if work != form.dtype:
            found = filters.converted(work, form.ndim).then(found)
        if not is_float(result := output or form.dtype):
            # SciPy wraps each term round, which leaves nothing of use; here the result saturates.
            low, high = integer_range(result)
            if number is int:
                low, high = max(low, integer_range(work)[0]), min(high, integer_range(work)[1])
            found = found.mapped(lambda x: _lower(_raise(x, number(low)), number(high)), work)
        return found.giving(result)


def _at_once_if_small(
    by_levels: Filter, window: Window, levels: dict[float, Any], join: Any
) -> Filter:
    """A pass for each height takes a small array longer than one over all its patches does."""
    taps = np.any(list(levels.values()), 0)
    heights = np.select(list(levels.values()), list(levels))[taps, None].astype(by_levels.dtype)
    patches = filters.pooled(im2col, window, by_levels.dtype, footprint=taps, patches="columns").run
    extreme = (np.minimum if join is _lower else np.maximum).reduce

    def run(x: Any) -> Any:
        if type(x) is not np.ndarray or x.size * len(heights) > _FEW_ENTRIES:
            return by_levels.run(x)
        cells = patches(x)
        cells += heights
        return extreme(cells, 0).reshape(x.shape)

    return replace(by_levels, run=run)


# These work in place on a temporary array, where its library allows that.


def _shift(height: float, x: Any) -> Any:
    x += height
    return x


def _lower(a: Any, b: Any) -> Any:
    return np.minimum(a, b, out=a) if type(a) is np.ndarray else a.clip(None, b)


def _raise(a: Any, b: Any) -> Any:
    return np.maximum(a, b, out=a) if type(a) is np.ndarray else a.clip(b, None)


def _difference(
    form: Form, larger: Filter | None, smaller: Filter | None, output: DType | None
) -> Filter:
    """None stands for the input."""
    result = output or form.dtype
    work = np.promote_types(result, form.dtype)
    same = filters.cellwise(lambda x: x, form.dtype, form.ndim)
    both = [(each or same).giving(work) for each in (larger, smaller)]
    return filters.joined(both, operator.xor if work.kind == "b" else operator.sub, work).giving(
        result
    )
