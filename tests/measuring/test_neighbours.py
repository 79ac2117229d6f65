"""Rivals share a worker and its buffers, but a case never depends on its neighbours."""

import numpy as np
import pytest
from real_command import write_plugin

import kernelmatch as km
from kernelmatch.core.machine import core_count
from kernelmatch.verification.races import RACE_CALLS

SETTINGS = {
    "folder": ("os.chdir('/')", "os.getcwd()"),
    "variable": ("os.environ['MINE'] = '1'", "os.environ.get('MINE')"),
    "errors": ("np.seterr(all='raise')", "np.geterr()"),
    "blas": (
        "threadpoolctl.threadpool_limits(1)",
        "threadpoolctl.threadpool_info()[0]['num_threads']",
    ),
    "numba": ("__import__('numba').set_num_threads(1)", "__import__('numba').get_num_threads()"),
    "stream": ("sys.stdout.close(); os.close(1)", "(print('hello'), os.write(1, b'hello'))"),
}


def rival(name, body="pass", setup="pass", backend="numpy"):
    return f"""
@km.implementation("double", backend="{backend}")
def {name}(device):
    import os, sys, threadpoolctl
    calls = []
    {setup}
    def kernel(out, x):
        np.add(x, x, out=out)
        calls.extend([None] * (x.shape == (50, 50)))
        {body}
    return kernel
"""


def timed(tmp_path, *rivals, sizes="50x50"):
    run = km.run(plugins=write_plugin(tmp_path, "".join(rivals)), sizes=sizes, scopes="kernel")
    return {case.implementation: case for case in run.cases}


def test_each_rival_keeps_its_own_settings(tmp_path):
    changes = "; ".join(change for change, _ in SETTINGS.values())
    state = f"[{', '.join(look for _, look in SETTINGS.values())}]"
    cases = timed(
        tmp_path,
        rival("before", f"assert {state} == km.usual", f"km.usual = {state}"),
        rival("meddles", "assert os.getcwd() == '/' and os.environ['MINE']", changes),
        rival("after", f"assert {state} == km.usual"),
    )
    assert [(case.reason, bool(case.timings)) for case in cases.values()] == [("", True)] * 4


def test_reshaping_an_array_harms_nobody(tmp_path):
    flattens = "out.shape = x.shape = (-1,); x.flags.writeable = False"
    cases = timed(tmp_path, rival("flattens", flattens), rival("after", "assert out.ndim == 2"))
    assert {case.status for case in cases.values()} == {"ok"}


def test_apply_leaves_the_shapes_of_the_callers_arrays_alone():
    double = km.operation(inputs=lambda shape, rng: rng.random(shape), name="f")(lambda x: 2 * x)

    def kernel(out, x):
        out.shape = x.shape = (-1,)
        np.add(x, x, out=out)

    flat = km.implementation(double, backend="numpy", name="flat")(lambda device: kernel)
    image = np.ones((2, 3))
    assert km.apply(double, image, implementation=flat).shape == image.shape == (2, 3)


def test_the_rival_that_spoils_shared_inputs_while_timed_is_the_one_blamed(tmp_path):
    cases = timed(
        tmp_path, rival("spoils", f"x[0, 0] += len(calls) == {RACE_CALLS + 9}"), rival("after")
    )
    assert [case.status for case in cases.values()] == ["ok", "wrong", "ok"]
    assert "changed input x" in cases["spoils"].reason
    assert [bool(case.timings) for case in cases.values()] == [True, False, True]


def test_a_crash_while_timed_costs_the_others_nothing(tmp_path):
    cases = timed(
        tmp_path, rival("crashes", f"len(calls) > {RACE_CALLS + 30} and os.abort()"), rival("after")
    )
    assert [bool(case.timings) for case in cases.values()] == [True, False, True]


@pytest.mark.skipif(core_count() < 2, reason="needs two cores")
def test_thread_labels_tell_what_a_case_used(tmp_path, monkeypatch):
    pytest.importorskip("cv2")
    # Idle threads must spin here, as a user's do.
    for name in ("OMP_WAIT_POLICY", "OPENBLAS_THREAD_TIMEOUT"):
        monkeypatch.delenv(name)
    blur = "cv2.GaussianBlur(large, (9, 9), 2)"
    large = "import cv2; large = np.ones((600, 600), 'u1')"
    cases = timed(
        tmp_path,
        rival("blas", "calls and square @ square", "square = np.ones((300, 300))"),
        rival("serial", backend="numba-cpu"),
        rival("all_cores", f"calls and {blur}", large, "opencv"),
        rival("one_core", f"calls and {blur}", f"{large}; cv2.setNumThreads(1)", "opencv"),
    )
    several = {name for name, case in cases.items() if case.threads > 1}
    assert several == {"blas", "all_cores"}
