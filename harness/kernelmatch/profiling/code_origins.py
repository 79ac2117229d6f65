"""Tells from a file's name whether its code is the user's, and what a library's code is doing."""

import os
import re
import sys
import sysconfig
from functools import cache, lru_cache

from kernelmatch.core.installed_packages import packages_installed_in
from kernelmatch.profiling.records import Activity

_USUAL_FOLDER = re.compile(
    rf".*/(?:site|dist)-packages/|{re.escape(sysconfig.get_path('stdlib'))}/|<frozen "
)
_HARNESS_FOLDER = __file__.rpartition("/kernelmatch/")[0]
_ACTIVITIES: dict[Activity, tuple[str, ...]] = {
    "importing": ("importlib._bootstrap", "importlib._bootstrap_external"),
    "compiling": ("numba.core", "llvmlite"),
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


_INSTALLED = {
    folder: packages_installed_in(folder)
    for folder in sys.path
    if folder and not _USUAL_FOLDER.match(f"{folder}/")
}
_INSTALLED[_HARNESS_FOLDER] = _INSTALLED.get(_HARNESS_FOLDER, frozenset()) | {"kernelmatch"}
"""These are read now, since an audit hook that opened files would call itself."""


@lru_cache(maxsize=8192)
def library_module_of(file: str) -> str:
    """Return the name of the library's module in this file, or "" if it is no library's."""
    if usual := _USUAL_FOLDER.match(file):
        return _module_name(file[usual.end() :])
    for folder, packages in _INSTALLED.items():
        name = _module_name(file.removeprefix(f"{folder}/"))
        if file.startswith(f"{folder}/") and name.partition(".")[0] in packages:
            return name
    return ""


def _module_name(path: str) -> str:
    return path.removesuffix(">").removesuffix(".py").replace("/", ".").removesuffix(".__init__")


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
