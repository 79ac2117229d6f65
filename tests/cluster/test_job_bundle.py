"""Which files are sent to a Dask worker, and what their names mean there."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from kernelmatch.cluster import job_bundle
from kernelmatch.cluster.job_bundle import MANIFEST_FILE, JobBundle, write_chunk
from kernelmatch.formats.locate import open_sources
from kernelmatch.workloads.run_options import selection_from_options


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    return folder


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def sent(*subjects, **options):
    bundle = JobBundle("run", selection_from_options(subjects, options))
    return {os.path.relpath(file) for file in bundle.files}


def selection_on_worker(home, **options):
    """Move to a worker's copy of the working folder, and take the original away."""
    worker_folder = home.with_name("worker")
    for chunk in JobBundle("run", selection_from_options(["log10"], options)).chunks():
        write_chunk(chunk, worker_folder)
    manifest = pickle.loads((worker_folder / MANIFEST_FILE).read_bytes())
    home.rename(home.with_name("gone"))
    os.chdir(worker_folder / manifest.working_folder)
    return manifest.selection


def test_a_file_brings_what_it_imports_and_names_and_nothing_else(home):
    needed = {
        "k/mine.py": "import helpers, numpy\nfrom . import near\n"
        "def f():\n    from pack.inner import x\n    return HERE / 'tables' / 'lut.npy'",
        "k/helpers.py": "open('../weights.txt')",
        "k/near.py": "this does not compile",
        "k/pack/__init__.py": "",
        "k/pack/inner.py": "from .deep import y",
        "k/pack/deep.py": "",
        "k/tables/lut.npy": "",
        "k/computed_name.cu": '#include "inc/common.h"',
        "k/inc/common.h": "",
        "weights.txt": "",
    }
    write(needed | dict.fromkeys(["k/other.py", "k/notes.txt", "k/tables/big.npy", "k/.env"], ""))
    assert sent(plugins="k/mine.py") == sent("k/mine.py:f") == set(needed)


def test_a_folder_goes_whole_but_for_hidden_files_and_environments(home):
    write(dict.fromkeys(["k/a.py", "k/d/e.bin", "k/.git/x", "k/v/pyvenv.cfg", "k/v/lib.py"], ""))
    Path("k/d/loop").symlink_to(home / "k")
    assert sent(plugins="k") == {"k/a.py", "k/d/e.bin"}


def test_inputs_bring_their_side_cars(home):
    needed = ["n/1.fits", "n/2.fits", "dem.v2.tif", "dem.v2.tfw", "dem.v2.tif.aux.xml", "b.fits"]
    write(dict.fromkeys([*needed, "n/log.txt", "dem.v1.tfw", "dem.v2.zip"], "x"))
    parameters = {"bias": Path("b.fits"), "mode": "fast", "separator": "."}
    assert sent("a", inputs=["n/*.fits[SCI]", "dem.v2.tif"], parameters=parameters) == set(needed)


def test_every_kind_of_name_means_the_same_files_there(home, monkeypatch):
    monkeypatch.setattr(job_bundle, "_MAX_CHUNK_BYTES", 500)
    monkeypatch.setenv("HOME", str(home))
    (home / "night").mkdir()
    (home / "empty").mkdir()
    frames = np.random.default_rng(0).random((2, 20, 20))
    for number, frame in enumerate(frames):
        np.save(f"night/{number}.npy", frame)
    names = [str(home / "night"), "~/night/*.npy", "empty/../night", "../home/n*/?.npy"]
    selection = selection_on_worker(
        home, inputs=names, vary={"bias": [home / "night/1.npy", "none"]}
    )
    for name in selection.inputs:
        assert np.array_equal(
            [source.read_all() for source in open_sources([name], "plane", [])], frames
        )
    assert selection.varied == {"bias": ["night/1.npy", "none"]}


def test_a_mosaic_brings_its_tiles(home):
    rasterio = pytest.importorskip("rasterio")
    heights, place = np.arange(12.0).reshape(3, 4), rasterio.Affine(30, 0, 0, 0, -30, 0)
    Path("tiles").mkdir()
    with rasterio.open(
        "tiles/a.tif", "w", "GTiff", 4, 3, 1, "EPSG:32611", place, "float64"
    ) as tile:
        tile.write(heights, 1)
    Path("all.vrt").write_text(
        '<VRTDataset rasterXSize="4" rasterYSize="3"><VRTRasterBand dataType="Float64" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">tiles/a.tif</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    (source,) = open_sources(selection_on_worker(home, inputs=home / "all.vrt").inputs, "plane", [])
    assert np.array_equal(source.read_all(), heights)
