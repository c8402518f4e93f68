"""Files in which GIS programs keep, beside a raster, what it does not say of itself."""

from pathlib import Path

from poolwright.cli.errors import CommandError
from poolwright.cli.image import Image


def refuse_sidecars(image: Image) -> None:
    """We do not read them, so the result would lose its place or count absent cells."""
    path, suffix = image.path, image.path.suffix
    if not suffix or path.is_dir():
        return
    notes, mask = (Path(f"{path}.{ending}") for ending in ("aux.xml", "msk"))
    noted = notes.read_bytes() if notes.is_file() else b""
    found = [(mask, "mask")]
    if image.nodata is None and b"<NoDataValue" in noted:
        found.append((notes, "no-data value"))
    if not image.georeference:
        endings = [f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld"]
        cased = [case(ending) for ending in endings for case in (str.lower, str.upper)]
        found += [(path.with_suffix(ending), "georeference") for ending in cased]
        if b"<GeoTransform" in noted or b"<GCPList" in noted:
            found.append((notes, "georeference"))
    for sidecar, holds in found:
        if sidecar.is_file():
            raise CommandError(
                f"{path} keeps its {holds} in {sidecar.name}, which is not read: make it one"
                " GeoTIFF with gdal_translate, or give --drop-metadata"
            )
