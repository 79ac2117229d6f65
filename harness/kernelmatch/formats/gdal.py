"""Opens rasters with GDAL while stopping it from following URLs or running embedded code."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.errors import damaged_file_error, require_utf8_name

# These are network clients, and catalogues whose members cannot be checked before GDAL opens them.
_REMOTE_DRIVERS = (
    *("DAAS", "EEDA", "EEDAI", "HTTP", "NGW", "OGCAPI", "PLMOSAIC", "PostGISRaster", "WCS"),
    *("WMS", "WMTS", "GTI", "KMLSUPEROVERLAY", "STACIT", "STACTA", "DERIVED", "MEM"),
)
_SETTINGS = {
    # Many formats can name another file. These settings stop any such name from reaching a network:
    # no URL is the allowed one, and curl gives up on this proxy before it connects to anything.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "refused://none",
    "GDAL_HTTPS_PROXY": "refused://none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    # Left to guess an ASCII grid's type, GDAL can choose integers and cut the decimals.
    "AAIGRID_DATATYPE": "Float64",
    # In one big read, the missing end of a file of bare numbers passes for zeros.
    "GDAL_ONE_BIG_READ": "NO",
    # This holds a row of 512-pixel tiles of a raster 50,000 wide, so that each is decoded once.
    "GDAL_CACHEMAX": 192 << 20,
}
# This captures the file in one of GDAL's names for a part of a file.
_SUBDATASET = re.compile(r'(?i)(?:netcdf|hdf5):"?(.+?)"?:/*[^:]+|GTIFF_DIR:\d+:(.+)')
# A URL, a virtual file system, a network share, a driver's prefix or inline XML matches this.
_NOT_A_LOCAL_FILE = re.compile(r"://|^/vsi|^[/\\]{2}|^\w{2,}:|<")
_MAX_VRT_DEPTH = 16


@contextmanager
def restricted_gdal() -> Iterator[None]:
    """Wrap every call into GDAL in this. It must not span a yield, since it nests like a stack."""
    import rasterio

    with warnings.catch_warnings(), rasterio.Env(**_SETTINGS):
        warnings.simplefilter("ignore")
        yield


@cache
def _local_drivers() -> list[str]:
    import rasterio

    with rasterio.Env() as environment:
        return [name for name in environment.drivers() if name not in _REMOTE_DRIVERS]


def open_raster(name: str | Path, driver: str | None = None) -> Any:
    """Open an absolute path, or GDAL's own name for a part of a file, with local drivers only."""
    import rasterio

    with restricted_gdal():
        drivers = [driver] if driver else _local_drivers()
        return rasterio.io.DatasetReader(os.fspath(name), driver=drivers)


def driver_for(path: Path) -> str | None:
    """Return GDAL's name for the file's format, or None if it finds no raster there."""
    import rasterio

    require_utf8_name(path)
    if is_vrt(path):  # Opening one can already open its sources.
        return "VRT"
    try:
        with open_raster(path.absolute()) as raster:
            return str(raster.driver)
    except rasterio.errors.RasterioError:
        return None


def is_vrt(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"<VRTDataset" in stream.read(1024)


def check_sidecars(path: Path) -> None:
    """Check a raster's overviews and mask, which GDAL opens unasked and which may be VRTs."""
    for sidecar in (path.with_name(path.name + suffix) for suffix in (".ovr", ".msk")):
        if sidecar.is_file() and is_vrt(sidecar):
            vrt_member_files(sidecar)


def vrt_member_files(vrt: Path, depth: int = 0) -> list[Path]:
    """Return the files behind a VRT, however deep. Raise unless they are all local data."""
    if depth > _MAX_VRT_DEPTH:
        raise KernelmatchError(f"{vrt.name} refers to itself; build it again with gdalbuildvrt")
    members: list[Path] = []
    for text, is_relative, is_raw in dict.fromkeys(_parse_vrt(vrt)):
        subdataset = _SUBDATASET.fullmatch(text)
        name = (subdataset[1] or subdataset[2]) if subdataset else text
        if _NOT_A_LOCAL_FILE.search(name):
            raise KernelmatchError(
                f"{vrt.name} points to {text}, which is not a plain local file; download or "
                "unpack it, and build the VRT from the copy"
            )
        path = (vrt.parent / name if is_relative else Path(name)).absolute()
        if not path.is_file():
            raise KernelmatchError(
                f"{vrt.name} needs {path}, which is missing; restore it, or build the VRT again"
            )
        members.append(path)
        driver = "raw" if is_raw else driver_for(path)
        if driver is None:
            raise KernelmatchError(
                f"{vrt.name} points to {path}, which is damaged or no local raster; replace it"
            )
        if driver == "VRT":
            members += vrt_member_files(path, depth + 1)
    return members


def _parse_vrt(vrt: Path) -> Iterator[tuple[str, bool, bool]]:
    """Yield each member's name, whether that is relative, and whether the member is raw bytes.

    Raise if the VRT carries code.
    """
    try:
        root = ElementTree.fromstring(vrt.read_text("utf-8-sig", "replace").strip())
    except ElementTree.ParseError as error:
        raise damaged_file_error(vrt.name, error) from None
    for parent in root.iter():
        # GDAL ignores case, and takes an attribute for a child of the same name.
        fields: list[tuple[str, str, dict[str, str]]]
        fields = [(key, value, {}) for key, value in parent.attrib.items()]
        fields += [(child.tag, child.text or "", child.attrib) for child in parent]
        is_raw = "vrtrawrasterband" in map(str.lower, parent.attrib.values())
        for tag, text, attributes in fields:
            key = tag.rpartition("}")[2].lower()
            is_script = key == "pixelfunctionlanguage" and text.strip().upper() != "C"
            if is_script or key == "pixelfunctioncode":
                raise KernelmatchError(
                    f"{vrt.name} carries code, which kernelmatch never runs; if you trust it, "
                    "turn it into a GeoTIFF with gdal_translate"
                )
            if key in ("sourcefilename", "sourcedataset"):
                options = {name.lower(): value for name, value in attributes.items()}
                flag = options.get("relativetovrt", "1" if is_raw else "0")
                is_relative = re.match(r"\s*0*[1-9]", flag) is not None
                yield text.strip(), is_relative, is_raw
