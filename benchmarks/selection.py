"""How much slower the chosen kernel is than the best one, on problems that nobody tuned for.

Every kernel that is able to do a problem is forced to, and timed: on a CPU, on one thread.
With --timings, results are added to a file. --count 0 then judges that file's problems by
today's estimates, and --fit finds the prices that suit them best.
"""

import argparse
import ast
import collections
import math
import multiprocessing
import random
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import poolwright as pw
from benchmarks.draws import FLOATS, INTEGERS, KERNELS, draw_shape, log_uniform, pick
from poolwright.bench.cases import aligned_empty
from poolwright.core.dtypes import as_dtype
from poolwright.devices import find_device
from poolwright.kernels import registry, selector, tuning
from poolwright.ops.gradient import PoolGradient

CPU_BYTES, GPU_BYTES = (16 << 10, 8 << 20), (4 << 20, 256 << 20)
MOST_TAPS_PER_BYTE = 64  # of the largest input; some kernels visit every tap
HOPELESS = 30  # a kernel that is estimated to take so many times the cheapest is left out

# Each choice, and its weight.
FAMILIES = {"pooling": 7, "im2col": 1, "col2im": 1, "gradient": 1}
OPS = {"max": 9, "avg": 9, "min": 1, "sum": 2, "lp": 1.5, "mode": 2, "var": 1, "median": 1}
DERIVED = {"max": 4, "avg": 4, "sum": 1, "lp": 1}
EXTRAS = {"": 12, "nodata": 2, "mask": 1, "indices": 2, "pad_mode": 1, "footprint": 1, "weights": 1}
SHAPES = {"any": 8, "layer": 4, "tiny planes": 2, "few channels": 3}
WINDOWS = {"small": 5, "any": 7, "uneven": 2, "blocks": 2, "wide": 2, "global": 1.5, "adaptive": 2}
LAYOUTS = {"NCHW": 6, "NHWC": 6, "NCW": 1.5, "NWC": 1.5, "NCDHW": 1, "NDHWC": 1}
UNBATCHED_LAYOUTS = {"HW": 4, "DHW": 1.5, "W": 0.5}
VIEWS = {"": 24, "crop": 2, "flip": 1, "rows": 1, "step": 1, "fortran": 1}


@dataclass(frozen=True)
class Draw:
    family: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    kernel: int | str | tuple[int, ...]
    options: dict = field(default_factory=dict)
    view: str = ""
    masked: bool = False

    def __str__(self):
        options = [f"{name}={value}" for name, value in self.options.items()]
        parts = [self.family, self.op, self.dtype, self.layout, self.shape, self.kernel, *options]
        return " ".join(map(str, filter(None, [*parts, self.view, "masked" * self.masked])))

    def empty(self, dtype):
        """An array of the image's shape that lies in memory as `view` says."""
        if self.view == "fortran":
            return aligned_empty(self.shape[::-1], dtype).T
        pooled = [axis for axis, letter in enumerate(self.layout) if letter not in "NC"]
        axis, factor, margin, cells = {
            "": (0, 1, 0, slice(None)),
            "crop": (pooled[-1], 1, 7, slice(3, -4)),
            "flip": (pooled[-1], 1, 0, slice(None, None, -1)),
            "rows": (pooled[0], 2, 0, slice(None, None, 2)),
            "step": (len(self.shape) - 1, 3, 0, slice(None, None, 3)),
        }[self.view]
        shape = list(self.shape)
        shape[axis] = shape[axis] * factor + margin
        return aligned_empty(tuple(shape), dtype)[(slice(None),) * axis + (cells,)]

    def operator(self):
        """The operator, and the specs of its inputs."""
        image = self.empty(as_dtype(self.dtype))
        spec = pw.TensorSpec(self.shape, self.dtype, self.layout, strides=image.strides)
        if self.family == "im2col":
            return pw.Im2Col(self.kernel, **self.options), (spec,)
        if self.family == "col2im":
            (matrix,) = pw.Im2Col(self.kernel, **self.options).describe(spec).outputs
            operator = pw.Col2Im(self.shape, self.kernel, layout=self.layout, **self.options)
            return operator, (pw.TensorSpec(matrix.shape, matrix.dtype),)
        kernel, options = self.kernel, dict(self.options)
        for name in options.keys() & {"footprint", "weights"}:
            sides = np.broadcast_to(self.kernel, len(self.layout.strip("NC")))
            radius = sum(x**2 for x in np.ix_(*(np.linspace(-1, 1, n + 2)[1:-1] for n in sides)))
            kernel, options[name] = None, radius < 0.8 if name == "footprint" else np.exp(-radius)
        pool = pw.Pool(self.op, kernel, **options)
        if self.family == "gradient":
            result, *indices = pool.describe(spec).outputs
            saved = [spec, result] if self.op == "lp" else indices
            return PoolGradient(pool, spec), (result, *saved)
        mask = pw.TensorSpec(self.shape, "bool", self.layout, strides=self.empty(bool).strides)
        return pool, (spec, mask)[: 1 + self.masked]

    def inputs(self):
        image = filled(self.empty(as_dtype(self.dtype)), labels=self.op == "mode")
        if self.family == "col2im":
            options = {**self.options, "layout": self.layout}
            return [pw.im2col(image, self.kernel, **options)]
        if self.family == "gradient":
            spec = pw.TensorSpec(self.shape, self.dtype, self.layout, strides=image.strides)
            results = pw.Pool(self.op, self.kernel, **self.options).configure(spec).run(image)
            if self.op == "lp":
                return [results, image, results]
            return list(results) if isinstance(results, tuple) else [results]
        return [image, filled(self.empty(bool))] if self.masked else [image]


