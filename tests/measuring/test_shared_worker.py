"""Implementations share a worker and its buffers, but no case depends on the others."""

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
        "threadpoolctl.ThreadpoolController().select(user_api='blas').info()[0]['num_threads']",
    ),
    "numba": ("__import__('numba').set_num_threads(1)", "__import__('numba').get_num_threads()"),
    "stream": ("sys.stdout.close(); os.close(1)", "(print('hello'), os.write(1, b'hello'))"),
}


def implementation(name, body="pass", setup="pass", backend="numpy"):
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


def timed(tmp_path, *sources, sizes="50x50"):
    run = km.run(plugins=write_plugin(tmp_path, "".join(sources)), sizes=sizes, scopes="kernel")
    return {case.implementation: case for case in run.cases}


@pytest.fixture(scope="module")
def meddling(tmp_path_factory):
    """The cases of one run, in which some kernels meddle and others assert that nothing changed."""
    changes = "; ".join(change for change, _ in SETTINGS.values())
    state = f"[{', '.join(look for _, look in SETTINGS.values())}]"
    return timed(
        tmp_path_factory.mktemp("meddling"),
        implementation("before", f"assert {state} == km.usual", f"km.usual = {state}"),
        implementation("meddles", "assert os.getcwd() == '/' and os.environ['MINE']", changes),
        implementation("after", f"assert {state} == km.usual"),
        implementation("flattens", "out.shape = x.shape = (-1,); x.flags.writeable = False"),
        implementation("needs_two_axes", "assert out.ndim == 2"),
    )


@pytest.mark.slow
def test_each_implementation_keeps_its_own_settings(meddling):
    cases = [meddling[name] for name in ("plain", "before", "meddles", "after")]
    assert [(case.reason, bool(case.timings)) for case in cases] == [("", True)] * 4


@pytest.mark.slow
def test_reshaping_an_array_harms_nobody(meddling):
    assert {meddling[name].status for name in ("plain", "flattens", "needs_two_axes")} == {"ok"}


def test_apply_leaves_the_shapes_of_the_callers_arrays_alone():
    double = km.operation(inputs=lambda shape, rng: rng.random(shape), name="f")(lambda x: 2 * x)

    def kernel(out, x):
        out.shape = x.shape = (-1,)
        np.add(x, x, out=out)

    flat = km.implementation(double, backend="numpy", name="flat")(lambda device: kernel)
    image = np.ones((2, 3))
    assert km.apply(double, image, implementation=flat).shape == image.shape == (2, 3)


@pytest.mark.slow
def test_the_implementation_that_spoils_shared_inputs_while_timed_is_the_one_blamed(tmp_path):
    cases = timed(
        tmp_path,
        implementation("spoils", f"x[0, 0] += len(calls) == {RACE_CALLS + 9}"),
        implementation("after"),
    )
    assert [case.status for case in cases.values()] == ["ok", "wrong", "ok"]
    assert "changed input x" in cases["spoils"].reason
    assert [bool(case.timings) for case in cases.values()] == [True, False, True]


@pytest.mark.slow
def test_a_crash_while_timed_costs_the_others_nothing(tmp_path):
    cases = timed(
        tmp_path,
        implementation("crashes", f"len(calls) > {RACE_CALLS + 30} and os.abort()"),
        implementation("after"),
    )
    assert [bool(case.timings) for case in cases.values()] == [True, False, True]


@pytest.mark.slow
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
        implementation("blas", "calls and square @ square", "square = np.ones((300, 300))"),
        implementation("serial", backend="numba-cpu"),
        implementation("all_cores", f"calls and {blur}", large, "opencv"),
        implementation("one_core", f"calls and {blur}", f"{large}; cv2.setNumThreads(1)", "opencv"),
    )
    several = {name for name, case in cases.items() if case.threads > 1}
    assert several == {"blas", "all_cores"}
