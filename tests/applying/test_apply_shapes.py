"""`apply` handles several results, no inputs, and result shapes that cannot be guessed."""

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app

IMAGE = np.arange(200 * 300, dtype="f4").reshape(200, 300)
PLUGIN = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape, "f4"), updates="x")
def centre(x):
    top, sign = x.max(), x > 0.5
    x -= top
    return top, sign

@km.implementation("centre", backend="numpy", returns=True)
def plain(device):
    return centre.reference

@km.operation(reference_size=(3, 4), axes=("rows", "columns"))
def table(rows, columns):
    return np.outer(np.arange(rows), np.arange(columns))

@km.implementation("table", backend="numpy", name="plain")
def fills(device):
    return lambda out, rows, columns: np.copyto(out, table(rows, columns))
"""


@pytest.fixture(autouse=True)
def input_files(in_tmp_path, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    fits.writeto("a.fits", IMAGE, fits.Header({"OBJECT": "M1"}))
    np.save("cube.npy", np.stack([IMAGE, 2 * IMAGE]))


def applier(reference, returns, **more):
    operation = km.operation(inputs=lambda s, rng: rng.random(s, "f4"), name="f", **more)(reference)

    def fills(out, x, **parameters):
        np.copyto(out, reference(x, **parameters))

    def kernel(x, **parameters):
        return reference(x, **parameters).copy()

    declare = km.implementation(operation, backend="numpy", name="mine", returns=returns)
    mine = declare(lambda device: kernel if returns else fills)
    return lambda x, **parameters: km.apply(operation, x, implementation=mine, **parameters)


@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize(
    ("reference", "settings"),
    [
        (
            lambda x, factor=1: x.repeat(factor, 0).repeat(factor, 1),
            [{}, {"factor": 2}, {"factor": 3}],
        ),
        (lambda x, max_rows=150: 2 * x[:max_rows], [{}, {"max_rows": 170}]),
        (lambda x: 2 * x[:, :280], [{}]),
    ],
    ids=["a parameter", "a limit that is a parameter", "a fixed limit"],
)
def test_the_shape_is_the_references(reference, settings, returns):
    run = applier(reference, returns)
    for parameters in settings:
        assert_array_equal(run(IMAGE, **parameters), reference(IMAGE, **parameters), strict=True)


def test_a_shape_that_follows_the_values_is_found_for_each_call():
    bright = applier(lambda x: x[x > 0.5], returns=False)
    assert [bright(np.float32(x)).size for x in ([[1, 0, 0]], [[1, 1, 0]])] == [1, 2]


def test_by_rows_gives_the_height_but_not_the_width():
    wider = applier(lambda x, copies=1: 2 * np.tile(x, copies), returns=False, by_rows=True)
    assert wider(IMAGE, copies=2).shape == (200, 600)


def test_several_results_go_to_an_npz_or_a_folder(tmp_path):
    command = "centre", "--plugin", tmp_path / "mine.py", "--input", "a.fits", "--out"
    apply(*command, "all.npz")
    with np.load("all.npz") as saved:
        assert list(saved) == ["out0", "out1", "x"] and saved["out0"] == IMAGE.max()
        assert_array_equal(saved["x"], IMAGE - IMAGE.max())
    apply(*command, "parts/")
    names = sorted(path.name for path in (tmp_path / "parts").iterdir())
    assert names == ["a_out0.csv", "a_out1.fits", "a_x.fits"]
    assert fits.getheader("parts/a_x.fits")["OBJECT"] == "M1"
    assert_array_equal(fits.getdata("a.fits"), IMAGE)
    with pytest.raises(km.KernelmatchError, match=r"cannot hold the results out0, out1 and x.*npz"):
        CliRunner().invoke(app, ["apply", *map(str, command), "one.fits"], catch_exceptions=False)


def test_each_result_of_a_series_is_stacked(tmp_path):
    command = "centre", "--plugin", tmp_path / "mine.py", "--input", "cube.npy", "--out"
    apply(*command, "all.npz")
    apply(*command, "parts/")
    for tops in (np.load("all.npz")["out0"], np.load("parts/cube_out0.npy")):
        assert tops.tolist() == [IMAGE.max(), 2 * IMAGE.max()]
    assert np.load("parts/cube_x.npy").shape == (2, 200, 300)
    assert not list(tmp_path.rglob(".*"))


def test_with_no_input_the_size_is_set_by_its_axes(tmp_path):
    apply("table", "--plugin", tmp_path / "mine.py", "--param", "rows=2", "--out", "t.npy")
    assert np.load("t.npy").tolist() == [[0, 0, 0, 0], [0, 1, 2, 3]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gemm(backend_with, dtype):
    name = backend_with("gemm")
    c, a, b = (np.ones(shape, dtype) for shape in ((2, 3), (2, 5), (5, 3)))
    got = km.apply("gemm", c, a, b, alpha=2, beta=3, dtype=dtype, backend=name)
    assert got.dtype == dtype and (c == 1).all()
    assert_allclose(got, np.full((2, 3), 13))
    with pytest.raises(km.KernelmatchError, match=r"input b of gemm is \(5, 3\)"):
        km.apply("gemm", c, a, b[:4], dtype=dtype)


def test_a_scalar_among_the_inputs_is_named():
    with pytest.raises(km.KernelmatchError, match=r"is the scalar .*as a parameter, by name \(dx"):
        km.apply("slope", IMAGE, np.float32(30))


def test_a_number_by_name_feeds_an_input_with_no_axes():
    @km.operation(inputs=lambda shape, rng: (rng.random(shape, "f4"), np.float32(2)))
    def scaled(x, gain):
        return gain * x

    @km.implementation(scaled, backend="numpy", returns=True)
    def plain(device):
        return scaled.reference

    assert_array_equal(km.apply(scaled, IMAGE, gain=3, implementation=plain), 3 * IMAGE)
