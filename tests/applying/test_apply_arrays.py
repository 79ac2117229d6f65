"""`km.apply` takes arrays, and chooses and verifies an implementation."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backend_names import opened
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.applying import implementation_choice
from kernelmatch.cli.commands import app
from kernelmatch.core.errors import UnavailableError
from kernelmatch.results import records
from kernelmatch.results.runfile import save

WINDOW = np.array([[50, 45, 50], [30, 30, 30], [8, 10, 10]])
PLUGIN = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.integers(0, 100, shape, np.int16))
def tally(image, bins=4):
    return np.bincount(image.ravel() % bins, minlength=bins)

@km.implementation("tally", backend="numpy")
def right(device):
    return lambda out, image, bins: np.copyto(out, tally(image, bins))

@km.implementation("tally", backend="numpy", name="plain")
def wrong(device):
    return lambda out, image, bins: np.copyto(out, tally(image, bins) + 1)
"""


def test_the_textbook_window(backend_with):
    name = backend_with("slope")
    slope = km.apply("slope", WINDOW, dx=5, dy=5, backend=name)
    assert type(slope) is np.ndarray and np.isnan(slope).sum() == 8
    assert slope[1, 1] == pytest.approx(75.25766, abs=1e-3)
    with ThreadPoolExecutor(1) as pool:
        gentler = pool.submit(km.apply, "slope", WINDOW, dx=50, dy=50, backend=name).result()
    assert gentler[1, 1] < 30 < slope[1, 1]


def test_inputs_by_name_masks_and_lists():
    ones = np.ones((2, 2))
    assert_array_equal(
        km.apply("calibrate", 9 * ones, flat=ones, dark=2 * ones, bias=ones), 6 * ones
    )
    assert_array_equal(km.apply("calibrate", 9 * ones, bias=ones, dark=0, flat=1), 8 * ones)
    masked = np.ma.masked_array(3 * ones, [[1, 0], [0, 0]])
    assert_array_equal(km.apply("stack_mean", [ones, masked]), [[1, 2], [2, 2]])


def test_lost_precision_is_a_warning():
    with pytest.warns(UserWarning, match="lose precision"):
        assert_allclose(km.apply("log10", np.full((2, 2), 0.1)), -1, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("slope", WINDOW, WINDOW), "takes one array"),
        (("slope", np.stack([WINDOW] * 2)), "is one image"),
        (("slop", WINDOW), "did you mean slope"),
    ],
)
def test_bad_calls(arguments, cause):
    with pytest.raises(km.KernelmatchError, match=cause):
        km.apply(*arguments)


def scaling(kernel):
    @km.operation(inputs=lambda shape, rng: rng.random((3, *shape)), by_rows=True)
    def total(frames, factor=1.0):
        return frames.sum(axis=0) * factor

    builds = []

    @km.implementation(total, backend="numpy")
    def plain(device):
        builds.append(device)
        return lambda out, frames, factor: np.copyto(out, kernel(frames, factor))

    return lambda frames, **more: km.apply(total, frames, implementation=plain, **more), builds


def test_it_compiles_once():
    total, builds = scaling(lambda frames, factor: frames.sum(axis=0) * factor)
    results = [total(np.ones((n, 4, n)), factor=n)[0, 0] for n in (1, 2, 3)]
    assert results == [1, 4, 9] and len(builds) == 1


def test_a_kernel_that_ignores_a_parameter_is_caught():
    total, _ = scaling(lambda frames, factor: frames.sum(axis=0))
    assert total(np.ones((3, 2, 2)))[0, 0] == 3
    with pytest.raises(km.KernelmatchError, match=r"is wrong.*with your parameters"):
        total(np.ones((3, 2, 2)), factor=2)


def test_a_kernel_that_fails_only_on_a_deep_stack_is_caught():
    total, _ = scaling(lambda frames, factor: frames[:64].sum(axis=0) * factor)
    with pytest.raises(km.KernelmatchError, match=r"is wrong.*on your data"):
        total(np.ones((65, 2, 2)))


def test_a_built_in_kernel_never_flushes_a_subnormal_unseen(backend, catalog):
    tiny = np.ones((40, 50), np.float32)
    tiny[39, 0] = 1e-40
    for kernel in (k for k in catalog.implementations_of("log10") if k.backend == backend.name):
        km.apply("log10", tiny + 1, implementation=kernel.full_name)
        try:
            got = km.apply("log10", tiny, implementation=kernel.full_name)
        except km.KernelmatchError as error:
            assert "is wrong" in str(error) and kernel.name != "tuned"
        else:
            assert got[39, 0] == pytest.approx(-40, abs=1e-3)


