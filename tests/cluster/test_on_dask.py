"""`--scheduler`, against a real scheduler and two workers.

They are alike, except that OpenCV does not import on b. So a selection with an OpenCV
implementation finds two kinds of device, and one without finds one.
"""

import csv
import importlib
import signal
import subprocess

import numpy as np
import psutil
import pytest
from astropy.io import fits
from local_cluster import LocalCluster, until
from real_command import COMMAND, kernelmatch

import kernelmatch as km

pytestmark = pytest.mark.slow

pytest.importorskip("distributed")

PLUGIN = """
import fcntl, os, time
from pathlib import Path
import numpy as np
import kernelmatch as km
from helpers import ONE

FACTOR = float(Path(__file__).with_name("factor.cl").read_text())
MARKERS = Path({markers!r})
HOME = os.environ["WORKER_HOME"]

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), reference_size=(64, 64))
def scaled(x, gain=1.0):
    return x * np.float32(gain * 2)

def has_machine_alone():
    with open(Path(os.environ["KERNELMATCH_LOCKS"], "kernelmatch-room.lock")) as room:
        try:
            fcntl.flock(room, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

@km.implementation("scaled", backend="numpy")
def plain(device):
    (MARKERS / f"{{HOME}}.threads").write_text(os.environ.get("OMP_NUM_THREADS", "any"))
    def kernel(out, x, gain):
        if has_machine_alone():
            (MARKERS / f"{{HOME}}.alone").touch()
        if x.shape == (44, 44) and (MARKERS / f"{{HOME}}.stall").exists():
            (MARKERS / f"{{HOME}}.{{os.getpid()}}.stalled").touch()
            time.sleep(100)
        np.multiply(x, np.float32(gain * FACTOR * ONE), out=out)
    return kernel
"""
FOR_OPENCV = """
@km.implementation("scaled", backend="opencv")
def library(device):
    return lambda out, x, gain: np.multiply(x, np.float32(gain * 2), out=out)
"""
TUNABLE = """
@km.implementation("scaled", backend="numpy", tune={"nap": [4, 0]})
def napping(device, nap):
    def kernel(out, x, gain):
        time.sleep(nap / 1000)
        np.multiply(x, np.float32(gain * 2), out=out)
    return kernel
"""
TWO_SIZES = ("--size", "22x22", "--size", "44x44")


def add_b(cluster):
    (cluster.folder / "broken").mkdir(exist_ok=True)
    (cluster.folder / "broken/cv2.py").write_text("raise ImportError('not on this machine')")
    options = ("--nthreads", "1", "--no-nanny")
    cluster.add_worker("b", "b", *options, before_on_path=[cluster.folder / "broken"])


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        cluster.add_worker("a", "../card 0/a", "--nthreads", "3")
        (cluster.folder / "a/helpers.py").write_text("ONE = 'left over from last year'")
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def small_cluster(started):
    """It has worker a, and has b only if an earlier test has left it running."""
    started.wait_for_workers()
    yield started
    until(lambda: not started.leftovers("a") and not started.leftovers("b"))


@pytest.fixture
def cluster(small_cluster):
    if "b" not in small_cluster.processes:
        add_b(small_cluster)
    small_cluster.wait_for_workers()
    return small_cluster


def write_plugin(folder, more=""):
    (folder / "code").mkdir()
    (folder / "code/helpers.py").write_text("ONE = 1")
    (folder / "code/factor.cl").write_text("2")
    (folder / "code/mine.py").write_text(PLUGIN.format(markers=str(folder)) + more)
    return "--plugin", folder / "code/mine.py"


def start_command(cluster, folder, *arguments):
    command = [*COMMAND, *map(str, arguments), "--scheduler", cluster.address, "--out", "out"]
    with (folder / "output").open("w") as output:
        return subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)


def output_in(folder):
    text = (folder / "output").read_text()
    assert "Traceback" not in text, text
    return text


def wait_for_stall(process, folder, home):
    """Return the pid of the stalled kernel, once the case before it has been saved."""
    found = until(lambda: process.poll() is not None or list(folder.glob(f"{home}.*.stalled")))
    assert process.poll() is None, output_in(folder)
    until(lambda: any(f"{home}: scaled/numpy" in line for line in output_in(folder).splitlines()))
    return int(found[0].name.split(".")[1])


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cases_in(path):
    return {(case.variant, case.size, case.status) for case in km.load(path).cases}


