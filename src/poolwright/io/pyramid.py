"""Planning a pyramid, and pooling its levels in one pass over the image."""

import hashlib
import importlib
import math
import os
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import poolwright as pw
from poolwright.core.arguments import choice
from poolwright.core.levels import is_per_level, resolve_levels
from poolwright.io import blocks, values
from poolwright.io.errors import FileError
from poolwright.io.files import by_axis, fitted, name_losses, opened
from poolwright.io.formats import PYRAMID_WRITERS, module_for, npy
from poolwright.io.image import SPATIAL, UNKNOWN, Image
from poolwright.io.output import replacing
from poolwright.io.paths import as_path, suffix_of
from poolwright.io.pooling import Pooling, prepared, statistic_for
from poolwright.io.units import converted
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Statistic

_MOST_BLOCKS_IN_ONE = 4


@dataclass(frozen=True)
class Plan:
    """How the levels are stored. A format's `settled` fills in its defaults."""

    op: str
    codec: str
    level: int | None
    chunks: dict[str, int]
    shards: dict[str, int]
    version: str | None
    planar: bool = False  # levels shrink in Y and X alone, until one fits in a chunk
    stored_page: Any = None  # of a TIFF, whose tiles level 0 copies


def write_pyramid(
    image: Image,
    path: Any,
    *,
    factor: Any = None,
    levels: int | None = None,
    op: str | None = None,
    labels: dict[str, Any] | None = None,
    chunks: Any = None,
    shards: Any = None,
    codec: str | None = None,
    ome_version: str | None = None,
    resume: bool = False,
    force: bool = False,
    drop_metadata: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Writes the image and ever smaller copies: OME-Zarr, OME-TIFF or cloud-optimised GeoTIFF."""
    path, engine = as_path(path), blocks.Engine(threads, scheduler)
    writer = module_for(path, suffix_of(path), PYRAMID_WRITERS)
    is_zarr, (codec, _, level) = suffix_of(path) == ".zarr", (codec or "").partition(":")
    if codec not in ("", *writer.CODECS) or not (level or "0").isdigit():
        raise FileError(f"--codec for {path} is one of {', '.join(writer.CODECS)}, or as zstd:3")
    if image.indexed and not is_zarr:  # the classes of a map stay classes
        image = replace(image, is_labels=True)
    statistic = statistic_for(image, choice("op", op, level_statistics()) if op else None)
    others = len(set("NCS") & set(image.layout + "S" * (image.indexed and not statistic.votes)))
    if sum(a in SPATIAL for a in image.layout) < 2 or (is_zarr and others > 1) or not image.nbytes:
        raise FileError(
            f"{image.name} has axes {image.layout} of shape {image.data.shape}, but a pyramid takes"
            " 2 or 3 of space, time, and one more, and none empty: name them with --layout"
        )
    chunks, shards = by_axis("--chunks", chunks, image), by_axis("--shards", shards, image)
    plan = Plan(statistic.name, codec, int(level) if level else None, chunks, shards, ome_version)
    plan = writer.settled(plan, image)
    steps = _steps(image, factor, levels, plan)
    named: Any = {name: _placed(label, image) for name, label in image.labels.items() if is_zarr}
    named |= {name: _fitting(label, image) for name, label in (labels or {}).items()}
    if any(not is_zarr or {"", ".."} & set(re.split(r"[/\\:]", name)) for name in named):
        raise FileError(f"labels go into a .zarr, under plain names: not {', '.join(named)}")
    job = [path, steps, replace(plan, stored_page=None), drop_metadata]
    job += [_fingerprint(each, resume) for each in (image, *named.values())]
    inputs = [source for each in (image, *named.values()) for source in each.sources]
    token = hashlib.sha256(repr(job).encode()).hexdigest()[:16]
    with replacing(path, inputs, force, token, resume) as draft:
        first = _loaded(image, steps, plan, engine, draft)
        base, lost = fitted(first, writer.holds(image, path), path, drop_metadata)
        pooled = _levels(values.as_positive(base) if is_zarr else base, statistic, steps)
        plan = plan if pooled[0].data is first.data else replace(plan, stored_page=None)
        for name, label in named.items():
            label = _loaded(label, steps, plan, engine, draft)
            cells = label.data.astype("uint8") if label.data.dtype == bool else label.data
            named[name] = _levels(replace(label, data=cells), statistic_for(label, None), steps)
        writer.write(pooled, named, draft, engine, plan)
    name_losses(path, lost)


def level_statistics() -> list[str]:
    """Those whose results can share a type and a meaning with level 0."""
    return [name for name, statistic in STATISTICS.items() if statistic.keeps_range]


def _steps(image: Image, factor: Any, levels: int | None, plan: Plan) -> list[dict[str, int]]:
    """The factors from each level to the next. An axis that is down to one cell is left alone."""
    space = {axis.letter: axis for axis in image.axes if axis.letter in SPATIAL}
    sizes, last = {a: image.sizes[a] for a in space}, space[min(space)]
    spacing: Any = {a: converted(abs(space[a].scale), space[a].unit, last.unit) for a in space}
    if not all(spacing.values()) or plan.planar or last.attributes is not None:
        spacing = {a: math.inf if plan.planar and a == "Z" else 1 for a in space}
    is_listed = is_per_level(factor)
    factors = factor if is_listed else [] if factor is None else [factor]
    given = [by_axis("--factor", each, image) for each in factors]
    if any(max(step.values()) == 1 for step in given):
        raise FileError("--factor 1 makes nothing smaller: give 2 or more for some axis")
    by_axes = (step for step, each in zip(given, factors, strict=True) if np.size(each) > 1)
    if plan.planar and any(step.get("Z", 1) > 1 for step in by_axes):
        raise FileError("the levels of a TIFF keep every plane: give --factor 1 for Z")
    steps: list[dict[str, int]] = []
    while len(steps) != (len(given) if is_listed and levels is None else levels):
        finest = min((spacing[a] for a in sizes if sizes[a] > 1), default=0)
        rounder = {a: 1 + (spacing[a] < finest * math.sqrt(2)) for a in sizes}
        step = given[min(len(steps), len(given) - 1)] if given else rounder
        step = {a: step[a] if sizes[a] > 1 and spacing[a] < math.inf else 1 for a in sizes}
        fits = plan.planar and all(sizes[a] <= plan.chunks[a] for a in "YX")
        if max(step.values()) == 1 or (fits and steps and levels is None and not is_listed):
            break
        steps.append(step)
        sizes = {a: -(-sizes[a] // step[a]) for a in sizes}
        spacing = {a: spacing[a] * step[a] for a in sizes}
    return steps


def _fingerprint(image: Image, resume: bool) -> Any:
    """What differs if the cells or their meaning may have changed."""
    files = [p for p in image.sources if isinstance(p, Path) or p.is_file()]
    files += [path for folder in files if folder.is_dir() for path in sorted(folder.rglob("*"))]
    stamps = [(path.absolute(), path.stat().st_size, path.stat().st_mtime) for path in files]
    if resume and not isinstance(image.data, blocks.Cells):
        stamps.append(importlib.import_module("dask.base").tokenize(image.data))
    meaning = image.axes, image.nodata, image.alpha, image.packing, image.metadata.get("_part")
    return image.sources, stamps, image.data.shape, meaning


def _loaded(image: Image, steps: Any, plan: Plan, engine: blocks.Engine, draft: Path) -> Image:
    """In memory, or in blocks of whole chunks and, unless that is too much, whole windows."""
    data, step = image.data, steps[0] if steps else {}
    if not engine.streams(data):
        return replace(image, data=np.asarray(data))

    def is_huge(block: Any) -> bool:
        cells = math.prod(map(min, block, data.shape))
        return bool(cells * data.dtype.itemsize > _MOST_BLOCKS_IN_ONE * blocks.BLOCK_BYTES)

    chunks = image.chunk_shape(plan.chunks)
    unit = [math.lcm(n, step.get(a, 1)) for a, n in zip(image.layout, chunks, strict=True)]
    unit = list(chunks) if is_huge(unit) else unit
    if is_huge(blocks.block_shape(data, unit)) and not is_huge(unit):
        # Compressed planes would be decoded again for each block that cuts through them.
        scratch = draft.with_name(f"planes-{len(list(draft.parent.glob('planes-*')))}.npy")
        data = npy.flat_cells(scratch, npy.save(blocks.loaded(data, True), scratch, engine))
    return replace(image, data=blocks.loaded(data, True, unit))


def _levels(image: Image, statistic: Statistic, steps: list[dict[str, int]]) -> list[Image]:
    image = prepared(image, statistic, {})
    image = image if statistic.picks else values.in_grey(image)
    factors = [tuple(step[a] for a in image.layout if a in step) for step in steps]
    if not factors:
        return [image]
    shrink = partial(pw.pyramid, factor=factors, layout=image.layout)
    pooling = Pooling(
        statistic,
        lambda x, nodata, **_: shrink(x, op=statistic.name, nodata=nodata),
        partial(shrink, op="sum"),
        "half_even",
    )
    return [image, *pooling(image, resolve_levels(image.data.shape, image.layout, factors, None))]


def _fitting(labels: Any, image: Image) -> Image:
    """An image, array or file of labels, on the image's own axes."""
    if isinstance(labels, str | os.PathLike) or hasattr(labels, "fs"):
        labels = opened(as_path(labels))
    labels = labels if isinstance(labels, Image) else Image.of(labels, UNKNOWN * labels.ndim)
    space = "".join(letter for letter in image.layout if letter in SPATIAL)
    fits = [layout for layout in (image.layout, space) if len(layout) == len(labels.axes)]
    labels = labels.with_layout(fits[0]) if fits and UNKNOWN in labels.layout else labels
    sizes, own = image.sizes, labels.sizes
    if labels.data.dtype.kind == "f" or "S" in own or labels.packing:
        raise FileError(f"{labels.name} must hold one whole number a cell, not floats or colours")
    spare = any(a not in sizes or own[a] not in (1, sizes[a]) for a in own)
    if spare or any(own.get(a) != sizes[a] for a in space):
        whole = f"{image.name}: axes {image.layout} of shape {image.data.shape}"
        raise FileError(f"{labels.name} has shape {labels.data.shape}, which does not fit {whole}")
    return _placed(labels, image)


def _placed(labels: Image, image: Image) -> Image:
    """Along each axis that has the image's length, labels lie where its cells do."""
    same = [a for a in labels.layout if labels.sizes[a] == image.sizes.get(a)]
    axes = tuple(image.axis(a.letter) if a.letter in same else a for a in labels.axes)
    return replace(labels, axes=axes, is_labels=True)