def test_a_plugin_file(tmp_path):
    (plugin := tmp_path / "tally.py").write_text(PLUGIN)
    assert km.apply("tally", WINDOW, plugins=plugin, bins=2).tolist() == [8, 1]
    np.save(tmp_path / "a.npy", WINDOW)
    out = tmp_path / "a.csv"
    command = ["tally", f"--plugin={plugin}", f"--input={tmp_path / 'a.npy'}", f"--out={out}"]
    wrong = CliRunner().invoke(app, ["apply", *command, "--implementation", "plain"])
    assert wrong.exit_code == 1 and "tally/numpy/plain is wrong" in wrong.output
    assert not out.exists()
    apply(*command, "--param", "bins=2")
    assert out.read_text() == "value_0,value_1\n8,1\n"


@pytest.mark.parametrize(
    ("operation", "nbytes", "wanted"),
    [("stack_median", 1e6, "numpy"), ("stack_median", 1e10, "numba-cpu"), ("hsv", 1e6, "opencv")],
)
def test_the_default_is_on_the_cpu(catalog, operation, nbytes, wanted):
    pytest.importorskip("cv2")
    found = implementation_choice.choose_implementation(
        catalog,
        catalog.operation(operation),
        implementation_choice.ImplementationPreference(),
        (9, 9),
        nbytes,
    )
    assert found.implementation.backend == wanted


@pytest.mark.parametrize("name", ["plain", "numpy/plain", "log10/numpy/plain"])
def test_an_implementation_is_spelt_as_in_every_other_command(name):
    assert km.apply("log10", np.full((2, 2), 100), implementation=name)[0, 0] == pytest.approx(2)


def test_an_absent_device_does_not_become_the_cpu():
    with pytest.raises(km.KernelmatchError, match="cannot run on"):
        km.apply("log10", WINDOW, device="no such card")


def test_a_known_fault_of_the_installation_comes_with_its_fix():
    opened("pyopencl")

    @km.implementation("log10", backend="pyopencl")
    def unlucky(device):
        raise RuntimeError("clBuildProgram failed\nerror: unknown target CPU 'generic'")

    with pytest.raises(km.KernelmatchError, match="not know this CPU; apt install pocl-opencl-icd"):
        km.apply("log10", WINDOW, implementation=unlucky)


def test_the_fastest_with_transfer_at_the_nearest_size(tmp_path, monkeypatch):
    def without_cupy(name, device, real=implementation_choice.open_backend):
        if name == "cupy":
            raise UnavailableError("no driver")
        return real(name, device)

    monkeypatch.setattr(implementation_choice, "open_backend", without_cupy)
    run = records.RunRecord("2026-01-01", "run", "quick", records.Environment("", "", 1, 1, "", ""))
    names = [("numpy", "plain"), ("numba-cpu", "parallel"), ("cupy", "plain")]
    run.backends += [
        records.BackendRecord(b, records.DeviceRecord("Chip", False)) for b, _ in names
    ]
    array = records.ArrayRecord("image", (1, 1), "float32", 4)
    for size, times in {"4x4": (2, 3, 1), "4096x4096": (3, 2, 4)}.items():
        run.workloads.append(records.Workload("log10", "stars", size, (array,), array, 8))
        for name, time in zip(names, times, strict=True):
            timings = {"roundtrip": records.Timing((time,)), "kernel": records.Timing((1 / time,))}
            run.cases.append(records.Case("log10", *name, "stars", size, "ok", timings=timings))
    save(run, path := tmp_path / "run.json")
    for side, wanted in {3: "log10/numpy/plain", 400: "log10/numba-cpu/parallel"}.items():
        np.save(tmp_path / "a.npy", np.ones((side, side)))
        files = ("--input", tmp_path / "a.npy", "--out", tmp_path / f"{side}.npy")
        printed = apply("log10", *files, "--from", path)
        assert f"Using {wanted}" in printed
        assert ("unavailable here: cupy" in printed) == (side == 3)
    with pytest.raises(km.KernelmatchError, match="no round-trip time"):
        km.apply("slope", WINDOW, from_run=path)
    with pytest.raises(km.KernelmatchError, match=r"cannot run on cupy \(no driver"):
        km.apply("log10", WINDOW, backend="cupy")
