"""What travels, who gets which share, and the turns on a host. None of it needs a scheduler."""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from local_cluster import until

from kernelmatch.cluster import job_bundle as luggage
from kernelmatch.cluster.shares import Pile
from kernelmatch.core import host_lock as turns
from kernelmatch.core.ids import PlanShare
from kernelmatch.formats.locate import open_sources
from kernelmatch.measuring import runner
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


def sent(*what, **options):
    return {
        os.path.relpath(each)
        for each in luggage.JobBundle("run", selection_from_options(what, options)).files
    }


def arrived(home, **options):
    """Moves to a worker's copy of the working folder, with the original gone."""
    there = home.with_name("there")
    for parcel in luggage.JobBundle("run", selection_from_options(["log10"], options)).parcels():
        for name, piece in parcel:
            (there / name).parent.mkdir(parents=True, exist_ok=True)
            with (there / name).open("ab") as stream:
                stream.write(piece)
    order = pickle.loads((there / luggage.ORDER).read_bytes())
    home.rename(home.with_name("gone"))
    os.chdir(there / order.working_folder)
    return order.selection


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
    monkeypatch.setattr(luggage, "_PARCEL_BYTES", 500)
    monkeypatch.setenv("HOME", str(home))
    (home / "night").mkdir()
    (home / "empty").mkdir()
    frames = np.random.default_rng(0).random((2, 20, 20))
    for number, frame in enumerate(frames):
        np.save(f"night/{number}.npy", frame)
    names = [str(home / "night"), "~/night/*.npy", "empty/../night", "../home/n*/?.npy"]
    selection = arrived(home, inputs=names, vary={"bias": [home / "night/1.npy", "none"]})
    for name in selection.inputs:
        assert np.array_equal(
            [each.read_all() for each in open_sources([name], "plane", [])], frames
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
    (source,) = open_sources(arrived(home, inputs=home / "all.vrt").inputs, "plane", [])
    assert np.array_equal(source.read_all(), heights)


def test_workers_names_become_distinct_file_names():
    pytest.importorskip("distributed")
    from kernelmatch.cluster.remote import file_names

    given = {"tcp://h:1": "tcp://h:1", "tcp://h:2": "..", "3": "../a", "4": "A", "5": "0"}
    assert file_names(given) == {
        "worker": "tcp://h:2", "a": "3", "worker-0": "5", "A-2": "4", "worker-2": "tcp://h:1"
    }  # fmt: skip


def test_an_idle_worker_waits_for_a_lost_share_which_is_tried_only_twice():
    pile, taken = Pile("card", [share := PlanShare("log10", "")]), []
    assert pile.take() == share
    idle = threading.Thread(target=lambda: taken.append(pile.take()))
    idle.start()
    idle.join(0.05)
    pile.give_back(share, "lost")
    idle.join()
    assert taken == [share]
    pile.give_back(share, "lost")
    assert pile.take() is None and pile.missing == {share: "2 workers were lost while they had it"}


NEIGHBOUR = """
import sys
from pathlib import Path
from types import SimpleNamespace
from kernelmatch.core.host_lock import machine_alone, sharing_machine

name, card = sys.argv[1:]
Path(f"{name}.began").touch()
with sharing_machine([card]):
    Path(f"{name}.in").touch()
    input()
    with machine_alone():
        Path(f"{name}.alone").touch()
        input()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX file locks")
def test_neighbours_compile_together_but_time_alone_and_never_share_a_card(home, monkeypatch):
    monkeypatch.setenv("KERNELMATCH_LOCKS", str(home))
    processes = {}

    def start(name, card):
        command = [sys.executable, "-c", NEIGHBOUR, name, card]
        processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
        until(Path(f"{name}.began").exists)

    def is_kept_from(state):
        return not threading.Event().wait(0.3) and not Path(state).exists()

    try:
        start("a", "card 0")
        start("b", "card 1")
        until(lambda: Path("a.in").exists() and Path("b.in").exists())
        start("c", "card 0")
        assert is_kept_from("c.in")
        processes["a"].stdin.write(b"\n")
        assert is_kept_from("a.alone")
        processes["b"].kill()
        until(Path("a.alone").exists)
        start("d", "card 2")
        assert is_kept_from("d.in")
        processes["a"].kill()
        until(lambda: Path("c.in").exists() and Path("d.in").exists())
    finally:
        for each in processes.values():
            each.kill()
            each.communicate()


def test_a_neighbour_s_compiling_is_not_blamed_on_other_programs(home, monkeypatch):
    monkeypatch.setenv("KERNELMATCH_LOCKS", str(home))
    was_alone = []
    monkeypatch.setattr(runner, "is_busy", lambda _: was_alone.append(turns._seats[-1].is_alone))
    run = SimpleNamespace(command="run", notes=[])
    with turns.shared_host_lock():
        runner.Runner._note_if_busy(
            SimpleNamespace(_run=run, _selection=selection_from_options([], {}))
        )
    assert was_alone == [True]