def test_the_frames_and_named_inputs_of_a_chain_are_sent(small_cluster, tmp_path):
    (tmp_path / "lights").mkdir()
    levels = {"bias": 1, "dark": 2, "flat": 9, "lights/1": 50, "lights/2": 60, "lights/3": 70}
    for name, level in levels.items():
        fits.writeto(tmp_path / f"{name}.fits", np.full((12, 16), level, np.float32))
    masters = {name: tmp_path / f"{name}.fits" for name in ("bias", "dark", "flat")}
    runs = km.run(
        "calibrate+stack_mean",
        inputs=tmp_path / "lights",
        parameters=masters,
        backends="numpy",
        scopes="job",
        scheduler=small_cluster.client,
        out=tmp_path / "cards",
    )
    (run,) = runs.values()
    (file,) = (tmp_path / "cards").iterdir()
    assert run.pictures and not km.load(file).pictures and tmp_path.name not in file.read_text()
    assert runs.ok and len(run.jobs) == 1 and all("job" in c.timings for c in run.cases)
    assert [spec.shape for spec in run.workloads[0].inputs] == [(3, 12, 16), *[(12, 16)] * 3]


def test_a_mistake_is_told_as_it_is_without_a_cluster(small_cluster, tmp_path):
    done = kernelmatch("run", "log11", "--scheduler", small_cluster.address, cwd=tmp_path)
    assert done.returncode == 2
    assert "Error: there is no operation 'log11'; did you mean log10?" in done.stderr
    assert not list(tmp_path.iterdir())


def test_workers_of_one_kind_share_out_a_run_and_get_its_files(cluster, tmp_path):
    plugin, frame = write_plugin(tmp_path), tmp_path / "data/frame.fits"
    frame.parent.mkdir()
    image = fits.ImageHDU(np.ones((30, 50), np.float32), name="SCI")
    fits.HDUList([fits.PrimaryHDU(np.ones((9, 9), np.float32)), image]).writeto(frame)
    options = ("--input", f"{frame}[SCI]", "--vary", "gain=2,3", "--scope", "kernel")
    process = start_command(cluster, tmp_path, "run", *plugin, *options)
    until(lambda: process.poll() is not None or "(CPU)" in output_in(tmp_path))
    for name in ("data", "code"):  # They have been sent, so nothing may look for them here.
        (tmp_path / name).rename(tmp_path / f"{name}-gone")
    assert process.wait() == 0, output_in(tmp_path)

    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "card-0-a.json", "b.json", "report"
    }  # fmt: skip
    runs = [km.load(path) for path in (tmp_path / "out").glob("*.json")]
    assert all(run.complete and len(run.cases) == 1 for run in runs)
    assert not any("127.0.0.1" in path.read_text() for path in (tmp_path / "out").glob("*.json"))
    with (tmp_path / "out/report/results.csv").open() as table:
        rows = {(r["parameters"], r["size"], r["scope"]) for r in csv.DictReader(table)}
    assert rows == {("gain=2.0", "30x50", "kernel"), ("gain=3.0", "30x50", "kernel")}
    for home in "ab":
        assert (tmp_path / f"{home}.alone").exists()
    assert (tmp_path / "a.threads").read_text() == "any"  # Its nanny set it to 1.


def test_each_kind_gets_everything_from_python(cluster, tmp_path, monkeypatch):
    pytest.importorskip("cv2")
    (tmp_path / "beside_the_notebook.py").write_text("def twice(x):\n    return x + x\n")
    monkeypatch.syspath_prepend(tmp_path)
    twice = importlib.import_module("beside_the_notebook").twice

    def quadrupled(x):
        return twice(twice(x))

    @km.implementation("log10", backend="opencv")
    def lazy(device):
        return lambda out, x: out.fill(0)

    chosen = {"backends": ["numpy", "opencv"], "implementations": ["plain", "lazy"]}
    with pytest.warns(UserWarning, match="opencv is unavailable"):
        runs = km.verify(
            quadrupled, "log10", lazy, sizes="40x40", scheduler=cluster.client, **chosen
        )
    frame = runs.to_frame()
    assert set(zip(frame.worker, frame.operation, frame.backend, frame.status, strict=True)) >= {
        *((w, op, "numpy", "ok") for w in ("card-0-a", "b") for op in ("log10", "quadrupled")),
        ("card-0-a", "log10", "opencv", "wrong"),
        ("b", "log10", "opencv", "unavailable"),
    }
    assert not runs.ok and not runs.missing and "Worker b" in runs.summary()
    assert isinstance(runs["b"], km.Run) and cluster.client.status == "running"