def filled(array, labels=False):
    """With noise, or with `labels` in regions of 16 cells a side and a few strays."""
    rng = np.random.default_rng(0)
    noise = np.resize(rng.integers(0, 100, 100_003, np.uint8), array.shape)
    if labels:
        regions = noise[np.ix_(*(np.arange(size) // 16 for size in array.shape))]
        noise = np.where(noise < 3, noise, regions // 8)
    array[...] = noise < 10 if array.dtype == bool else noise
    return array


def draw_image(rng, family, cells):
    """A layout, and a shape of about so many cells."""
    kind = pick(rng, SHAPES)
    layout = pick(rng, LAYOUTS | (UNBATCHED_LAYOUTS if family == "pooling" else {}))
    if kind == "any" or "C" not in layout:
        return layout, draw_shape(rng, layout, cells)
    axes, channels = len(layout) - 2, rng.choice([16, 24, 32, 48, 64, 96, 128, 256, 512])
    if kind == "few channels":
        layout, channels = "N" + "DHW"[-axes:] + "C", rng.choice([2, 3, 3, 3, 4, 4, 5, 6, 8, 12])
    side = max(2, round((cells / channels) ** (1 / axes)))
    if kind == "tiny planes":
        side, channels = rng.randint(2, 16), rng.choice([channels, log_uniform(rng, 3, 600)])
    batch = max(1, round(cells / channels / side**axes))
    return layout, tuple({"N": batch, "C": channels}.get(letter, side) for letter in layout)


def draw_window(rng, kind, sizes):
    """A kernel, and the options that place it."""
    if kind == "global":
        return tuple(sizes), {"stride": 1}
    if kind == "adaptive":
        side = log_uniform(rng, 2, max(2, min(sizes) * 0.7))
        return (side,) * len(sizes), {}
    longest = max(2, min(*sizes, 400 if len(sizes) == 1 else 100))
    kernel = {
        "small": rng.choice([2, 2, 3, 3, 3, 4, 5]),
        "blocks": log_uniform(rng, 2, longest),
        "wide": log_uniform(rng, min(7, longest), longest),
    }.get(kind) or pick(rng, KERNELS)
    strides = {"blocks": [kernel], "wide": [1, 1, 2, rng.randint(1, kernel)]}
    stride = rng.choice(strides.get(kind, [kernel, kernel, 1, 1, 2, rng.randint(1, kernel)]))
    padding = rng.choice([0, 0, kernel // 2, kernel // 2, rng.randint(0, kernel // 2)])
    options = {"stride": stride, "padding": 0 if kind == "blocks" else padding}
    if kind == "uneven":
        kernel = tuple(rng.choice([1, kernel, pick(rng, KERNELS)]) for _ in sizes)
        options = {name: tuple(min(n, k // (1 + (name == "padding"))) for k in kernel)
                   for name, n in options.items()}  # fmt: skip
    if kind != "blocks" and rng.random() < 0.12:
        options["dilation"] = rng.choice([2, 2, 3])
    if rng.random() < 0.12:
        options["ceil_mode"] = True
    return kernel, options


def draw_any(rng, family, size):
    """A problem with an image of about `size` bytes. It may be refused."""
    op, extra, kind = (
        pick(rng, DERIVED if family == "gradient" else OPS),
        pick(rng, EXTRAS),
        pick(rng, WINDOWS),
    )
    dtype = pick(rng, FLOATS if op == "lp" or family == "gradient" else FLOATS | INTEGERS)
    layout, shape = draw_image(rng, family, size / as_dtype(dtype).itemsize)
    sizes = [size for size, letter in zip(shape, layout, strict=True) if letter not in "NC"]
    kernel, options = draw_window(rng, kind, sizes)
    view = pick(rng, VIEWS)
    if family in ("im2col", "col2im"):
        options["patches"] = pick(rng, {None: 2, "rows": 1, "columns": 1})
        return Draw(family, "", shape, dtype, layout, kernel, options, view * (family == "im2col"))
    if op in ("max", "min") and (extra == "indices" or family == "gradient"):
        options["return_indices"] = True
    op = f"adaptive_{op}" if kind == "adaptive" else op
    if family == "gradient":
        return Draw(family, op, shape, dtype, layout, kernel, options)
    if op == "lp":
        options["p"] = rng.choice([2, 2, 2, 1, 3])
    if extra == "nodata":
        options["nodata"] = 0
    if extra == "pad_mode" or (extra in ("footprint", "weights") and kind in ("small", "any")):
        options[extra] = "reflect" if extra == "pad_mode" else "round"
    return Draw(family, op, shape, dtype, layout, kernel, options, view, extra == "mask")


def draw(seed, families, sizes):
    rng = random.Random(seed)
    family, size = pick(rng, {name: FAMILIES[name] for name in families}), log_uniform(rng, *sizes)
    while True:
        found = draw_any(rng, family, size // 4 if family in ("im2col", "col2im") else size)
        try:
            operator, specs = found.operator()
            results = operator.describe(*specs).outputs
        except pw.ValidationError:
            continue
        arrays = [*specs, *results]
        taps = np.prod(np.broadcast_to(found.kernel, len(found.layout.strip("NC"))), dtype=float)
        taps *= min(specs[0].size, results[0].size) * ("adaptive" not in found.op)
        is_dear = found.op in ("mode", "median", "lp") or family == "gradient"
        if taps <= sizes[1] * (1 if is_dear else MOST_TAPS_PER_BYTE) and all(
            0 < spec.nbytes <= 4 * sizes[1] for spec in arrays
        ):
            return found


class _Asked(Exception):
    pass


def problem_of(case, target):
    """What the call asks of the kernels, arranged. Nothing is compiled."""

    def stop(problem, _):
        raise _Asked(problem)

    operator, specs = case.operator()
    try:
        with mock.patch.object(registry, "select", stop):
            operator.configure(specs)
    except _Asked as asked:
        return asked.args[0].arranged(target)


def estimates(problem, target):
    problem.known.clear()
    costs = selector.costs(problem, registry.table(problem, target), target)
    return {selector.name_of(kernel): cost for kernel, cost in costs.items()}


def forced_plans(case, device):
    """A plan for each kernel that has a chance, by name."""
    target, choose, plans = find_device(device).target, selector.choose, {}
    costs, (operator, specs) = estimates(problem_of(case, target), target), case.operator()
    for name in (name for name in costs if costs[name] <= HOPELESS * min(costs.values())):

        def only(problem, kernels, target, name=name):
            named = [kernel for kernel in kernels if selector.name_of(kernel) == name]
            able = [kernel for kernel in named if not selector.misfit(kernel, problem, target)]
            return choose(problem, able or kernels, target)

        with mock.patch.object(selector, "choose", only):
            plans[name] = operator.configure(specs, device=device)
    return plans


def on_cpu(case, plans):
    """For each plan, a function that runs it a number of times."""
    inputs = case.inputs()
    out = next(iter(plans.values())).run(*inputs)
    arrays = (*inputs, *(out if isinstance(out, tuple) else [out]))

    def repeat(plan, number):
        for _ in range(number):
            if plan.in_place and not plan.program.checked:
                plan.executable.launch_raw(1, *arrays)
            else:
                plan.run(*inputs, out=out)

    return {name: partial(repeat, plan) for name, plan in plans.items()}


def on_gpu(device, plans):
    """The same. The arrays hold runs of a few small numbers, whatever their type."""
    stream, plain = find_device(device).stream(), {}
    for name, plan in plans.items():
        plain[name] = plan.executable.executable if plan.program.checked else plan.executable
    some = next(iter(plain.values()))
    bounds = [spec.byte_bounds for spec in (*some.inputs, *some.outputs)]
    room = max(plan.workspace_bytes for plan in plans.values())
    blocks = [stream.room_for(low, high) for low, high in [*bounds, (0, room or 1)]]
    for block, (low, high) in zip(blocks, bounds[: len(some.inputs)], strict=False):
        cells = np.resize(np.arange(60, 64, dtype=np.uint8).repeat(4099), high - low)
        stream.write(block._replace(address=block.address + low), cells)

    def repeat(executable, number):
        for _ in range(number):
            stream.launch_all(executable, blocks[: len(bounds) + bool(executable.workspace_bytes)])
        stream.finish()

    return {name: partial(repeat, executable) for name, executable in plain.items()}


def seconds(runs, rounds=6, sample=3e-4):
    """The best time of each. They take turns, so that all meet the same noise."""

    def timed(run, number):
        start = time.perf_counter()
        run(number)
        return (time.perf_counter() - start) / number

    best = {name: timed(run, 1) for name, run in runs.items()}
    for turn in range(rounds):
        for name, run in runs.items():
            if turn == 0 or best[name] < max(10 * sample, 3 * min(best.values())):
                best[name] = min(best[name], timed(run, math.ceil(sample / best[name])))
    return best


def race(case, device, lock):
    plans = forced_plans(case, device)
    runs = on_cpu(case, plans) if device == "cpu" else on_gpu(device, plans)
    with lock:
        return case, seconds(runs)


def report(rows, target):
    regrets, leads = collections.defaultdict(list), collections.defaultdict(list)
    for case, problem, times in rows:
        chosen = selector.choose(problem, registry.table(problem, target), target).name
        best, *others = sorted(times, key=times.get)
        regret = times.get(chosen, math.inf) / times[best]
        for group in (case.family, "all"):
            regrets[group].append((regret, f"{case}: {chosen}, not {best}"))
        leads[best] += [times[other] / times[best] for other in others[:1]]
    print(f"{'chosen over best':18}{'cases':>6}{'mean':>7}{'worst':>7}{'over 1.5':>9}")
    for group, found in sorted(regrets.items()):
        ratios = np.array([regret for regret, _ in found])
        figures = f"{ratios.mean():7.3f}{ratios.max():7.2f}{(ratios > 1.5).sum():9}"
        print(f"{group:18}{len(ratios):6}{figures}")
    print(*(f"{regret:.2f} {text}" for regret, text in sorted(regrets["all"])[:-6:-1]), sep="\n")
    for name, ratios in sorted(leads.items()):
        print(f"{name} won {len(ratios)} races, by up to {max(ratios, default=1):.1f} times")


def fit(rows, target, hertz):
    """Least squares on the logarithms. Estimates are linear in the prices, or nearly."""
    from scipy.optimize import least_squares

    timed = [(p, name, times[name]) for _, p, times in rows for name in times]
    timed = [(p, name, t) for p, name, t in timed if name in estimates(p, target)]

    def cycles():
        return np.array([estimates(problem, target)[name] for problem, name, _ in timed])

    prices, now, shares = vars(tuning.PRICES), cycles(), {}
    for name, price in list(prices.items()):
        with mock.patch.dict(prices, {name: price * 1.01}):
            shares[name] = (cycles() - now) / 0.01
    shares = {name: share for name, share in shares.items() if share.any()}
    moving = np.array([p.traffic for p, _, _ in timed]) / tuning.bytes_per_cycle(target)

    def errors(logarithms):
        costs = now + np.expm1(logarithms) @ np.array(list(shares.values()))
        return np.log(np.hypot(costs, moving) / [hertz * t for _, _, t in timed])

    found = least_squares(errors, np.zeros(len(shares)), loss="soft_l1", f_scale=0.2)
    for name, factor in zip(shares, np.exp(found.x), strict=True):
        print(f"{name}: {prices[name]:.3g} -> {prices[name] * factor:.3g}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.selection", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="problems to draw (default: 300)")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile for a GPU")
    parser.add_argument("--timings", type=Path, help="a file with a line for each problem")
    parser.add_argument("--fit", type=float, metavar="GHZ", help="the device's clock")
    options = parser.parse_args()
    sizes = CPU_BYTES if options.device == "cpu" else GPU_BYTES
    cases = (draw(f"{options.seed} {i}", options.families, sizes) for i in range(options.count))
    context, lines = multiprocessing.get_context("spawn"), []
    with context.Manager() as manager, context.Pool(options.jobs) as pool:
        each = partial(race, device=options.device, lock=manager.Lock())
        for case, times in pool.imap_unordered(each, cases):
            lines.append(repr((vars(case), times)))
            if options.timings:
                with options.timings.open("a") as file:
                    print(lines[-1], file=file)
    lines = options.timings.read_text().splitlines() if options.timings else lines
    target = find_device(options.device).target
    found = [(Draw(**fields), times) for fields, times in map(ast.literal_eval, lines)]
    rows = [(case, problem_of(case, target), times) for case, times in found]
    report(rows, target)
    if options.fit:
        fit(rows, target, options.fit * 1e9)


if __name__ == "__main__":
    main()
