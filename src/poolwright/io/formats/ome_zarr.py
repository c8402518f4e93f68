"""Writing OME-Zarr 0.4 and 0.5: the levels of an image and of its labels, and their description."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from poolwright.core.dtypes import integer_range
from poolwright.io.blocks import ChunkFiles, Engine
from poolwright.io.errors import FileError
from poolwright.io.formats import zarr_writer
from poolwright.io.image import SPATIAL, Image
from poolwright.io.units import SYMBOLS

CODECS = zarr_writer.CODECS
_CHUNK_SIDES = {2: 1024, 3: 128}  # by the number of axes of space
_AXIS_TYPES = {"T": "time", "C": "channel", "S": "channel", "N": "batch"}
_PRIMARIES = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}


def holds(image: Image, path: Any) -> set[str]:
    """Viewers know nothing of packing."""
    return zarr_writer.holds(image, path) - {"packing"} | {"labels"}


def settled(plan: Any, image: Image) -> Any:
    space = [letter for letter in image.layout if letter in SPATIAL]
    chunks = plan.chunks or dict.fromkeys(space, _CHUNK_SIDES[len(space)])
    if plan.version not in (None, "0.4", "0.5") or (plan.shards and plan.version == "0.4"):
        raise FileError("--ome-version is 0.5, or if there are no --shards, 0.4")
    if any(side % chunks[letter] for letter, side in plan.shards.items()):
        raise FileError(f"--shards must be multiples of the chunks, {list(chunks.values())}")
    return replace(plan, chunks=chunks, codec=plan.codec or "blosc", version=plan.version or "0.5")


def write(levels: list[Image], labels: Any, path: Path, engine: Engine, plan: Any) -> None:
    for name, label in {"": levels, **labels}.items():
        folder = path / "labels" / name if name else path
        stored = _store(label, levels[0], folder, engine, plan)
        first = stored[0].noting({"_name": name}) if name else stored[0]
        op = "mode" if name else plan.op
        about = {"multiscales": _multiscales([first, *stored[1:]], op, plan)}
        if first.is_labels and first.data.dtype.kind in "iu":
            own = {k: v for k, v in first.metadata.get("_image-label", {}).items() if k != "source"}
            source = {"source": {"image": "../../"}} if name else {}
            _describe(folder, plan, **about, **{"image-label": _versioned(own | source, plan)})
        else:
            _describe(folder, plan, **about, **_omero(stored, folder))
    if labels:
        _describe(path / "labels", plan, labels=list(labels))


def _store(levels: list[Image], like: Image, path: Path, engine: Engine, plan: Any) -> list[Image]:
    """Returns the levels as stored: in OME's order, and with every axis of `like`."""
    layout = "".join(letter for letter in "TNCSZYX" if letter in like.layout)
    ordered, targets = [], []
    for number, level in enumerate(levels):
        known = {axis.letter: axis for axis in (*like.axes, *level.axes)}
        axes = tuple(replace(known[a], name="c" if a == "S" else a.lower()) for a in layout)
        ordered.append(level := replace(level.transposed(layout), axes=axes))
        chunks, shards = level.chunk_shape(plan.chunks), level.chunk_shape(plan.shards)
        shards = tuple(-(-n // chunk) * chunk for n, chunk in zip(shards, chunks, strict=True))
        form = chunks, plan, shards if plan.shards else None
        targets.append(zarr_writer.create(level, path / str(number), *form))
    engine.store([level.data for level in ordered], targets)
    for target in targets if plan.shards else ():
        _gather(target, zarr.open_array(target.folder.parent).shards)
    return ordered


def _gather(chunks: ChunkFiles, shard: Any) -> None:
    """Joins the encoded chunks into shards, none of which is ever in memory."""
    inner = np.floor_divide(shard, chunks.chunks)
    shards = ChunkFiles(chunks.folder.with_name("c"), chunks.shape, shard, bytes)
    for place in np.ndindex(*shards.grid):
        index = np.full((*inner, 2), 2**64 - 1, "<u8")
        with shards.file(place).open("wb") as file:
            for at in np.ndindex(*np.minimum(inner, chunks.grid - inner * place)):
                index[at] = file.tell(), file.write(chunks.file(inner * place + at).read_bytes())
            file.write(numcodecs.CRC32C().encode(index.tobytes()))
    shutil.rmtree(chunks.folder)


def _versioned(about: dict[str, Any], plan: Any) -> dict[str, Any]:
    """0.4 has its version in each part, and 0.5 has it once."""
    rest = {name: value for name, value in about.items() if name != "version"}
    return rest | {"version": "0.4"} if plan.version == "0.4" else rest


def _describe(path: Path, plan: Any, **ome: Any) -> None:
    form, about = (2, ome) if plan.version == "0.4" else (3, {"ome": {"version": "0.5", **ome}})
    zarr_writer.describe(path, zarr.create_group, zarr_format=form, attributes=about)


def _multiscales(levels: list[Image], op: str, plan: Any) -> list[dict[str, Any]]:
    axes, datasets = [], []
    for axis in levels[0].axes:
        has_unit = axis.unit in SYMBOLS or (axis.unit and axis.attributes is None)
        about = {"name": axis.name, "type": _AXIS_TYPES.get(axis.letter, "space")}
        axes.append(about | {"unit": axis.unit} if has_unit else about)
    for number, level in enumerate(levels):  # viewers take no negative scale
        scale = {"type": "scale", "scale": [abs(axis.scale) for axis in level.axes]}
        offsets = [axis.offset if axis.scale > 0 else -axis.offset for axis in level.axes]
        steps = [scale, {"type": "translation", "translation": offsets}]
        datasets.append({"path": str(number), "coordinateTransformations": steps})
    name = levels[0].metadata.get("_name") or Path(levels[0].name).stem
    return [_versioned({"name": name, "type": op, "axes": axes, "datasets": datasets}, plan)]


def _omero(levels: list[Image], path: Path) -> dict[str, Any]:
    """How to show the channels. One without a window gets the range of a small level."""
    image, given = levels[0], levels[0].channels or []
    ends: Any = integer_range(image.data.dtype) if image.data.dtype.kind != "f" else None
    ends = (0, 2**image.bits - 1) if image.bits else ends
    if image.colour == "rgb" and "_omero" not in image.metadata:
        window = dict(zip(("start", "end"), ends or (), strict=False))
        given = [{"label": n, "color": rgb, "window": window} for n, rgb in _PRIMARIES.items()]
    if not any(given):
        return {}
    small = [number for number, level in enumerate(levels) if level.nbytes < 2**24]
    letter, channels = "S" if "S" in image.layout else "C", []
    stored: Any = zarr.open_array(path / str(small[0]))[...] if small else None
    for at in range(image.sizes.get(letter, 1)):
        start, end = ends or (0, 1)
        if small:
            cells = stored.take(at, image.layout.index(letter)) if letter in image.sizes else stored
            seen = cells[np.isfinite(cells) & (cells != image.nodata)]
            start, end = (float(seen.min()), float(seen.max())) if seen.size else (start, end)
        about: Any = {"color": "FFFFFF", "active": at != image.alpha} | dict(*given[at : at + 1])
        window = dict(zip(("min", "max"), ends or (start, end), strict=True), start=start, end=end)
        about["window"] = window | about.get("window", {})
        channels.append({key: about[key] for key in about if key not in ("ome", "tags", "unit")})
    return {"omero": image.metadata.get("_omero", {}) | {"channels": channels}}