def test_a_search_is_shared_out_and_its_result_can_be_sent_back(cluster, tmp_path):
    chosen = {"plugins": write_plugin(tmp_path, TUNABLE)[1], "backends": "numpy"}
    runs = km.tune(
        "scaled", "log10", vary={"gain": [2, 3]}, budget=500, scheduler=cluster.address, **chosen
    )
    assert runs.ok and [[s.best for s in run.searches] for run in runs.values()] == [["nap=0"]] * 2
    assert any("log10 declares tune=" in note for note in runs["b"].notes)
    assert "preset='sweep'" in runs["b"].summary() and "from_run=run" in runs["b"].summary()
    again = km.verify(from_run=runs["b"], scheduler=cluster.address, **chosen)
    (run,) = again.values()
    assert {c.implementation: c.configuration for c in run.cases} == {
        "plain": "",
        "napping": "nap=0",
    }


def test_ctrl_c_keeps_the_finished_cases_and_stops_the_workers(cluster, tmp_path):
    for home in "ab":
        (tmp_path / f"{home}.stall").touch()
    options = (*TWO_SIZES, "--vary", "gain=2,3")
    process = start_command(cluster, tmp_path, "verify", *write_plugin(tmp_path), *options)
    kernels = [wait_for_stall(process, tmp_path, home) for home in "ab"]
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert "The finished cases are in out" in output_in(tmp_path)
    runs = [km.load(path) for path in (tmp_path / "out").iterdir()]
    assert [(run.complete, [c.size for c in run.cases]) for run in runs] == [(False, ["22x22"])] * 2
    until(lambda: all(map(is_gone, kernels)), 20)
    assert len(cluster.client.nthreads()) == 2


def test_a_lost_workers_share_goes_to_another_of_its_kind(cluster, tmp_path):
    (tmp_path / "b.stall").touch()
    options = (*TWO_SIZES, "--vary", "gain=2,3")
    process = start_command(cluster, tmp_path, "verify", *write_plugin(tmp_path), *options)
    kernel = wait_for_stall(process, tmp_path, "b")
    cluster.kill("b")
    assert process.wait() == 0, output_in(tmp_path)
    assert "b: lost during scaled (gain=" in output_in(tmp_path)
    assert cases_in(tmp_path / "out/card-0-a.json") == {
        (f"gain={gain}", size, "ok") for gain in (2.0, 3.0) for size in ("22x22", "44x44")
    }
    lost = km.load(tmp_path / "out/b.json")
    assert not lost.complete and [(c.size, c.status) for c in lost.cases] == [("22x22", "ok")]
    until(lambda: is_gone(kernel), 20)


def test_the_share_of_the_last_worker_of_a_kind_is_missing(cluster, tmp_path):
    pytest.importorskip("cv2")
    (tmp_path / "b.stall").touch()
    process = start_command(
        cluster, tmp_path, "verify", *write_plugin(tmp_path, FOR_OPENCV), *TWO_SIZES
    )
    wait_for_stall(process, tmp_path, "b")
    cluster.kill("b")
    assert process.wait() == 2
    assert "these are missing:\n  scaled on " in output_in(tmp_path)
    assert ("", "22x22", "ok") in cases_in(tmp_path / "out/b.json")
    other = km.load(tmp_path / "out/card-0-a.json")
    assert other.complete and len(other.cases) == 4
    assert any("no other of its kind was left" in note for note in other.notes)


def test_a_worker_with_another_version_is_refused(started, tmp_path, monkeypatch):
    (tmp_path / "kernelmatch").mkdir()
    (tmp_path / "kernelmatch/__init__.py").write_text("__version__ = '0.0.9'")
    started.add_worker("c", "old", "--no-nanny", before_on_path=[tmp_path])
    try:
        started.wait_for_workers()
        with pytest.raises(km.KernelmatchError, match=r"worker old has kernelmatch 0\.0\.9 "):
            km.verify("log10", scheduler=started.address)
    finally:
        started.kill("c")
    started.wait_for_workers()
    monkeypatch.setattr("kernelmatch.cluster.connection.FULL_VERSION", "another commit")
    with pytest.raises(km.KernelmatchError, match=r"\(source \w+\).* this is another commit"):
        km.verify("log10", scheduler=started.client)
