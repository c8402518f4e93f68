"""Print a race's results: every case, the geometric means, and the losses."""

import math
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from poolwright.bench.harness import OURS, Row
from poolwright.bench.measure import Outcome


def print_race(rows: Sequence[Row], ranked: bool) -> None:
    """Report on one suite at one thread count."""
    if ranked:
        rows = sorted(rows, key=lambda row: -(row.floors or 0))
    _print_cases(rows)
    _print_means(rows)
    raced = sorted((row for row in rows if row.speedup), key=lambda row: row.speedup or 0)
    if ranked:
        _print_list("Smallest leads over the fastest peer", map(_against_peer, raced[:10]))
    if raced:
        losses = [_against_peer(row) for row in raced if row.is_loss]
        _print_list("Losses (by more than 10% plus 1 us)", losses or ["none"])
    _print_list(
        "Left out",
        (
            f"{row.case}: {name}: {outcome.problem}"
            for row in rows
            for name, outcome in row.outcomes.items()
            if outcome.problem
        ),
    )
    _print_list(
        "FAILED (poolwright raised, or no peer agrees)", (r.case for r in rows if r.has_failed)
    )


def print_scaling(base: Sequence[Row], more: Sequence[Row]) -> None:
    """How much faster each case is on more threads, beside how much faster the floor is."""
    names = (OURS, "floor")
    gains = [
        [_ratio(few.seconds(name), many.seconds(name)) for name in names]
        for few, many in zip(base, more, strict=True)
    ]
    lines = [[row.case, *map(_number, gain)] for row, gain in zip(base, gains, strict=True)]
    title = f"{base[0].suite}: {more[0].threads} threads over {base[0].threads}"
    means = ["geometric mean", *map(_mean, zip(*gains, strict=True))]
    _print_table([[title, *names], *lines, means])


def _print_cases(rows: Sequence[Row]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row.outcomes))
    title = f"{rows[0].suite}: microseconds, {rows[0].threads} thread(s)"
    table = [[title, *names, "peer/ours", "ours/floor", "extra KB"]]
    kernels = ["kernel"]
    for row in rows:
        ours = row.outcomes.get(OURS, Outcome())
        times = [_number(_ratio(row.seconds(name), 1e-6), 1) for name in names]
        extra = "-" if ours.extra_bytes is None else str(ours.extra_bytes // 1024)
        table.append([row.case, *times, _number(row.speedup), _number(row.floors), extra])
        kernels.append(ours.label)
    _print_table(table, kernels)


def _print_means(rows: Sequence[Row]) -> None:
    table = [["geometric means", "cases", "peer/ours", "ours/floor", "peer/floor"]]
    for group in ["all", *sorted({group for row in rows for group in row.groups})]:
        members = [row for row in rows if group in ("all", *row.groups)]
        ratios = [
            (r.speedup, r.floors, _ratio(min(r.peers.values(), default=None), r.seconds("floor")))
            for r in members
        ]
        table.append([group, str(len(members)), *map(_mean, zip(*ratios, strict=True))])
    _print_table(table)


def _against_peer(row: Row) -> str:
    seconds, peer = min((seconds, name) for name, seconds in row.peers.items())
    ours = (row.seconds(OURS) or math.nan) * 1e6
    return f"{row.case}: {ours:.1f} us against {seconds * 1e6:.1f} for {peer}"


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _mean(values: Iterable[float | None]) -> str:
    known = [value for value in values if value]
    return _number(geometric_mean(known) if known else None)


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _print_table(table: list[list[str]], notes: Sequence[str] = ()) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for (name, *cells), note in zip(table, notes or [""] * len(table), strict=True):
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), note]).rstrip())


def _print_list(title: str, items: Iterable[str]) -> None:
    if lines := list(items):
        print(f"\n{title}:", *lines, sep="\n  ")
