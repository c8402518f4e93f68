"""The options that every suite takes, and running suites with them."""

import json
import os
import platform
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from poolwright.bench.harness import ISA_SETTINGS, OURS, Row, Suite, race
from poolwright.bench.measure import Outcome
from poolwright.bench.peers import PEERS
from poolwright.bench.report import print_race, print_scaling
from poolwright.core.errors import ValidationError
from poolwright.runtime.targets import host_target


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=_counts, default=[1], metavar="1,2", help="thread counts (default: 1)")
    add("--only", type=_pattern, default="", metavar="REGEX", help="the cases to run, by name")
    add("--contenders", type=_pattern, default="", metavar="REGEX", help="who races, by name")
    add("--seed", type=int, default=0, help="seed of the inputs and of random draws")
    add("--isa", choices=ISA_SETTINGS, default="native", help="hold all who allow it to this level")
    add("--budget", type=float, default=0.2, metavar="SECONDS", help="time for one measurement")
    add("--quick", action="store_const", dest="budget", const=0.02, help="--budget 0.02")
    add("--rounds", type=int, default=1, help="race this often and keep each lowest median")
    add("--json", type=Path, metavar="FILE", help="also save the results")
    add(
        "--peers-from",
        type=Path,
        metavar="FILE",
        help="time poolwright alone, against the times in an earlier --json; compares no results",
    )


def run(makers: Iterable[Callable[[Namespace], Suite]], options: Namespace, **more: str) -> int:
    """Race and report, with `more` about the setting.

    The exit status is 1 if poolwright raised or gave a disputed result.
    """
    suites = [_narrowed(make(options), options) for make in makers]
    if not any(suite.cases for suite in suites):
        raise ValidationError(f"--only {options.only.pattern!r} matches no case; widen it")
    saved = load(options.peers_from) if options.peers_from else []
    setting = _setting(options) | more
    print(", ".join(f"{name} {value}" for name, value in setting.items()))
    rows: list[Row] = []
    for suite in (suite for suite in suites if suite.cases):
        races = []
        for threads in options.threads:
            races.append(race(suite, threads, options.budget, options.isa, options.rounds))
            _add_saved_peers(races[-1], saved)
            print_race(races[-1], suite.ranked)
            rows += races[-1]
            if options.json:
                results = {"setting": setting, "rows": [asdict(row) for row in rows]}
                options.json.write_text(json.dumps(results, indent=1))
        for later in races[1:]:
            print_scaling(races[0], later)
    return int(any(row.has_failed for row in rows))


def load(path: Path) -> list[Row]:
    """The rows that `--json` saved."""
    rows = json.loads(path.read_text())["rows"]
    for row in rows:
        row["outcomes"] = {name: Outcome(**fields) for name, fields in row["outcomes"].items()}
    return [Row(**row) for row in rows]


def _narrowed(suite: Suite, options: Namespace) -> Suite:
    names = [OURS] if options.peers_from else filter(options.contenders.search, suite.contenders)
    return replace(
        suite,
        cases=[case for case in suite.cases if options.only.search(case.id)],
        contenders={name: suite.contenders[name] for name in names},
    )


def _add_saved_peers(rows: Sequence[Row], saved: Sequence[Row]) -> None:
    earlier = {(row.suite, row.case, row.threads): row.outcomes for row in saved}
    for row in rows:
        for name, outcome in earlier.get((row.suite, row.case, row.threads), {}).items():
            row.outcomes.setdefault(name, Outcome(outcome.seconds, outcome.label))


def _setting(options: Namespace) -> dict[str, Any]:
    """The machine, the options and the versions that the figures hold for."""
    target = host_target()
    return {
        "cpu": f"{platform.machine()} {target.cpu}",
        "cores": os.cpu_count(),
        "isa": target.isa if options.isa == "native" else options.isa,
        "seed": options.seed,
        "budget": options.budget,
        "rounds": options.rounds,
        **({"peers from": options.peers_from.name} if options.peers_from else {}),
        **versions([OURS, "llvmlite", *(peer.distribution for peer in PEERS.values())]),
    }


def versions(distributions: Iterable[str]) -> dict[str, str]:
    """Of those that are installed."""
    each = sorted(distributions)
    return {name: found.version for name in each for found in metadata.distributions(name=name)}


def _counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", text):
        raise ArgumentTypeError(f"{text!r} must be positive counts with commas between, as 1,2")
    return [int(count) for count in text.split(",")]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} must be a regular expression: {error}") from None
