"""What becomes of the cells of each window."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.kernels.statistics.statistic import Statistic
from poolwright.reference import numbers
from poolwright.reference.numbers import Array, DType, is_float
from poolwright.reference.windows import Windows, letters, pooled_axes


class Cells:
    """The taps of every window, and which of them are present: real, unmasked, and not nodata."""

    def __init__(
        self,
        statistic: Statistic,
        x: Any,
        windows: Windows,
        layout: str | None = None,
        nodata: Any = None,
        min_count: int = 1,
        empty: Any = None,
        quant: Quant | None = None,
        out_quant: Quant | None = None,
        pad_value: Any = 0,
        cell_weights: Any = None,
    ) -> None:
        data = np.asarray(np.ma.getdata(x))
        self.shape, self.dtype = data.shape, data.dtype.newbyteorder("=")
        self.statistic, self.windows, self.layout = statistic, windows, layout
        self.quant, self.out_quant = quant, out_quant or quant
        self.masked = np.ma.isMaskedArray(x)
        with np.errstate(invalid="ignore"):
            self.taps = windows.gather(data.astype(float if is_float(self.dtype) else self.dtype))
        self.taps = np.where(
            windows.constant, np.array(pad_value, self.dtype).astype(self.taps.dtype), self.taps
        )
        self.present = windows.real & ~(
            windows.gather(np.ma.getmaskarray(x)) & ~np.asarray(windows.constant)
        )
        if nodata is not None:
            nodata = np.array(nodata, self.dtype).astype(self.taps.dtype).item()
            self.present &= ~np.isnan(self.taps) if nodata != nodata else self.taps != nodata
        # The weight of each tap of each window, if they have any.
        self.weights, self.has_areas = windows.weights, cell_weights is not None
        if self.has_areas:
            areas = windows.gather(np.broadcast_to(np.asarray(cell_weights, float), self.shape))
            self.weights = areas * (1 if self.weights is None else self.weights)
        if self.weights is not None:
            self.padding_weights = np.where(windows.padding, self.weights, 0)
            self.present = self.present & (self.weights != 0)
            self.weights = np.where(self.present, self.weights, 0)
        self.count = self.present.sum(-1)
        self.nodata, self.empty = nodata, empty
        self.lacking = self.count < max(min_count, 1)

    def extreme(
        self, largest: bool, return_indices: bool | str = False, index_dtype: Any = "int64"
    ) -> Any:
        lowest, highest = numbers.limits(self.dtype)
        identity = lowest if largest else highest
        taps = self._taps_or(identity)
        best = taps.max(-1) if largest else taps.min(-1)
        values = self._finish(
            np.where(self.count == 0, best.astype(self.dtype), self._picked(best))
        )
        if not return_indices:
            return values
        winner = (self.present & ((taps == best[..., None]) | np.isnan(taps))).argmax(-1)
        indices = self._index(winner, return_indices)
        return values, np.where(self.lacking, -1, indices).astype(index_dtype)

    def sum(self, dtype: Any = None) -> Any:
        default = self.dtype if self.quant else numbers.sum_type(self.dtype)
        if self.weights is not None and not (self.quant or is_float(self.dtype)):
            narrow = "float32" if self.dtype.itemsize <= 2 else "float64"
            default = np.dtype("int64" if self.windows.whole and not self.has_areas else narrow)
            if dtype is None and default == "int64" and self.dtype.itemsize == 8:
                raise ValidationError("a weighted sum of 64-bit integers needs dtype=")
        result = self._type(dtype, default)
        values = self._sum_over(np.array(self.windows.unit or 1), result, "half_away")
        if self._is_total(result):
            valid = values[~self.lacking]
            if (
                dtype is None
                and self.weights is None
                and (valid != numbers.exact_sum(self._taps_or(0))[~self.lacking]).any()
            ):
                raise ValidationError(f"a sum passes the range of {result}")
            if self.empty is None and not self.masked and (valid == self.nodata).any():
                raise ValidationError("a sum equals nodata; pass empty=")
        return self._finish(values)

    def mean(
        self,
        count_include_pad: bool = False,
        divisor: int | None = None,
        rounding: str = "half_away",
        dtype: Any = None,
    ) -> Any:
        counts = self._divisor(count_include_pad, divisor)
        result = self._type(dtype, numbers.mean_type(self.dtype))
        return self._finish(
            self._sum_over(np.where(counts, counts, 1), result, rounding), counts == 0
        )

    def lp(
        self, p: float = 2, mean: bool = False, count_include_pad: bool = False, dtype: Any = None
    ) -> Any:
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
        return self._finish(self._encoded(norm * self._scale, result), counts == 0)

    def spread(self, root: bool, ddof: float = 0, dtype: Any = None) -> Any:
        """In two passes over the distances from one of the cells, which are exact for integers."""
        taps = self._taps_or(0)
        with np.errstate(all="ignore"):
            unit = numbers.magnitude(taps) if is_float(self.dtype) else np.ones(self.count.shape)
            taps = taps / unit[..., None] if is_float(self.dtype) else taps.astype(object)
            weights = self.present if self.weights is None else self.weights
            pivot = np.take_along_axis(taps, weights.argmax(-1)[..., None], -1)
            distances, total = (taps - pivot).astype(float), weights.sum(-1)
            mean = (weights * distances).sum(-1, where=self.present) / total
            squares = (weights * (distances - mean[..., None]) ** 2).sum(-1, where=self.present)
            variance, unit = squares / (total - ddof).clip(0), unit * self._scale
            real = np.sqrt(variance) * unit if root else variance * unit * unit
        result = self._type(dtype, self.dtype if self.quant else numbers.spread_type(self.dtype))
        return self._finish(self._encoded(real, result), self.count == 0)

    def real(self, function: Callable[[Any], Any], dtype: Any = None) -> Any:
        """For any statistic. `function` reduces the last axis of a masked array of real values."""
        zero_point = self.quant.zero_point if self.quant else 0
        taps = np.ma.MaskedArray(
            (self.taps.astype(float) - zero_point) * self._scale, ~self.present
        )
        with np.errstate(all="ignore"):
            values = np.ma.filled(function(taps), 0)
        result = self._type(
            dtype, self.dtype if self.quant else self.statistic.result_type(self.dtype)
        )
        return self._finish(self._encoded(values, result), self.count == 0)

    @property
    def _scale(self) -> float:
        return self.quant.scale if self.quant else 1

    def _encoded(self, real: Array, result: DType) -> Array:
        if self.out_quant and not is_float(result):
            real = real / self.out_quant.scale + self.out_quant.zero_point
        return self._off_marker(numbers.from_float(real, result), real)

    def mode(self) -> Any:
        """Sorts the present cells to the front, and takes the first longest run."""
        ordered = np.sort(self._taps_or(numbers.limits(self.dtype)[1]), -1)
        place = np.arange(ordered.shape[-1])
        starts = np.where(ordered != np.roll(ordered, 1, -1), place, 0)
        run = place - np.maximum.accumulate(starts, -1)
        if self.weights is not None:
            order = np.argsort(self._taps_or(numbers.limits(self.dtype)[1]), -1, kind="stable")
            votes = np.take_along_axis(self.weights, order, -1).cumsum(-1)
            before = np.concatenate([np.zeros_like(votes[..., :1]), votes], -1)
            run = votes - np.take_along_axis(before, np.maximum.accumulate(starts, -1), -1)
        longest = np.where(
            (place < self.count[..., None]) | (self.weights is not None), run, -1
        ).argmax(-1)
        values = np.take_along_axis(ordered, longest[..., None], -1)[..., 0]
        if is_float(self.dtype):
            values = np.where(np.isnan(ordered[..., -1]), np.nan, values)
        return self._finish(self._picked(values), self.count == 0)

    def quantile(
        self, q: float = 0.5, method: str = "linear", rounding: str = "half_away", dtype: Any = None
    ) -> Any:
        """Sorts the present cells to the front, and goes part of the way from one to the next."""
        ordered = np.sort(self._taps_or(numbers.limits(self.dtype)[1]), -1)
        place = (self.count.clip(1) - 1) * float(q)
        place = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(method, abs)(place)
        ranks = np.stack([np.floor(place), np.ceil(place)], -1).astype(int)
        a, b = np.moveaxis(np.take_along_axis(ordered, ranks, -1), -1, 0)
        halves = method != "linear" or q in (0, 0.5, 1)
        share = np.full(place.shape, 0.5) if halves else place % 1
        result = self._type(dtype, numbers.mean_type(self.dtype))
        zero_point = self.quant.zero_point if self.quant else 0
        if not is_float(self.dtype) and (
            halves or (self.dtype.itemsize == 8 and not is_float(result))
        ):
            a, b = a.astype(object) - zero_point, b.astype(object) - zero_point
            fraction = np.frompyfunc(Fraction, 1, 1)
            step = fraction(b - a) / 2 if halves else fraction((b - a).astype(float) * share)
            return self._finish(self._quotient(a + step, 1, result, rounding), self.count == 0)
        with np.errstate(all="ignore"):
            a, b = a.astype(float) - zero_point, b.astype(float) - zero_point
            rise = (a + b) / 2 if halves else b - a
            near = (
                rise if halves else np.where(share < 0.5, a + rise * share, b - rise * (1 - share))
            )
            real = np.where(np.isfinite(rise), near, a * (1 - share) + b * share)
            real = np.where(np.isnan(ordered[..., -1]), np.nan, np.where(a == b, a, real))
        return self._finish(self._rounded(real, result, rounding), self.count == 0)

    def _rounded(self, real: Array, result: DType, rounding: str) -> Array:
        """`real` counts the input's steps from its zero point."""
        if is_float(result):
            return self._encoded(real * self._scale, result)
        zero_point = self.out_quant.zero_point if self.out_quant else 0
        real = real * (self._scale / self.out_quant.scale) if self.out_quant else real
        whole = {"trunc": np.trunc, "floor": np.floor}.get(rounding, np.positive)(real + zero_point)
        whole = np.rint(real) + zero_point if rounding == "half_even" else whole
        return self._off_marker(numbers.from_float(whole, result), real + zero_point)

    def _taps_or(self, absent: Any) -> Array:
        return np.where(self.present, self.taps, np.array(absent, self.taps.dtype))

    def _type(self, asked: Any, default: Any) -> DType:
        result: DType = np.dtype(default if asked is None else asked)
        return result

    def _divisor(self, count_include_pad: bool, divisor: int | None) -> Array:
        if divisor is not None:
            return np.full(self.count.shape, divisor)
        if self.weights is None:
            return np.asarray(self.count + self.windows.padding.sum(-1) * count_include_pad)
        padding = self.padding_weights if count_include_pad else 0
        return np.asarray((self.weights + padding).sum(-1))

    def _sum_over(self, divisor: Array, result: DType, rounding: str) -> Array:
        taps = self._taps_or(0)
        is_whole = self.weights is None or (self.windows.unit and not self.has_areas)
        if is_float(self.dtype) or not is_whole:
            zero_point = self.quant.zero_point if self.quant else 0
            taps = self._taps_or(zero_point).astype(float) - zero_point
            scale, weights = numbers.magnitude(taps), 1 if self.weights is None else self.weights
            with np.errstate(all="ignore"):
                quotient = (taps / scale[..., None] * weights).sum(-1) / divisor * scale
            if self.out_quant:
                steps = self._scale / (1 if is_float(result) else self.out_quant.scale)
                quotient = quotient * steps + self.out_quant.zero_point * (not is_float(result))
            whole = {"half_even": np.rint, "trunc": np.trunc, "floor": np.floor}.get(rounding)
            rounded = whole(quotient) if whole and not is_float(result) else quotient
            values = numbers.from_float(rounded, result)
            return values if self._is_total(result) else self._off_marker(values, quotient)
        total, count = numbers.exact_sum(taps), self.count
        if self.weights is not None:
            total, count = (taps.astype(object) * self.weights).sum(-1), self.weights.sum(-1)
        total = total - (count * self.quant.zero_point if self.quant else 0)
        return self._quotient(total, divisor, result, rounding)

    def _quotient(self, total: Array, divisor: Any, result: DType, rounding: str) -> Array:
        wide, quants = np.dtype(float) if is_float(result) else result, (self.quant, self.out_quant)
        floor = numbers.from_quotient(total, divisor, wide, "floor", *quants)
        values = numbers.from_quotient(total, divisor, result, rounding, *quants)
        return values if self._is_total(result) else self._off_marker(values, floor)

    def _is_total(self, result: DType) -> bool:
        is_whole = not is_float(self.dtype) and (self.weights is None or not is_float(result))
        return self.statistic.additive and is_whole and not self.quant

    def _off_marker(self, values: Array, exact: Array) -> Array:
        """Those that equal `nodata` move to the neighbour on the side of their `exact` value."""
        if self.nodata is None or self.empty is not None or self.nodata != self.nodata:
            return values
        below, above = numbers.neighbours(self.nodata, values.dtype)
        return np.where(values == self.nodata, np.where(exact < self.nodata, below, above), values)

    def _picked(self, values: Array) -> Array:
        if self.quant is None:
            return values.astype(self.dtype)
        steps = values.astype("int64") - self.quant.zero_point
        return self._quotient(steps, 1, self.dtype, "half_away")

    def _index(self, winner: Array, kind: bool | str) -> Array:
        if kind == "window":
            return winner
        position = np.take_along_axis(self.windows.position, winner[..., None], -1)[..., 0]
        index = np.zeros_like(position)
        constant = np.take_along_axis(
            np.broadcast_to(self.windows.constant, self.taps.shape), winner[..., None], -1
        )[..., 0]
        if position.size:
            # Flat, because NumPy 2.4 unravels a long array wrongly if its last axis has one cell.
            coordinates = np.unravel_index(position.ravel(), self.shape)
            for axis in indexed_axes(kind, self.layout, len(self.shape)):
                index = index * self.shape[axis] + coordinates[axis].reshape(index.shape)
        return np.where(constant, -1, index)

    def activate(self, results: Any, activation: Any, rounding: str) -> None:
        """Limits, in place, the results that are no marker."""
        values, real = np.ma.getdata(results), numbers.activation_limits(activation)
        if is_float(values.dtype):
            low, high = numbers.from_float(np.array(real, float), values.dtype)
        elif self.out_quant:
            low, high = numbers.code_limits(real, self.out_quant, values.dtype, rounding)
        else:
            lowest, highest = map(int, numbers.limits(values.dtype))
            low, high = math.ceil(max(real[0], lowest)), math.floor(min(real[1], highest))
        cutting = [end for end, given in zip((low, high), real, strict=True) if np.isfinite(given)]
        is_marker = self.empty in (None, self.nodata) or self.statistic.picks
        if low > high or (is_marker and self.nodata in cutting):
            raise ValidationError("no result lies between the limits, or one of them is nodata")
        marked = self.lacking & (self.nodata is not None)
        marked |= (self.count == 0) & (self.empty is not None)
        with np.errstate(invalid="ignore"):
            values[~marked & (values < low)], values[~marked & (values > high)] = low, high

    def _finish(self, values: Array, undefined: Any = False) -> Any:
        """Windows short of cells take `empty`, else `nodata` or a mask, else NaN if `undefined`."""
        emptied = (self.count == 0) & (self.empty is not None)
        if self.nodata is not None:
            marker = self.nodata if self.empty is None or self.statistic.picks else self.empty
            to_float = is_float(values.dtype) and not is_float(self.dtype)
            if to_float and self.empty is None and float(values.dtype.type(marker)) != marker:
                raise ValidationError(f"{values.dtype} cannot hold nodata; pass empty=")
            values[self.lacking] = marker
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
