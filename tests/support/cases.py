"""One call of poolwright, as plain data that can be printed, replayed and shrunk."""

import contextlib
import dataclasses
import json
import math
from dataclasses import dataclass, field

import numpy as np

import poolwright as pw
from poolwright import reference
from poolwright.reference.windows import per_axis, pooled_axes
from tests.support import arrays, gradients
from tests.support.compare import assert_same, check_call
from tests.support.memory import Guarded, guarded
from tests.support.probes import launches_repeated


@dataclass(frozen=True)
class Case:
    """`poolwright.<name>(x, window, **options)`, where x is random and has `shape`.

    For col2im and max_unpool, `shape` is that of the result, and the input is made to fit.
    The name "gradient" stands for the gradient of the pooling that the option "op" names.
    For conv, `window` is the shape of random weights, with so many "filters" in a group; "groups"
    of 0 are depthwise, and the weights' zero point is their "centre".
    """

    name: str
    shape: list
    dtype: str
    window: object
    options: dict = field(default_factory=dict)  # a Quant is [scale, zero point]
    order: list | None = None  # these three as in `arrays.stored`
    steps: list | None = None
    gaps: list | None = None
    swapped: bool = False
    skew: int = 0  # bytes off alignment
    masked: bool = False
    flavour: str = "plain"
    seed: int = 0
    side: str = "end"  # which end of each buffer touches an unreadable page
    threads: int = 2

    def __str__(self):
        fields = dataclasses.fields(self)
        return json.dumps({f.name: v for f in fields if (v := getattr(self, f.name)) != f.default})

    @classmethod
    def parse(cls, text):
        return cls(**json.loads(text))

    def arguments(self):
        """The positional and keyword arguments."""
        rng = np.random.default_rng(self.seed)
        options = {
            key: pw.Quant(*value) if key.endswith("quant") else value
            for key, value in self.options.items()
        }
        x = arrays.values(rng, self.shape, self.dtype, self.flavour)
        if self.name == "col2im":
            geometry = {k: v for k, v in options.items() if k not in ("overlap", "weights")}
            shape = reference.im2col(x, self.window, **geometry).shape
            cols = self._place(arrays.values(rng, shape, self.dtype, self.flavour))
            return (cols, tuple(self.shape), self.window), options
        if self.name == "conv":
            filters, options = self.filters(rng, options)
            return (self._place(x), *(guarded(a, self.side) for a in filters)), options
        if self.name == "max_unpool":
            kind, layout = options.pop("return_indices"), options.get("layout")
            pair = reference.max_pool(x, self.window, return_indices=kind, **options)
            arguments = *map(self._place, pair), tuple(self.shape)
            return arguments, {"layout": layout, "index_kind": "spatial" if kind is True else kind}
        if "nodata" in options:
            x = arrays.sprinkle(rng, x, np.array([options["nodata"]], x.dtype))
        x = self._place(x)
        if self.masked:
            mask = arrays.sprinkle(rng, np.zeros(x.shape, bool), [True])
            x = np.ma.MaskedArray(x, self._place(mask))
        return (x, self._drawn(rng, options)), options

    def filters(self, rng, options):
        """The weights and any bias of a convolution, and its keywords."""
        layout, options = options["layout"], dict(options)
        channels, axes = self.shape[layout.index("C")], pooled_axes(layout, len(layout))
        groups = options["groups"] = math.gcd(channels, options.get("groups", 1))
        outputs, kernel = groups * options.pop("filters", 1), per_axis(self.window, len(axes))
        each = channels // groups
        shape = (each, *kernel) if layout.index("C") < axes[0] else (*kernel, each)
        weights = arrays.values(rng, (outputs, *shape), self.dtype)
        if self.dtype in arrays.FLOATS:
            bias = arrays.values(rng, outputs, self.dtype)
        else:
            bias = rng.integers(-9999, 9999, outputs, "int32")
            scales = rng.uniform(0.002, 0.01, outputs) / math.sqrt(math.prod(shape))
            centre = options.pop("centre", 128 * (self.dtype == "uint8"))
            options = {
                "quant": pw.Quant(0.1, 9),
                **options,
                "weight_quant": pw.Quant(scales, centre),
            }
        return (weights, bias)[: 1 + options.pop("bias", True)], options

    def _drawn(self, rng, options):
        """Fills in the arrays that are "drawn", and gives the kernel if none stands in for it."""
        window, rank = self.window, len(pooled_axes(options.get("layout"), len(self.shape)))

        def weights(shape, least=0):
            array = rng.integers(least, 4, shape)
            array.flat[rng.integers(array.size)] = 1
            return array if self.seed % 2 else array / 4

        if options.get("cell_weights") == "drawn":
            shape = [size if rng.random() < 0.6 else 1 for size in self.shape]
            options["cell_weights"] = guarded(weights(shape).astype("f4"), self.side)
        for key in ("footprint", "weights"):
            if options.get(key) == "drawn":
                shape, window = per_axis(window, rank), None
                options[key] = weights(shape, -3 * (self.name == "sum_pool"))
                if key == "weights" and self.seed % 3 == 0:
                    options[key] = tuple(weights(length) for length in shape)
        return window

    def _place(self, x):
        if x.ndim == len(self.shape):
            x = arrays.stored(x, self.order, self.steps, self.gaps)
        if self.swapped:
            x = x.view(x.dtype.newbyteorder())
        copy = Guarded(x, self.side, self.skew).array
        copy[...] = x.byteswap() if self.swapped else x
        return copy

    def check(self, device=None):
        """Judges the call, then repeats it on other threads into guarded memory."""
        if self.name == "conv" and device not in (None, "cpu") and self.options.get("groups") != 0:
            options = self.options | {
                "groups": 0,
                "filters": min(2, self.options.get("filters", 1)),
            }
            return dataclasses.replace(self, options=options).check(device)  # depthwise, for a GPU
        args, options = self.arguments()
        if self.name == "gradient":
            with threads(self.threads), launches_repeated(self.side):
                return gradients.check(
                    np.random.default_rng(self.seed), *args, device=device, **options
                )
        function, before = getattr(pw, self.name), np.ma.getdata(args[0]).tobytes()
        with threads(1), launches_repeated(self.side):
            result = check_call(
                lambda: function(*args, device=device, **options), self.name, *args, **options
            )
        if result is not None and not self.masked:
            with threads(self.threads), guarded_outputs(result, self.side) as out:
                function(*args, out=out, device=device, **options)
        assert np.ma.getdata(args[0]).tobytes() == before, "the input was changed"
        return None


@contextlib.contextmanager
def threads(count):
    previous = pw.get_num_threads()
    pw.set_num_threads(count)
    try:
        yield
    finally:
        pw.set_num_threads(previous)


@contextlib.contextmanager
def guarded_outputs(expected, side):
    """An `out=` in guarded memory, which must come to equal `expected` in every cell."""
    parts = expected if isinstance(expected, tuple) else (expected,)
    out = tuple(Guarded(part, side).array for part in parts)
    for array, part in zip(out, parts, strict=True):  # no cell is right by chance
        array[...] = part == 0
    yield out if isinstance(expected, tuple) else out[0]
    assert_same(out, parts)
