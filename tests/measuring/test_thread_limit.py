"""`--threads` makes a run answer for a smaller machine."""

import json
import os

import pytest
from real_command import kernelmatch, write_plugin

import kernelmatch as km
from kernelmatch.core import machine
from kernelmatch.core.selection import Selection
from kernelmatch.measuring.thread_limit import thread_limit_variables

needs_two_cores = pytest.mark.skipif(
    machine.core_count() < 2 or not hasattr(os, "sched_setaffinity"),
    reason="needs two cores and processor affinity",
)

OWN_POOL = """
@km.implementation("double", backend="numpy")
def pool(device):
    import json, os, threadpoolctl
    from concurrent.futures import ThreadPoolExecutor
    from kernelmatch.core.machine import core_count
    threads = ThreadPoolExecutor(4)
    seen = dict(
        cores=max(len(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")),
        staging=core_count(),
        blas=max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
    )
    with open(__file__ + ".seen", "a") as stream:
        print(json.dumps(seen), file=stream)
    def kernel(out, x):
        list(threads.map(lambda n: np.add(x[n::4], x[n::4], out=out[n::4]), range(4)))
    return kernel
"""


def seen_by(plugin):
    lines = plugin.with_suffix(".py.seen").read_text().splitlines()
    assert lines
    return {value for line in lines for value in json.loads(line).values()}


@pytest.mark.slow
@needs_two_cores
def test_every_library_and_a_users_own_pool_keep_to_the_limit(tmp_path):
    others = "".join(
        f'\nkm.implementation("double", backend="{name}", name="plain")(lambda device: '
        "lambda out, x: np.add(x, x, out=out))"
        for name in ("numba-cpu", "opencv")
    )
    plugin = write_plugin(tmp_path, OWN_POOL + others)
    run = km.run(plugins=plugin, scopes="kernel", threads=1, out=tmp_path / "run.json")
    assert run.ok and seen_by(plugin) == {1}
    assert {backend.threads for backend in run.backends if backend.device} == {1}
    assert set(run.to_frame().query("status == 'ok'").threads) == {1}
    saved = km.load(tmp_path / "run.json").environment
    assert (saved.thread_limit, saved.cores) == (1, machine.core_count())
    assert len(os.sched_getaffinity(0)) > 1


@pytest.mark.slow
@needs_two_cores
def test_the_gate_limits_both_sides(tmp_path):
    old, new = (write_plugin(tmp_path, OWN_POOL, name) for name in ("old.py", "new.py"))
    options = "--plugin new.py --base old.py --implementation pool --threshold 900 --threads 1"
    done = kernelmatch("gate", *options.split(), "--scope", "kernel", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert seen_by(old) == seen_by(new) == {1}


@pytest.mark.parametrize("threads", [0, -2, 1.5, "4", True])
def test_nonsense_is_refused(threads):
    with pytest.raises(km.KernelmatchError, match="a whole number of 1 or more"):
        Selection(threads=threads)


def test_a_larger_machine_is_refused():
    with pytest.raises(km.KernelmatchError, match=f"give at most {machine.core_count()}"):
        thread_limit_variables(machine.core_count() + 1)


def test_a_limit_never_raises_a_lower_one(monkeypatch):
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(16)))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "8")
    variables = thread_limit_variables(4)
    assert "OMP_NUM_THREADS" not in variables and variables["NUMBA_NUM_THREADS"] == "4"


def test_whole_cores_are_taken_before_their_second_threads(monkeypatch, tmp_path):
    for core in range(6):
        (folder := tmp_path / f"cpu{core}" / "topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{core & ~1}-{core | 1}\n")
    monkeypatch.setattr(machine, "_CPUS", tmp_path)
    monkeypatch.setattr(machine, "allowed_cores", lambda: list(range(6)))
    assert machine.preferred_cores(4) == [0, 2, 4, 1]
