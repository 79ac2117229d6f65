"""Chains are verified and timed by `run` and `verify`, also in the scopes that cover whole jobs."""

import numpy as np
import pytest
from astropy.io import fits
from backend_names import opened

import kernelmatch as km
from kernelmatch.core.definitions import Inputs
from kernelmatch.plugins.chains.operation import compose_chain
from kernelmatch.verification.problem import solve


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("night"), np.random.default_rng(0)
    for number in range(4):
        fits.writeto(folder / f"light{number}.fits", rng.integers(2000, 3000, (40, 64), np.uint16))
    fits.writeto(folder / "bias.fits", np.full((40, 64), 1000, np.float32))
    return folder


@pytest.mark.slow
def test_a_night_is_timed_as_one_case_for_each_library(night):
    opened("pyopencl")
    run = km.run(
        "calibrate+stack_mean",
        inputs=night,
        parameters={"bias": night / "bias.fits", "dark": 0, "flat": "1"},
        backends=["numpy", "pyopencl"],
        scopes=["kernel", "roundtrip", "roundtrip_staged", "job"],
    )
    assert [(c.id.short_name, c.status) for c in run.cases] == [
        ("numpy/plain", "ok"),
        ("numpy/tuned", "ok"),
        ("pyopencl/tuned", "ok"),
    ]
    case, (workload,), (job,) = run.cases[-1], run.workloads, run.jobs
    assert set(case.timings) == {"kernel", "roundtrip", "roundtrip_staged", "job"}
    assert [s.name for s in case.stages] == [
        "calibrate/pyopencl/tuned",
        "stack_mean/pyopencl/tuned",
    ]
    assert [array.is_setup for array in workload.inputs] == [False, True, True, True]
    assert workload.min_transfer_bytes == (4 * 40 * 64 * 2, 40 * 64 * 4)
    assert (job.workload, job.calls) == (workload.id, 1)


@pytest.mark.slow
def test_a_long_job_is_cut_short_and_a_bad_file_costs_only_the_job(tmp_path):
    for number in range(103):
        np.save(tmp_path / f"{number:03}.npy", np.full((3, 4), number + 1, np.float32))
    options = {"inputs": tmp_path, "backends": "numpy", "scopes": ["kernel", "job"]}
    (job,) = km.run("log10", **options).jobs
    assert (job.calls, job.all_calls) == (100, 103)
    np.save(tmp_path / "050.npy", np.full((3, 4), 1e300))
    run = km.run("log10", **options)
    assert set(run.cases[0].timings) == {"kernel"}
    assert any("job was not timed" in note and "050.npy" in note for note in run.notes)


@pytest.mark.slow
def test_the_job_scope_needs_files():
    with pytest.raises(km.KernelmatchError, match="job scope times your files"):
        km.run("log10", scopes="job")


@pytest.mark.slow
def test_a_stage_that_only_an_edge_case_shows_wrong_leaves_its_chain_no_time():
    @km.implementation("log10", backend="numpy")
    def floored(device):
        return lambda out, image: np.log10(np.fmax(image, 1e-30), out=out)

    run = km.verify("stack_mean+log10", floored, backends="numpy", sizes=(16, 16))
    plain, tuned = run.cases
    assert (plain.status, tuned.status) == ("ok", "wrong")
    assert "its stage log10/numpy/floored" in tuned.reason


@pytest.mark.slow
def test_a_kernel_that_is_only_wrong_in_bands_gets_no_time():
    opened("pyopencl")

    @km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), by_rows=True)
    def twice(x):
        return 2 * x

    @km.implementation(twice, backend="pyopencl")
    def plain(device):
        from kernelmatch.verification.transfers import pipeline

        pipeline.CHUNK_BYTES = 100_000  # This runs in the worker, and makes a small array split.

        def kernel(out, x):
            is_band = x.shape[0] < 256 and x.shape[1] == 1000
            out[...] = x * np.float32(3 if is_band else 2)

        return kernel

    (case,) = km.run(twice, plain, sizes=(256, 1000), scopes="roundtrip_staged").cases
    assert case.status == "wrong" and "staged round trip" in case.reason


def test_the_tolerance_follows_a_stages_error_and_no_further(catalog):
    raw = np.array([[1000.0, 1000.01, 1010.0, 30000.0]], np.float32)
    masters = [np.full(raw.shape, level, np.float32) for level in (1000, 0, 1)]
    problem = solve(catalog.operation("calibrate+log10"), "", Inputs((raw, *masters)))
    signal = raw - np.float32(1000)

    def accepts(error):
        with np.errstate(all="ignore"):
            return problem.accepts([np.log10(signal + np.float32(error))])

    # Zero may come out as either sign, and 0.01 loses most of its digits.
    assert accepts([[1e-4, 1e-4, 1e-4, 0]]) and accepts([[-1e-4, -1e-4, 0, 0]])
    assert not any(accepts([error]) for error in np.diag([0, 2e-3, 2e-3, 1.0])[1:])


def test_ranks_that_a_stages_error_could_swap_are_all_found(catalog):
    @km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
    def rank(x):
        return np.argsort(x, axis=1, kind="stable")

    heights = np.random.default_rng(0).random((131, 509), np.float32)
    slope = catalog.operation("slope")
    problem = solve(compose_chain(slope, rank), "", Inputs((heights,)))
    error = np.random.default_rng(1).uniform(-2e-4, 2e-4, heights.shape).astype(np.float32)
    assert not np.array_equal(got := rank(slope(heights) + error), problem.expectation.wanted)
    assert problem.accepts([got]) and not problem.accepts([rank(slope(heights) + 100 * error)])
