"""No result and no other file is lost to a name, a pipe, a full disk or a flood."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from real_command import COMMAND, kernelmatch, write_plugin

import kernelmatch as km
from kernelmatch.cli.compare import check_output_paths
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.results import file_names as naming
from kernelmatch.results.runfile import require_writable

RUN = Path(__file__).parents[1] / "data/run-version-1.json"
CONTENTS = {
    "run": RUN.read_text(),
    "comparison": '{"format": "kernelmatch-comparison", "version": 1}',
    "settings": '{"name": "mine"}',
    "list": "[1, 2]",
    "text": "Notes {and more}",
    "empty": "",
}
CHECKS = {
    "--out": (require_writable, {"run", "empty"}),
    "--json": (lambda path: check_output_paths(None, path), {"comparison", "empty"}),
    "--markdown": (lambda path: check_output_paths(path, None), {"list", "text", "empty"}),
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and pipes")


@pytest.mark.parametrize("flag", CHECKS)
@pytest.mark.parametrize("content", CONTENTS)
def test_an_output_takes_only_the_place_of_its_own_kind(tmp_path, flag, content):
    (path := tmp_path / "x.json").write_text(CONTENTS[content])
    check, allowed = CHECKS[flag]
    if content in allowed:
        check(path)
    else:
        with pytest.raises(km.KernelmatchError, match=f"{flag} would"):
            check(path)


def test_the_commands_and_python_refuse_before_any_work_and_repeat_their_own(tmp_path):
    (other := tmp_path / "package.json").write_text(CONTENTS["settings"])
    with pytest.raises(km.KernelmatchError, match="no run file"):
        km.run("log10", out=other)
    assert kernelmatch("verify", "--out", other, cwd=tmp_path).returncode == 2
    assert other.read_text() == CONTENTS["settings"]
    shutil.copy(RUN, tmp_path / "third.json")
    for name, status in (("third.json", 2), ("c.json", 0), ("c.json", 0)):
        assert kernelmatch("compare", RUN, RUN, "--json", name, cwd=tmp_path).returncode == status
    assert (tmp_path / "third.json").read_bytes() == RUN.read_bytes()


def test_runs_that_begin_in_one_second_get_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "datetime", SimpleNamespace(now=lambda: datetime(2030, 1, 2)))
    folder = tmp_path / "results"
    with naming.reserve_run_path(folder) as finished:
        finished.touch()
    with ExitStack() as running:
        paths = [running.enter_context(naming.reserve_run_path(folder)) for _ in range(3)]
    assert len({finished, *paths}) == 4
    assert list(folder.iterdir()) == [finished]


@posix_only
def test_a_closed_pipe_loses_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    run = "run", "--plugin", write_plugin(tmp_path), "--scope=kernel", "--no-report"
    for arguments in (run, ("compare", RUN, RUN, "--json=c.json"), ("export", RUN)):
        done = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, stdout=writer, stderr=writer)
        assert done.returncode == 0, arguments
    os.close(writer)
    (saved,) = (tmp_path / "results").iterdir()
    assert km.load(saved).complete and km.load(saved).ok
    assert json.loads((tmp_path / "c.json").read_text())["outcome"] == "passed"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("form", ["csv", "pytest-benchmark"])
def test_a_full_disk_is_an_error_with_its_cause(form):
    with Path("/dev/full").open("w") as full:
        command = [*COMMAND, "export", RUN, "--format", form]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("Error: cannot write the output: No space left")
    assert "Traceback" not in done.stderr


def test_a_flood_of_printing_fills_neither_disk_nor_memory():
    def flood(_):
        for _ in range(500):
            os.write(1, b"x" * 99_999 + b"\n")
        print("last words", flush=True)
        raise ValueError

    with WorkerGroup() as crew:
        worker = crew.spawn()
        worker.build(lambda step: object())
        tracemalloc.start()
        try:
            with pytest.raises(WorkerError, match="last words"):
                worker.call(flood)
            in_memory = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert in_memory + sum(each.stat().st_size for each in crew.folder.iterdir()) < 1 << 20


INTERRUPTED_IMPORTS = {
    "plain": "interrupt()",
    "converted": "try: interrupt()\nexcept KeyboardInterrupt: raise ImportError from None",
    "swallowed": "type('T', (), {'__del__': lambda self: interrupt()})()\n"
    "for _ in range(600): time.sleep(0.1)",
}


@posix_only
@pytest.mark.parametrize("how", INTERRUPTED_IMPORTS)
def test_ctrl_c_during_start_up_is_quiet(tmp_path, how):
    head = "import signal, time\ndef interrupt(): signal.raise_signal(signal.SIGINT)\n"
    (tmp_path / "typer.py").write_text(head + INTERRUPTED_IMPORTS[how] + "\nprint('went on')")
    done = subprocess.run(
        [*COMMAND, "list"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("cases", 0, "timings", "kernel", "samples"), [1e308, 1e308]),
        (("cases", 0, "timings", "kernel", "samples"), [5e-324]),
        (("cases", 0, "timings", "kernel", "samples"), [1, float("nan")]),
        (("workloads", 0, "bytes_moved"), 10**400),
        (("workloads", 0, "output", "shape"), [-1]),
        (("environment", "memory_bytes"), 10**400),
        (("elapsed_s",), float("inf")),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_absurd_number_is_refused_as_damage(tmp_path, place, value):
    part = document = json.loads(RUN.read_text())
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(km.KernelmatchError, match="is damaged"):
        km.load(tmp_path / "run.json")
