"""`--scheduler` with no cluster behind it, and the names of the workers' run files."""

import os
import socket
import subprocess
import sys

import pytest

import kernelmatch as km

connection = pytest.importorskip("kernelmatch.cluster.connection")


def test_worker_names_become_distinct_file_names():
    names = {"tcp://h:1": "tcp://h:1", "tcp://h:2": "..", "3": "../a", "4": "A", "5": "0"}
    assert connection.assign_file_names(names) == {
        "worker": "tcp://h:2", "a": "3", "worker-0": "5", "A-2": "4", "worker-2": "tcp://h:1"
    }  # fmt: skip


@pytest.mark.parametrize("state", ["closed", "silent"])
def test_an_unreachable_scheduler(state, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        port.close() if state == "closed" else port.listen()
        with pytest.raises(km.KernelmatchError, match=f"cannot reach a Dask .* at {address}"):
            km.run("log10", scheduler=address)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scheduler": ""}, "is no scheduler"),
        ({"scheduler": 8786}, "is no scheduler"),
        ({"scheduler": "", "out": "run.json"}, "name a folder"),
        ({"scheduler": "", "inputs": "absent.fits"}, "absent.fits does not exist"),
        ({"scheduler": "", "plugins": "absent.py"}, "absent.py does not exist"),
    ],
)
def test_mistakes_that_need_no_cluster(options, words):
    with pytest.raises(km.KernelmatchError, match=words):
        km.run("log10", **options)


@pytest.mark.slow
def test_without_a_scheduler_nothing_imports_dask(tmp_path):
    for name in ("dask", "distributed"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    script = (
        "import kernelmatch as km, kernelmatch.cli.commands\n"
        "assert km.verify('log10', backends='numpy', sizes='8x8').ok"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, check=True
    )
