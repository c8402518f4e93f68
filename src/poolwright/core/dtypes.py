"""The element types, and which numbers each can hold."""

import math
from typing import Any

import numpy as np

from poolwright.core.arguments import as_number, refusal

DType = np.dtype[Any]

BOOL: DType = np.dtype("bool")
FLOAT32: DType = np.dtype("float32")
QUANTISED: tuple[DType, ...] = (np.dtype("uint8"), np.dtype("int8"), np.dtype("int16"))


def as_dtype(value: Any, name: str = "dtype") -> DType:
    """The supported type that a NumPy or PyTorch type, or its name, stands for."""
    given = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
    if isinstance(given, str) and given == "bfloat16":
        import ml_dtypes  # it can take longer to load than NumPy, so only those who need it pay

        given = ml_dtypes.bfloat16
    try:
        dtype: DType = np.dtype(given)
    except Exception:  # NumPy raises many kinds, depending on how far its parser gets
        pass
    else:
        if value is not None and is_supported(dtype):
            return dtype if dtype.isbuiltin == 1 and dtype.char not in "qQ" else _bare(dtype)
    raise refusal(
        name,
        value,
        "the supported types are float16, bfloat16, float32, float64, bool, and integers of "
        "8 to 64 bits; convert to one of them",
    )


def _bare(dtype: DType) -> DType:
    """One object for all that compare equal, so that no plan passes an array's metadata on."""
    bare: DType = np.dtype(dtype.type if is_float(dtype) else dtype.name)
    return bare if dtype.isnative else bare.newbyteorder()


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_float(dtype: DType) -> bool:
    return dtype.type.__name__ in ("float32", "float64", "float16", "bfloat16")


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "iub" or is_float(dtype)


def integer_range(dtype: DType) -> tuple[int, int]:
    """The smallest and largest value of an integer or bool type."""
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if dtype.kind == "i" else (0, 2**bits - 1)


def sum_dtype(source: DType) -> DType:
    """The default type of a sum."""
    if is_float(source):
        return FLOAT32 if native(source) == np.float16 else native(source)
    return np.dtype("uint64" if source.kind == "u" else "int64")


def mean_dtype(source: DType) -> DType:
    """The default type of a mean."""
    return FLOAT32 if source.kind == "b" else native(source)


def cast_scalar(value: object, dtype: DType) -> int | float | None:
    """`value` in `dtype`, or None if it does not fit. Floats round, but not to 0 or infinity."""
    number = int(value) if isinstance(value, bool | np.bool_) else as_number(value)
    if number is None or (isinstance(number, int) and number.bit_length() > 1023):
        return None
    if not is_float(dtype):
        least, most = integer_range(dtype)
        return int(number) if least <= number <= most and number == int(number) else None
    with np.errstate(all="ignore"):
        rounded = float(native(dtype).type(float(number)))
    lost = math.isinf(rounded) != math.isinf(number) or (rounded == 0) != (number == 0)
    return None if lost else rounded
