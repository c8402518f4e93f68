"""What becomes of the cells of each window."""

from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.reference import numbers
from poolwright.reference.numbers import Array, DType, is_float
from poolwright.reference.windows import Windows, letters, pooled_axes


class Cells:
    """The taps of every window, and which of them are present: real, unmasked, and not nodata."""

    def __init__(
        self,
        x: Any,
        windows: Windows,
        layout: str | None = None,
        nodata: Any = None,
        min_count: int = 1,
        empty: Any = None,
        quant: Quant | None = None,
        out_quant: Quant | None = None,
    ) -> None:
        data = np.asarray(np.ma.getdata(x))
        self.shape, self.dtype = data.shape, data.dtype.newbyteorder("=")
        self.windows, self.layout = windows, layout
        self.quant, self.out_quant = quant, out_quant or quant
        self.masked = np.ma.isMaskedArray(x)
        with np.errstate(invalid="ignore"):
            self.taps = windows.gather(data.astype(float if is_float(self.dtype) else self.dtype))
        self.present = windows.real & ~windows.gather(np.ma.getmaskarray(x))
        if nodata is not None:
            nodata = np.array(nodata, self.dtype).astype(self.taps.dtype).item()
            self.present &= ~np.isnan(self.taps) if nodata != nodata else self.taps != nodata
        self.count = self.present.sum(-1)
        self.nodata, self.empty = nodata, empty
        self.lacking = self.count < max(min_count, 1)

    def extreme(self, largest: bool, return_indices: bool | str, index_dtype: Any) -> Any:
        lowest, highest = numbers.limits(self.dtype)
        identity = lowest if largest else highest
        taps = self._taps_or(identity)
        best = taps.max(-1) if largest else taps.min(-1)
        values = self._finish(
            np.where(self.count == 0, best.astype(self.dtype), self._requantise(best))
        )
        if not return_indices:
            return values
        winner = (self.present & ((taps == best[..., None]) | np.isnan(taps))).argmax(-1)
        indices = self._index(winner, return_indices)
        return values, np.where(self.lacking, -1, indices).astype(index_dtype)

    def sum(self, dtype: Any) -> Any:
        default = self.dtype if self.quant else numbers.sum_type(self.dtype)
        result = self._type(dtype, default)
        if result == default and result.kind in "iu" and not self.quant:
            return self._finish(self._taps_or(0).sum(-1, result))  # wraps, as `numpy.sum` does
        return self._finish(self._sum_over(np.array(1), result, "half_away"))

    def mean(self, count_include_pad: bool, divisor: int | None, rounding: str, dtype: Any) -> Any:
        counts = self._divisor(count_include_pad, divisor)
        result = self._type(dtype, numbers.mean_type(self.dtype))
        return self._finish(self._sum_over(counts.clip(1), result, rounding), counts == 0)

    def lp(self, p: float, mean: bool, count_include_pad: bool, dtype: Any) -> Any:
        counts = self._divisor(count_include_pad, None if mean else 1)
        zero_point = self.quant.zero_point if self.quant else 0
        taps = abs(self._taps_or(zero_point).astype(float) - zero_point)
        with np.errstate(all="ignore"):
            if p == np.inf:
                norm = taps.max(-1)
            else:
                largest = taps.max(-1)
                scale = np.where((p >= 1) & (largest > 0) & np.isfinite(largest), largest, 1)
                powers = (taps / scale[..., None]) ** p
                norm = scale * (powers.sum(-1) / counts.clip(1)) ** (1 / p)
        result = self._type(dtype, self.dtype if self.quant or is_float(self.dtype) else "float32")
        if self.quant:
            norm = norm * self.quant.scale
        if self.out_quant and not is_float(result):
            norm = norm / self.out_quant.scale + self.out_quant.zero_point
        values = numbers.from_float(norm, result)
        return self._finish(values, counts == 0)

    def mode(self) -> Any:
        """Sorts the present cells to the front, and takes the first longest run."""
        ordered = np.sort(self._taps_or(numbers.limits(self.dtype)[1]), -1)
        place = np.arange(ordered.shape[-1])
        starts = np.where(ordered != np.roll(ordered, 1, -1), place, 0)
        run = place - np.maximum.accumulate(starts, -1)
        longest = np.where(place < self.count[..., None], run, -1).argmax(-1)
        values = np.take_along_axis(ordered, longest[..., None], -1)[..., 0]
        if is_float(self.dtype):
            values = np.where(np.isnan(ordered[..., -1]), np.nan, values)
        return self._finish(self._requantise(values), self.count == 0)

    def _taps_or(self, absent: Any) -> Array:
        return np.where(self.present, self.taps, np.array(absent, self.taps.dtype))

    def _type(self, asked: Any, default: Any) -> DType:
        result: DType = np.dtype(default if asked is None else asked)
        return result

    def _divisor(self, count_include_pad: bool, divisor: int | None) -> Array:
        if divisor is not None:
            return np.full(self.count.shape, divisor)
        return np.asarray(self.count + (self.windows.padding.sum(-1) if count_include_pad else 0))

    def _sum_over(self, divisor: Array, result: DType, rounding: str) -> Array:
        taps = self._taps_or(0)
        if is_float(self.dtype):
            scale = numbers.magnitude(taps)
            with np.errstate(all="ignore"):
                quotient = (taps / scale[..., None]).sum(-1) / divisor * scale
            whole = {"half_even": np.rint, "trunc": np.trunc, "floor": np.floor}.get(rounding)
            if whole and not is_float(result):
                quotient = whole(quotient)
            return numbers.from_float(quotient, result)
        total = numbers.exact_sum(taps) - (self.count * self.quant.zero_point if self.quant else 0)
        return numbers.from_quotient(total, divisor, result, rounding, self.quant, self.out_quant)

    def _requantise(self, values: Array) -> Array:
        if self.quant is None:
            return values.astype(self.dtype)
        steps = values.astype("int64") - self.quant.zero_point
        return numbers.from_quotient(steps, 1, self.dtype, "half_away", self.quant, self.out_quant)

    def _index(self, winner: Array, kind: bool | str) -> Array:
        if kind == "window":
            return winner
        position = np.take_along_axis(self.windows.position, winner[..., None], -1)[..., 0]
        index = np.zeros_like(position)
        if position.size:
            # Flat, because NumPy 2.4 unravels a long array wrongly if its last axis has one cell.
            coordinates = np.unravel_index(position.ravel(), self.shape)
            for axis in indexed_axes(kind, self.layout, len(self.shape)):
                index = index * self.shape[axis] + coordinates[axis].reshape(index.shape)
        return index

    def _finish(self, values: Array, undefined: Any = False) -> Any:
        """Windows short of cells take `empty`, else `nodata` or a mask, else NaN if `undefined`."""
        emptied = (self.count == 0) & (self.empty is not None)
        if self.nodata is not None:
            values[self.lacking] = self.nodata
        elif not self.masked and (undefined & ~emptied).any():
            if not is_float(values.dtype):
                raise ValidationError(f"an empty window gives NaN, which {values.dtype} lacks")
            values[undefined] = np.nan
        if self.empty is not None:
            values[emptied] = self.empty
        return np.ma.MaskedArray(values, self.lacking & ~emptied) if self.masked else values


def indexed_axes(kind: bool | str, layout: str | None, rank: int) -> list[int]:
    """The axes over which an index of this kind is a flat position."""
    if kind == "tensor":
        return list(range(rank))
    if kind == "image":
        return [axis for axis, letter in enumerate(letters(layout, rank)) if letter != "N"]
    return pooled_axes(layout, rank)
