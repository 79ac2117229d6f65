"""Tells from a file's name whether its code is the user's, and what a library's code is doing."""

import os
import re
import sysconfig
from functools import cache

from kernelmatch.profiling.records import Activity

_HARNESS = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120 (pathlib is slow to import)
_LIBRARY_FOLDER = re.compile(
    rf".*/(?:site|dist)-packages/|{re.escape(sysconfig.get_path('stdlib'))}/|<frozen "
    rf"|{re.escape(_HARNESS.removesuffix('kernelmatch'))}(?=kernelmatch/)"
)
_ACTIVITIES: dict[Activity, tuple[str, ...]] = {
    "importing": ("importlib._bootstrap", "importlib._bootstrap_external"),
    "plotting": (
        *("matplotlib", "mpl_toolkits", "seaborn", "plotly", "bokeh", "pyqtgraph", "pyvista"),
        *("mayavi", "vispy", "napari", "pygame", "tkinter", "turtle", "pandas.plotting"),
    ),
    "files": (
        *("numpy.lib._npyio_impl", "numpy.lib.npyio", "numpy.lib.format", "numpy.lib._format_impl"),
        *("scipy.io", "astropy.io", "pandas.io", "skimage.io", "xarray.backends", "fitsio", "h5py"),
        *("netCDF4", "zarr", "PIL", "imageio", "tifffile", "rasterio", "osgeo", "nibabel", "csv"),
        *("json", "pickle", "gzip", "bz2", "lzma", "zipfile", "tarfile", "shutil", "pathlib"),
    ),
    "waiting": (
        *("subprocess", "multiprocessing", "concurrent", "threading", "joblib", "asyncio"),
        *("socket", "ssl", "http", "urllib", "urllib3", "requests"),
    ),
}


@cache
def library_module_of(file: str) -> str:
    """Return the name of the library's module in this file, or "" if it is no library's."""
    folder = _LIBRARY_FOLDER.match(file)
    name = file[folder.end() :].removesuffix(">").removesuffix(".py") if folder else ""
    return name.replace("/", ".").removesuffix(".__init__")


@cache
def is_users_file(file: str) -> bool:
    return file.endswith(".py") and not library_module_of(file) and os.path.isabs(file)  # noqa: PTH117


def is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@cache
def activity_of(file: str) -> Activity:
    module = library_module_of(file)
    found = (name for name, packages in _ACTIVITIES.items() if is_within(module, packages))
    return next(found, "computing")
